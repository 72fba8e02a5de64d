/* Kernels with a fault each, and their sound forms, to test the SIMT shim with. */
#ifndef TRIGA_TESTS_CUDA_DOUBLES_PLANTED_H
#define TRIGA_TESTS_CUDA_DOUBLES_PLANTED_H

#include "backends/cuda/kernels/operand.h"

enum { PLANTED_THREADS = 64 };

typedef enum planted_kind {
    PLANTED_COPY,         /* y[t] = x[t] */
    PLANTED_VECTOR_COPY,  /* the same, by fours */
    PLANTED_MIRROR,       /* y[t] = x[last - t], through shared memory */
    PLANTED_RACY_MIRROR,  /* without its barrier */
    PLANTED_STALE_MIRROR, /* in which only the first half is stored */
    PLANTED_EARLY_EXIT,
    PLANTED_TWO_BARRIERS,
    PLANTED_LONELY_SHUFFLE,
    PLANTED_SUMS, /* y[t] = the sum of all x, plus the x of the next lane among each 8 */
} planted_kind;

typedef struct planted_job {
    planted_kind kind;
    const float *x;
    float *y;
    unsigned grid_rows;
} planted_job;

#pragma GCC visibility push(default)
LAUNCHER planted_launch(const planted_job *job, cudaStream_t queue);
#pragma GCC visibility pop

#endif
