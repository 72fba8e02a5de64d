/* Every cuda_kernel, as KERNEL(name) for the one called cuda_name. */
#ifndef TRIGA_BACKENDS_CUDA_KERNEL_LIST_H
#define TRIGA_BACKENDS_CUDA_KERNEL_LIST_H

#include "backends/cuda/kernel.h"

/* clang-format off */
#define CUDA_KERNELS(KERNEL) \
    /* Input */ \
    KERNEL(pixels) \
    \
    /* Products */ \
    KERNEL(matmul) \
    \
    /* Convolution and attention */ \
    KERNEL(conv) \
    KERNEL(attention) \
    KERNEL(extend_cache) \
    \
    /* Elementwise ops, movement and the update */ \
    KERNEL(chain) \
    KERNEL(dropout) \
    KERNEL(count_up) \
    KERNEL(movement) \
    KERNEL(sum_of_squares) \
    KERNEL(plan_update) \
    KERNEL(optimizer) \
    \
    /* Norms, pooling and embedding */ \
    KERNEL(channel_sums) \
    KERNEL(channel_statistics) \
    KERNEL(normalize) \
    KERNEL(normalize_backward) \
    KERNEL(layer_norm) \
    KERNEL(layer_norm_backward) \
    KERNEL(pool) \
    KERNEL(embedding) \
    KERNEL(embedding_backward) \
    \
    /* INT8 */ \
    KERNEL(bytes) \
    KERNEL(pack) \
    KERNEL(integer_product) \
    KERNEL(integer_pool) \
    \
    /* Reductions and losses */ \
    KERNEL(reduce) \
    KERNEL(argmax) \
    KERNEL(softmax) \
    KERNEL(cross_entropy) \
    KERNEL(class_terms) \
    KERNEL(own_ids) \
    KERNEL(label_weight)

/* clang-format on */

#define DECLARE_KERNEL(name) extern const cuda_kernel cuda_##name;
CUDA_KERNELS(DECLARE_KERNEL)

#endif
