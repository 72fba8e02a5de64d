#ifndef TRIGA_BACKENDS_CUDA_KERNELS_CONV_H
#define TRIGA_BACKENDS_CUDA_KERNELS_CONV_H

#include "backends/cuda/kernels/operand.h"

/* A channels-last tensor, as a row for each pixel. */
typedef struct pixel_rows {
    cuda_operand values;
    int64_t count, channels;
} pixel_rows;

/* Copies what the two have in common, and fills the rest of `to` with zeros. */
typedef struct refit_job {
    pixel_rows to, from;
} refit_job;

LAUNCHER launch_refit(const refit_job *job, cudaStream_t queue);

#endif
