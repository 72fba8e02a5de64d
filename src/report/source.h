/* What a report reads from a folder: a run, or a study. */
#ifndef TRIGA_REPORT_SOURCE_H
#define TRIGA_REPORT_SOURCE_H

#include "report/curve.h"

enum { MOST_STUDY_CELLS = 2000 };

typedef enum curve_kind {
    CURVE_LOSS,
    CURVE_VAL_LOSS,
    CURVE_VAL_ACCURACY, /* in percent */
    CURVE_LR,
    CURVE_GRAD_NORM,
    CURVE_LOSS_SCALE,
    CURVE_SPEED,
    CURVE_KINDS
} curve_kind;

/* Their keys in the logs. */
extern const char *const curve_keys[CURVE_KINDS];

typedef struct source {
    const char *name;
    json_t *study;            /* or else it is a run: */
    json_t *config, *summary; /* each may be NULL */
    curve curves[CURVE_KINDS];
    double latest[CURVE_KINDS], latest_step; /* as logged; NaN where there is none */
} source;

/* `read` is zeroed, and is to be released after a failure too. */
trga_status source_read(source *read, const char *folder, arena *memory);
void source_release(source *s);

/* ---- The parts of a page ---- */

/* A run's place in the list is also its look in the plots. */
void runs_put(page *p, const source *const *runs, int count);

/* Cards, of a run's summary. Each is left out if that has nothing for it. */
void placement_put(text_writer *to, const json_t *summary);
void confusion_put(text_writer *to, const json_t *summary);

/* Such as "data parallel 2, ZeRO 1". */
short_text placement_describe(const json_t *summary);

void study_put(page *p, const source *read, bool is_alone);

#endif
