#ifndef TRIGA_BACKENDS_CUDA_KERNELS_REDUCE_H
#define TRIGA_BACKENDS_CUDA_KERNELS_REDUCE_H

#include "backends/cuda/kernels/tiling.h"

/* Folds the middle axis of [outer][length][inner], into [tiles.parts][outer][inner]. Where `inner`
 * is 1 the tiling is of rows, and otherwise of the result's columns. */
typedef struct reduce_job {
    cuda_operand x;
    outlet to;
    int64_t inner;
    tiling tiles;
    bool greatest; /* rather than the sum */
} reduce_job;

typedef struct argmax_job {
    cuda_operand x;
    int64_t *places;
    tiling tiles;
} argmax_job;

LAUNCHER launch_reduce(const reduce_job *job, cudaStream_t queue);
LAUNCHER launch_argmax(const argmax_job *job, cudaStream_t queue);

#endif
