#ifndef TRIGA_BACKENDS_CUDA_KERNELS_DROPOUT_H
#define TRIGA_BACKENDS_CUDA_KERNELS_DROPOUT_H

#include "backends/cuda/kernels/chain.h"
#include "ops/dropout_mask.h"

typedef struct dropout_job {
    chain steps;
    dropout_attributes attributes;
    uint32_t threshold;
    float scale;
    const uint64_t *key;
    const int64_t *samples; /* NULL if all is sample 0 */
    route_axis sample;      /* only its length matters */
    route to_row_major;
    bool in_order; /* a pack is two whole draws of one sample */
} dropout_job;

LAUNCHER launch_dropout(const dropout_job *job, cudaStream_t queue);

#endif
