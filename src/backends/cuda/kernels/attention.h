#ifndef TRIGA_BACKENDS_CUDA_KERNELS_ATTENTION_H
#define TRIGA_BACKENDS_CUDA_KERNELS_ATTENTION_H

#include "backends/cuda/kernels/operand.h"
#include "ops/dropout_mask.h"

typedef struct attention_job {
    cuda_operand query, key, value, y;
    cuda_operand dy, dquery, dkey, dvalue; /* of the backward pass */
    float *shifts;
    float *means;          /* room for each query's sum of dy y; NULL in the forward pass */
    const int64_t *mask;   /* or NULL */
    const int64_t *offset; /* NULL unless it is causal */
    const uint64_t *random;
    const int64_t *samples;
    int64_t batch;
    int heads, queries, keys, head_size;
    float scale;
    dropout_attributes dropout;

    /* The half type of all the inputs, for Tensor Cores, which need heads of whole packs. Or F32,
     * which takes anything. */
    trga_dtype arithmetic;
} attention_job;

LAUNCHER launch_attention(const attention_job *job, cudaStream_t queue);

#endif
