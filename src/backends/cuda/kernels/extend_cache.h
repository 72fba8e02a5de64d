#ifndef TRIGA_BACKENDS_CUDA_KERNELS_EXTEND_CACHE_H
#define TRIGA_BACKENDS_CUDA_KERNELS_EXTEND_CACHE_H

#include "backends/cuda/kernels/operand.h"

typedef struct cache_job {
    cuda_operand cache, rows;
    const int64_t *offset;
    int64_t batch, capacity, added, features;
} cache_job;

LAUNCHER launch_extend_cache(const cache_job *job, cudaStream_t queue);

#endif
