#ifndef TRIGA_BACKENDS_CUDA_KERNELS_PIXELS_H
#define TRIGA_BACKENDS_CUDA_KERNELS_PIXELS_H

#include "backends/cuda/kernels/operand.h"
#include "ops/pixel_scale.h"

typedef struct pixels_job {
    cuda_operand y;
    const uint8_t *bytes;
    int64_t count;
    int64_t run; /* of one channel */
    pixel_scale scale;
} pixels_job;

LAUNCHER launch_pixels(const pixels_job *job, cudaStream_t queue);

#endif
