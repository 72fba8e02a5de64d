/* The precision study: `triga bench` over a grid of precisions and batch sizes. */
#ifndef TRIGA_CLI_STUDY_H
#define TRIGA_CLI_STUDY_H

#include "flags.h"

extern const flag_group study_flags, accuracy_flags;

/* Whether any of those flags, or of the flags that read data, is given. */
bool study_is_wanted(settings *flags);

/* `model` is what --data trains. Returns the exit status. */
int study_run(settings *flags, const char *model, int64_t usual_batch);

/* ---- Between study.c and study_report.c ------------------------------------------------------ */

/* A cell is bench's JSON line, with the scores of its training and an "error" if it has them. */
typedef struct study {
    const settings *flags;
    const char **precisions;
    int precision_count, batch_count;
    json_t *cells; /* those that are done; each batch size's precisions are together */
} study;

void study_print(const study *grid);

/* Writes the table and the plots in --out. Returns false after printing the error. */
bool study_write(const study *grid);

#endif
