/* What the C and the CUDA halves of our own kernels have in common. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_OPERAND_H
#define TRIGA_BACKENDS_CUDA_KERNELS_OPERAND_H

#include <cuda_runtime_api.h>

#include "base/numbers.h"
#include "triga/tensor.h"

/* Floats on the device, stored as F32, F16 or BF16. The type is an argument and not a template's
 * parameter: every thread takes the same branch, which a memory-bound kernel does not feel, and
 * operands come in too many mixtures to compile each. */
typedef struct cuda_operand {
    void *data;
    trga_dtype dtype;
} cuda_operand;

/* The elements that a thread takes at once where it can: 16 bytes of halves. */
enum { PACK = 8 };

/* Begins the declaration of a function that a .cu file defines, to launch its kernels. */
#ifdef __cplusplus
#define LAUNCHER extern "C" cudaError_t
#else
#define LAUNCHER cudaError_t
#endif

#endif
