#ifndef TRIGA_BACKENDS_CUDA_KERNELS_POOL_H
#define TRIGA_BACKENDS_CUDA_KERNELS_POOL_H

#include "backends/cuda/kernels/tiling.h"

typedef struct pool_axis {
    int length, pooled; /* of x and of y */
    int kernel, stride, padding;
} pool_axis;

typedef struct pool_job {
    cuda_operand x;  /* which an average's gradient does without */
    cuda_operand dy; /* backward */
    outlet to;
    void *winners; /* backward, of maxima: for each element of y, its place in its window */
    int64_t images, channels;
    pool_axis rows, columns;
    bool backward;
    bool greatest; /* rather than the average */
    int width;     /* channels to a thread. Unless it is 1, a winner is a uint8_t, not a uint32_t */
} pool_job;

LAUNCHER launch_pool(const pool_job *job, cudaStream_t queue);

#endif
