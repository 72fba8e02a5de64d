/* Stands in for the back end's header of this name, which is PTX. */
#ifndef TRIGA_TESTS_CUDA_SIM_TENSOR_CORE_CUH
#define TRIGA_TESTS_CUDA_SIM_TENSOR_CORE_CUH

#include "backends/cuda/kernels/common.cuh"
#include "cuda/sim/tensor_core.h"

template <bool TRANSPOSE> void load_blocks(unsigned (&blocks)[4], const unsigned short *row) {
    uint4 bytes = *reinterpret_cast<const uint4 *>(row);
    simt_ldmatrix(blocks, &bytes, TRANSPOSE);
}

template <trga_dtype HALF>
void multiply_blocks(float (&c)[4], const unsigned (&a)[4], unsigned b_left, unsigned b_right) {
    const unsigned b[] = {b_left, b_right};
    simt_mma(c, a, b, HALF == TRGA_BF16);
}

template <trga_dtype HALF> unsigned pair_of(float left, float right) {
    return narrow(left, HALF) | unsigned(narrow(right, HALF)) << 16;
}

#endif
