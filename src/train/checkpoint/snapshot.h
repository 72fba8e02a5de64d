/* A snapshot: a trainer's tensors on the host, and the names that a checkpoint has them by.
 *
 * It is taken in the devices' own layout, as two plain copies, since training waits for that. */
#ifndef TRIGA_TRAIN_CHECKPOINT_SNAPSHOT_H
#define TRIGA_TRAIN_CHECKPOINT_SNAPSHOT_H

#include "runtime/job.h"

typedef struct snapshot_tensor {
    const char *name;
    tensor_type type;
    void *elements;
} snapshot_tensor;

typedef struct snapshot {
    job *job;
    char *weights, *optimizer; /* SLOT_PARAMETERS and SLOT_OPTIMIZER */
    arena memory;              /* holds the list */
    snapshot_tensor *tensors;  /* the weights, the moments, then any best weights */
    int count;
    int count_without_best;
} snapshot;

/* Borrows `best`, which is NULL or laid out as SLOT_PARAMETERS. After a failure too, the snapshot
 * is to be released. */
trga_status snapshot_create(snapshot *s, job *training, char *best);
void snapshot_release(snapshot *s);

/* Copy from rank 0, and to every rank; but the update_state is the trainer's to restore. */
trga_status snapshot_take(snapshot *s);
trga_status snapshot_apply(const snapshot *s);

/* Copy a tensor to and from PyTorch's layout. */
void snapshot_export(float *row_major, const snapshot_tensor *tensor);
void snapshot_import(const snapshot_tensor *tensor, const float *row_major);

#endif
