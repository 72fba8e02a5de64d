/* The flags of an earlier run, from its config.json. */
#ifndef TRIGA_CLI_PAST_RUN_H
#define TRIGA_CLI_PAST_RUN_H

#include "output.h"

typedef struct past_run {
    const char *flags; /* all of them, as JSON */
    const char *data, *val_data, *classes, *model_config;
    double val_split, label_smoothing;
    int64_t seed, warmup;
    bool skip_bad, class_weights;
} past_run;

/* The folder that holds `weights`, if that is a run's model file, or else `weights` itself. */
const char *run_folder(const char *weights);

/* `weights` is a run's folder or its model's file. For anything else `run` is left as it is.
 * Returns false after printing why it cannot be read. */
bool read_past_run(past_run *run, const char *weights);

#endif
