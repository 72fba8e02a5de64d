/* A snapshot: a trainer's tensors, and the names that a checkpoint has them by.
 *
 * The process that writes an undivided model's copies them to the host, in the devices' own layout
 * and as two plain copies, since training waits for that. A divided model's stay where they are. */
#ifndef TRIGA_TRAIN_CHECKPOINT_SNAPSHOT_H
#define TRIGA_TRAIN_CHECKPOINT_SNAPSHOT_H

#include "runtime/holdings.h"
#include "train/servers/servers.h"

typedef struct snapshot_tensor {
    const char *name;
    tensor_type type; /* of the whole */
    void *copied;     /* its elements on the host, or NULL */
    const trga_model *model;
    int parameter;
    holder original;
    const struct moment_kind *served; /* if it is a moment that servers have */
} snapshot_tensor;

/* One kind of optimizer state. */
typedef struct moment_kind {
    const job *job;
    servers *servers; /* or NULL */
    int moment;
} moment_kind;

typedef struct snapshot {
    job *job;
    servers *servers;
    char *weights, *optimizer; /* copies of SLOT_PARAMETERS and SLOT_OPTIMIZER, or NULL */
    moment_kind moments[2];
    arena memory;             /* holds the list */
    snapshot_tensor *tensors; /* the weights, the moments, then any best weights */
    int count;
    int count_without_best;
} snapshot;

/* Borrows `best`, which is NULL or kept weights, and may not move. After a failure too, the
 * snapshot is to be released. */
trga_status snapshot_create(snapshot *s, const trga_trainer *trainer, char *best);
void snapshot_release(snapshot *s);

/* Refreshes the copies, if it has any. */
trga_status snapshot_take(snapshot *s);

/* A tensor in PyTorch's layout. Any thread may export one that is copied; the others need all the
 * model's processes. Importing sets the original. */
trga_status snapshot_export(float *row_major, const snapshot_tensor *tensor);
trga_status snapshot_import(const snapshot_tensor *tensor, const float *row_major);

#endif
