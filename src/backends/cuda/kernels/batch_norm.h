#ifndef TRIGA_BACKENDS_CUDA_KERNELS_BATCH_NORM_H
#define TRIGA_BACKENDS_CUDA_KERNELS_BATCH_NORM_H

#include "backends/cuda/kernels/tiling.h"

/* Images are matrices of pixels by channels. Each kernel uses the fields that its op has. */
typedef struct batch_norm_job {
    cuda_operand x, dy, weight, bias;
    float *statistics, *sums;
    double *moments;
    void *partials; /* for a totals_job */
    outlet to;
    tiling tiles;
} batch_norm_job;

/* Into `partials`, in F64; the counts go straight to `moments`. */
LAUNCHER launch_channel_moments(const batch_norm_job *job, cudaStream_t queue);
LAUNCHER launch_normalize_sums(const batch_norm_job *job, cudaStream_t queue);
LAUNCHER launch_normalize(const batch_norm_job *job, cudaStream_t queue);
LAUNCHER launch_normalize_backward(const batch_norm_job *job, cudaStream_t queue);

typedef enum moments_use { MOMENTS_ADD, MOMENTS_TO_STATISTICS, MOMENTS_TRACK } moments_use;

typedef struct moments_job {
    moments_use use;
    int64_t channels;
    const double *moments;
    const double *others; /* to add */
    void *result;         /* moments, statistics or the running mean */
    float *variance;      /* the running one */
    const int32_t *skip;  /* whether to leave those two as they are */
    double setting;       /* epsilon or momentum */
} moments_job;

LAUNCHER launch_use_moments(const moments_job *job, cudaStream_t queue);

#endif
