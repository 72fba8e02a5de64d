/* A run of `triga train`, and the reports on it. */
#ifndef TRIGA_CLI_TRAINING_H
#define TRIGA_CLI_TRAINING_H

#include "progress.h"
#include "subject.h"

/* The choices of --keep. */
enum { KEEP_LAST, KEEP_BEST };

typedef struct training {
    settings *flags;
    subject subject;
    const char *split_source;      /* the fingerprint of the data, if it was split */
    const char *validation_source; /* in words */
    trga_recipe recipe;
    json_t *config;
    json_t *profile; /* NULL unless it is asked for */
    const char *out;
    size_t existing_length; /* of the part of `out` that was there before */
    bool started;
    progress_display display;
} training;

/* A trga_event_fn, whose `user` is the training. */
void training_report_event(trga_event event, const trga_progress *progress, void *user);

void training_report_result(const training *run, const trga_progress *result);

#endif
