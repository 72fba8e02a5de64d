/* A run of `triga quantize`. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_SHRINKING_H
#define TRIGA_CLI_SHRINKING_H

#include "scoring.h"

typedef struct figures {
    trga_scores scores; /* of no samples, without data */
    double latency;     /* seconds, for one sample */
    uint64_t bytes;
} figures;

typedef struct shrinking {
    settings *flags;
    past_run run;
    subject subject;           /* whose `data` calibrates, and whose `held_out` is reported on */
    trga_dataset *tuning;      /* or NULL */
    int64_t seq_len;           /* of the data, or 0 */
    const char *preprocessing; /* of the result, or NULL for the model's own */
    size_t existing_length;    /* of --out */
    trga_model *small;
    figures before, after;
} shrinking;

/* The run or the file that the weights came from. */
static inline const char *shrinking_source(const shrinking *s) {
    return given(&s->flags->weights) ? s->flags->weights.text : s->flags->operand;
}

/* Makes --out, unless anything but an earlier result would be replaced there. */
bool shrinking_make_folder(shrinking *s);

/* Writes the model there, and sets the two sizes. */
bool shrinking_save(shrinking *s);

/* Scores and times both models. */
trga_status shrinking_measure(shrinking *s);

void shrinking_report(const shrinking *s);

#endif
