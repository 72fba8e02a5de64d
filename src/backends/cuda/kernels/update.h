/* The kernels of the update. Those that go over all the parameters find them in a table on the
 * device, and cut them into chunks, of which a block takes one at a time. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_UPDATE_H
#define TRIGA_BACKENDS_CUDA_KERNELS_UPDATE_H

#include "backends/cuda/kernels/operand.h"
#include "ops/update_state.h"

enum { UPDATE_CHUNK = 4096, MOST_SQUARES_BLOCKS = 1024 };

/* A parameter's tensors, in the order of a node's. */
enum { ROLE_GRADIENT, ROLE_PARAMETER, ROLE_MEAN, ROLE_SQUARE, ROLE_COUNT };

typedef struct update_row {
    int64_t first_chunk;
    int64_t elements;
    int64_t offsets[ROLE_COUNT]; /* in bytes, from the first row's tensors */
    trga_dtype dtype;            /* of the parameter */
    float weight_decay;
    bool keeps_zeros;
} update_row;

typedef struct update_table {
    const update_row *rows;
    int row_count;
    int64_t chunk_count;
    char *first_row[ROLE_COUNT]; /* NULL for a role that it lacks */
} update_table;

typedef struct squares_job {
    update_table table;
    double *partial_sums; /* room for MOST_SQUARES_BLOCKS */
    double *sum;
} squares_job;

typedef struct decision_job {
    update_rule rule;
    update_state *next;
    const update_state *state;
    const double *squares, *lr;
    const float *loss, *counts;
    int count_count;
} decision_job;

typedef struct optimizer_job {
    update_table table;
    const update_state *state;
    float beta1, beta2; /* SGD's momentum is the first */
    float rest1, rest2; /* 1 - beta, which FP32 could not work out well */
    float epsilon;
    bool nesterov, decoupled;
} optimizer_job;

LAUNCHER launch_sum_of_squares(const squares_job *job, cudaStream_t queue);
LAUNCHER launch_decision(const decision_job *job, cudaStream_t queue);
LAUNCHER launch_optimizer(const optimizer_job *job, cudaStream_t queue);

#endif
