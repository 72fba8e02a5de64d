#ifndef TRIGA_BACKENDS_CUDA_KERNELS_FOLD_H
#define TRIGA_BACKENDS_CUDA_KERNELS_FOLD_H

#include "backends/cuda/kernels/operand.h"
#include "triga/collective.h"

/* Reduces each element of `next` into `result`. They are F32, F64, I32 or I64. */
typedef struct fold_job {
    void *result;
    const void *next;
    int64_t count;
    trga_dtype dtype;
    trga_reduction reduction;
} fold_job;

LAUNCHER launch_fold(const fold_job *job, cudaStream_t queue);

#endif
