/* The loader: makes batches on background threads, a bounded number ahead of their use. */
#ifndef TRIGA_DATA_LOADER_H
#define TRIGA_DATA_LOADER_H

#include "triga/data.h"

typedef struct loader loader;

typedef struct loader_column {
    int field;        /* of the dataset */
    trga_dtype dtype; /* to convert it to */
    bool is_sequence; /* its first dimension is cut off at the batch's length */
} loader_column;

/* Which rows of each batch are made. It is cut into `parts`, each of those into `places`, and the
 * pieces at `place` follow each other. Zeroed, it stands for all the rows. */
typedef struct row_share {
    int parts, places, place;
    const int *shares; /* of the places, or NULL for even ones */
} row_share;

/* Batches begin `first_batch` batches after the start of `first_epoch`. An epoch has each sample
 * once, in an order that depends only on the seed and the epoch; its last batch may be short. */
typedef struct loader_options {
    const loader_column *columns;
    int column_count;
    int64_t batch_size;
    row_share share;
    int64_t shortest, longest; /* the bounds of a batch's length; 0 if no column is a sequence */
    int64_t batch_count;
    bool on_demand; /* it makes only the batches that loader_order names */
    int64_t first_epoch;
    int64_t first_batch; /* those before it are not read, nor counted in `batch_count` */
    bool
        wants_bytes; /* the one column of field 0 is U8, and gets the dataset's `pixels` unscaled */
    bool shuffle;
    bool training; /* only then are samples augmented */
    uint64_t seed;
    int threads;    /* which never change a batch; 0 chooses by the dataset and the cores */
    double timeout; /* seconds to wait for one batch */
} loader_options;

/* A global batch, in its order. Its size does not depend on the share. */
typedef struct host_batch {
    int64_t rows;
    int64_t own_rows;           /* those of the share, which are all that the arrays below have */
    int64_t length;             /* of its sequences */
    int64_t epoch;              /* from 0 */
    const int64_t *samples;     /* the index in the dataset of each row */
    const void *const *columns; /* row-major */
} host_batch;

/* What a batch whose longest sequence has this length is padded to: a multiple of 8 that is at most
 * an eighth more where it can be. The few lengths that result keep the programs few. */
int64_t loader_padded_length(int64_t length);

/* The host memory that such a loader holds. */
uint64_t loader_bytes(const trga_dataset *data, const loader_options *options);

trga_status loader_create(loader **created, trga_dataset *data, const loader_options *options);

/* Waits for the samples that are being read, but not past the timeout. */
void loader_free(loader *l);

/* The next batch, valid until the next call. Allocates nothing. */
trga_status loader_next(const host_batch **batch, loader *l);

/* Asks for the batch that many after `first_batch`. At most two that have not been taken may be on
 * order. */
void loader_order(loader *l, int64_t number);

#endif
