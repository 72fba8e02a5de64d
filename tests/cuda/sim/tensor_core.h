/* ldmatrix and mma.m16n8k16 for the SIMT shim, after the layouts in NVIDIA's PTX manual. Every lane
 * of a warp must call them. */
#ifndef TRIGA_TESTS_CUDA_SIM_TENSOR_CORE_H
#define TRIGA_TESTS_CUDA_SIM_TENSOR_CORE_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `row` is the 16 bytes at the lane's address. */
void simt_ldmatrix(unsigned *blocks, const void *row, bool transpose);

/* They have 4, 4 and 2 registers. */
void simt_mma(float *c, const unsigned *a, const unsigned *b, bool bf16);

#ifdef __cplusplus
}
#endif

#endif
