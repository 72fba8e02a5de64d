/* Studies: `triga bench` over a grid of precisions, batch sizes and device counts. */
#ifndef TRIGA_CLI_STUDY_H
#define TRIGA_CLI_STUDY_H

#include "flags.h"

extern const flag_group study_flags, accuracy_flags;

/* Whether any of those flags, or of the flags that read data, is given. */
bool study_is_wanted(settings *flags);

/* `model` is what --data trains. Returns the exit status. */
int study_run(settings *flags, const char *model, int64_t usual_batch);

/* ---- Between the files of a study ------------------------------------------------------------ */

/* A cell is bench's JSON line, with the scores of its training and an "error" if it has them. */
typedef struct study {
    const settings *flags;
    const char **precisions;
    int precision_count, cell_count;
    const char **device_lists; /* by --device-counts */
    const char *hardware;
    json_t *cells; /* those that are done: by batch size, then device count, then precision */
} study;

/* Sets the two members before `cells`, and the threads of CPUs that are counted. Returns the exit
 * status. */
int study_find_devices(study *grid, settings *flags);

/* Gives each cell of a scaling study its "speedup" and "efficiency". */
void study_compare(const study *grid);

void study_print(const study *grid);

/* Writes the table, the plots and the report in --out. Returns false after printing the error. */
bool study_write(const study *grid);

#endif
