#ifndef TRIGA_BACKENDS_CUDA_KERNELS_LAYER_NORM_H
#define TRIGA_BACKENDS_CUDA_KERNELS_LAYER_NORM_H

#include "backends/cuda/kernels/tiling.h"

typedef struct layer_norm_job {
    cuda_operand x, weight;
    cuda_operand bias; /* forward */
    cuda_operand dy;   /* backward */
    outlet to;         /* y; or dx, which may be dy */
    float *partials;   /* backward: of dweight and dbias, for a totals_job */
    tiling tiles;
    float epsilon;
    float share; /* 1 / the length of a row */
} layer_norm_job;

LAUNCHER launch_layer_norm(const layer_norm_job *job, cudaStream_t queue);
LAUNCHER launch_layer_norm_backward(const layer_norm_job *job, cudaStream_t queue);

#endif
