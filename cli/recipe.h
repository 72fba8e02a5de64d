/* How `triga train` trains: the flags of a recipe, and what they default to. */
#ifndef TRIGA_CLI_RECIPE_H
#define TRIGA_CLI_RECIPE_H

#include "subject.h"

extern const flag_group length_flags, optimizer_flags;

/* The rows that an exported training step has too. */
#define LR_FLAG FLAG("lr", lr, POSITIVE, "RATE", "the learning rate")
#define UPDATE_FLAGS                                                                               \
    FLAG("momentum", momentum, FRACTION, "M", "for sgd"),                                          \
        FLAG("nesterov", nesterov, SWITCH, "", "for sgd with momentum"),                           \
        FLAG("weight-decay", weight_decay, NONNEGATIVE, "W",                                       \
             "decoupled for adamw, L2 for the others"),                                            \
        FLAG("weight-decay-on", weight_decay_on, CHOICE, "all|matrices",                           \
             "matrices leaves biases and norms without decay")
#define STEADYING_FLAGS                                                                            \
    FLAG("warmup", warmup, WHOLE, "STEPS", "raise the rate linearly over the first steps"),        \
        FLAG("clip-norm", clip_norm, NONNEGATIVE, "NORM",                                          \
             "scale the gradient down to at most this norm; 0 is off"),                            \
        FLAG("label-smoothing", label_smoothing, FRACTION, "S", "of the cross-entropy")

/* PyTorch's defaults for it. */
trga_recipe recipe_of_optimizer(trga_optimizer optimizer);

/* Refuses flags that contradict each other or would do nothing, before any data is read. */
bool recipe_check(settings *flags);

/* Gives the checked flags their final values, so that they repeat the run on any devices. */
bool recipe_resolve(settings *flags, const subject *opened);

/* The recipe that the resolved flags give for this many samples, with its length in `steps`. */
bool recipe_make(trga_recipe *recipe, const settings *flags, int64_t samples);

/* Such as "adam, lr 0.003, cosine schedule". */
const char *recipe_describe(const settings *flags);

#endif
