/* A model and the data that it is to run on, opened so that they fit: the model says how samples
 * are read, and the data sizes the model. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_SUBJECT_H
#define TRIGA_CLI_SUBJECT_H

#include "flags.h"
#include "reading.h"

extern const flag_group reading_flags;

typedef struct subject {
    const char *name; /* of the model */
    trga_model_options options;
    trga_weights *weights; /* NULL without --weights */
    trga_model *model;
    bool is_stand_in; /* a built-in model without the options, which may not suit its usual input */
    trga_tokenizer *tokenizer; /* NULL unless the model reads text */
    const char *text_columns[2];
    int64_t seq_len;
    trga_dataset *data;
    trga_dataset *held_out; /* or NULL */
} subject;

/* The steps of opening, in order. The caller frees the subject, after a failure too.
 *
 * With `options.replace_head` the data is for training, and may have other classes than were
 * learned. `options` can be changed until the model is sized. Placing it also loads --weights. */
bool subject_begin(subject *opened, settings *flags, const char *name, trga_model_options options);
bool subject_open_data(subject *opened, const settings *flags, bool with_held_out);
bool subject_size_model(subject *opened);
bool subject_place_model(subject *opened, const settings *flags);

/* For a built-in name without --weights. */
void warn_of_random_weights(const char *name);

/* Opens and places a model without data. A built-in one is sized by --weights. */
bool subject_open_alone(subject *opened, settings *flags, const char *name);

/* Reads --val-data as the subject's data is read. Of a source with a held-out part, takes that. */
bool subject_open_validation(subject *opened, bool *took_part, const settings *flags);

/* Replaces `held_out` with a seeded fraction of `data`, which keeps the rest. */
trga_status subject_split(subject *opened, double fraction, int64_t seed);

void subject_free(subject *opened);

/* The root of a regression's mean squared error, in the target's own units. */
double subject_rmse(const subject *opened, double loss);

/* The most tokens in a sample of the data, or 0 if it is not text. */
int64_t subject_seq_len(const subject *opened);

/* A model of text that triga has trained from the start has learned only the positions that its
 * samples had. Training records how many; for any other model the number is 0. */
int64_t subject_trained_positions(const subject *opened);

/* Of the data as it stands. A run saves that of the data that it splits under this key. */
#define SPLIT_SOURCE_KEY "triga.split_source"
const char *subject_fingerprint(const subject *opened);

#endif
