#ifndef TRIGA_BACKENDS_CUDA_KERNELS_SOFTMAX_H
#define TRIGA_BACKENDS_CUDA_KERNELS_SOFTMAX_H

#include "backends/cuda/kernels/tiling.h"

typedef struct softmax_job {
    cuda_operand x, y;
    tiling tiles;
    bool logarithm;
} softmax_job;

typedef struct cross_entropy_job {
    cuda_operand logits;
    const int64_t *labels;
    cuda_operand dloss; /* has data only in the backward pass */
    cuda_operand y;     /* the losses; or the gradient, which may be `logits` */
    tiling tiles;
    int64_t ignored_label;
    float smoothing;
} cross_entropy_job;

typedef struct label_weight_job {
    const int64_t *labels;
    cuda_operand of_classes, y;
    int64_t count, classes, ignored_label;
} label_weight_job;

typedef struct class_terms_job {
    cuda_operand logits;
    const int64_t *labels;
    float *terms;
    const float *dterms;  /* NULL in the forward pass, which writes the terms */
    cuda_operand dlogits; /* which may be `logits` */
    tiling tiles;
} class_terms_job;

typedef struct own_ids_job {
    const int64_t *ids;
    int64_t *places;
    int64_t count, otherwise;
    range own;
} own_ids_job;

LAUNCHER launch_class_terms(const class_terms_job *job, cudaStream_t queue);
LAUNCHER launch_own_ids(const own_ids_job *job, cudaStream_t queue);
LAUNCHER launch_softmax(const softmax_job *job, cudaStream_t queue);
LAUNCHER launch_cross_entropy(const cross_entropy_job *job, cudaStream_t queue);
LAUNCHER launch_label_weight(const label_weight_job *job, cudaStream_t queue);

#endif
