/* A trainer's parameter servers and their clients, as far as they are in this process. Server `i`
 * is beside rank `i`. All the processes make these calls together. */
#ifndef TRIGA_TRAIN_SERVERS_SERVERS_H
#define TRIGA_TRAIN_SERVERS_SERVERS_H

#include "train/batches.h"

typedef struct servers servers;

/* Before the job is first reserved: adds their memory to its plan. */
void servers_plan(job *training);

/* After a failure too, they are to be freed. */
trga_status servers_create(servers **created, job *training);
void servers_free(servers *s);

/* Between steps: gives them the state to go on from. They take the model's weights by themselves.
 */
trga_status servers_seek(servers *s, const update_state *state);

/* Runs a synchronous step, and leaves the new weights on their way. With `batch->probes` it only
 * runs the batch, for either kind of server, and updates nothing. */
trga_status servers_run(servers *s, feed *batch);

/* Waits until the ranks here have those weights. */
trga_status servers_settle(servers *s);

/* One update of asynchronous training. */
typedef struct applied_batch {
    int64_t batch, rows, rank;
    int64_t staleness;
    update_state state; /* after it */
} applied_batch;

typedef struct stretch {
    const batch_source *source; /* which each worker reads a copy of */
    int64_t first_epoch;
    int64_t first_number; /* the `number` of batch 0 */
    double lr;
    range batches; /* those that may be taken; afterwards, those that were, which is 1 or more */
    applied_batch *records; /* room for one each, which come in the order of their updates */
} stretch;

/* Lets the workers run freely for a second or more, or until the model is interrupted. Then every
 * rank has the same weights and state again. */
trga_status servers_run_freely(servers *s, stretch *work);

/* Fills in the moments of an all-reducing rank's SLOT_OPTIMIZER, unless that is NULL. */
trga_status servers_read_moments(servers *s, char *optimizer);

/* From a tensor in the parameter's own layout. */
void servers_write_moment(servers *s, int parameter, int moment, const float *stored);

/* Seconds that a rank of this process has waited for the batches of asynchronous stretches. */
double servers_loading_seconds(const servers *s, int rank);

#endif
