/* What the commands that run a model share: its flags, devices and data. Functions that return
 * false have printed the error. */
#ifndef TRIGA_CLI_SETUP_H
#define TRIGA_CLI_SETUP_H

#include "flags.h"

extern const flag_group batch_flags, device_flags, format_flags;

#define MODEL_CONFIG_FLAG                                                                          \
    FLAG("model-config", model_config, OBJECT, "FILE",                                             \
         "a built-in model's own settings: a JSON file, or the object itself")
#define WEIGHTS_FLAG                                                                               \
    FLAG("weights", weights, TEXT, "FILE", "load weights from a .safetensors file or a run")
#define CLASSES_FLAG                                                                               \
    FLAG("classes", classes, TEXT, "FILE", "class names, one per line, in label order")
#define JSON_FLAG FLAG("json", json, SWITCH, "", "print JSON Lines; the last line is the result")
#define CONFIG_FLAG                                                                                \
    FLAG("config", config, TEXT, "FILE", "read flags from JSON; those given here win")

/* Counts the devices, and leaves the global batch in --batch-size: `usual_batch` if none is given.
 */
bool resolve_batch(int *device_count, settings *flags, int64_t usual_batch);

/* Moves the model to --devices. */
bool place_model(trga_model *model, const settings *flags);

/* Such as "cpu:0, cpu:1 (AMD EPYC, avx2)". */
const char *describe_devices(const trga_model *model, const settings *flags);

bool is_builtin_model(const char *name);

/* Refuses a name that is neither built in nor a path, with the nearest that is. */
bool check_model_name(const char *name);

int64_t count_elements(trga_shape shape);
int64_t count_parameters(const trga_model *model);

/* A model, and the data that it is to run on. */
typedef struct subject {
    trga_model *model;
    trga_dataset *data;
    trga_dataset *held_out; /* or NULL */
} subject;

/* Opens a model and --data so that they fit: data sizes a built-in model, and a saved model sets
 * the number of classes. Then loads --weights. The caller frees the subject, after a failure too.
 */
bool subject_open(subject *opened, const settings *flags, const char *model_name,
                  trga_model_options options, bool with_held_out);

/* Replaces `held_out` with a seeded fraction of `data`, which keeps the rest. */
trga_status subject_split(subject *opened, double fraction, int64_t seed);

void subject_free(subject *opened);

/* The exit status for a failed call that both checks its input and does the work. */
int exit_status_of(trga_status status);

/* From an arbitrary start. Safe in a signal handler. */
double seconds_now(void);

#endif
