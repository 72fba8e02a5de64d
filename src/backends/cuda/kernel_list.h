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
    \
    /* Reductions and losses */

/* clang-format on */

#define DECLARE_KERNEL(name) extern const cuda_kernel cuda_##name;
CUDA_KERNELS(DECLARE_KERNEL)

#endif
