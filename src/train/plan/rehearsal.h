/* A rehearsal compiles the very programs that a grid's ranks would run, and adds up their times.
 *
 * The first rank of a stage has its largest share, and stands for the others. Of a long pipeline
 * the second stage stands for all but the first and the last. */
#ifndef TRIGA_TRAIN_PLAN_REHEARSAL_H
#define TRIGA_TRAIN_PLAN_REHEARSAL_H

#include "runtime/job.h"
#include "train/plan/machine.h"

enum { MOST_REHEARSED_STAGES = 4 };

/* A model with one rank, which has the role of another and never any memory. */
typedef struct understudy {
    trga_model model;
    replica replica;
    job *job;
    int stage_count; /* that it stands for */
} understudy;

/* It may not move. */
typedef struct rehearsal {
    const machine *machine;
    job_use use;
    batch_dims size;
    partition partition;
    understudy stages[MOST_REHEARSED_STAGES];
    int count;
} rehearsal;

/* `r` has its first three fields, and zeros. After a failure too, it is to be ended. */
trga_status rehearsal_begin(rehearsal *r, definition *model, const trga_device_options *division);
void rehearsal_end(rehearsal *r);

/* Of the fullest device. */
typedef struct footprint {
    uint64_t total;
    uint64_t fixed; /* weights, gradients and optimizer state, which micro-batches do not shrink */
    bool uses_batch_statistics;
} footprint;

/* Compiles for this arrangement, as far as it takes to see that it does not fit. */
trga_status rehearsal_arrange(footprint *found, rehearsal *r, int micro_batches, bool recompute);

/* Of the latest arrangement, which fitted. Sets all but the memory. */
trga_status rehearsal_time(trga_placement *timed, rehearsal *r);

#endif
