#ifndef TRIGA_BACKENDS_CUDA_KERNELS_COUNT_UP_H
#define TRIGA_BACKENDS_CUDA_KERNELS_COUNT_UP_H

#include "backends/cuda/kernels/operand.h"

typedef struct count_up_job {
    int64_t *numbers;
    const int64_t *first;
    int64_t count;
} count_up_job;

LAUNCHER launch_count_up(const count_up_job *job, cudaStream_t queue);

#endif
