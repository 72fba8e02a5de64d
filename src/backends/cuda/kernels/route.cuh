#ifndef TRIGA_BACKENDS_CUDA_KERNELS_ROUTE_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_ROUTE_CUH

#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/route.h"

/* Divides `index` by the axis's length, and returns the remainder. The product with the reciprocal
 * is at most 1 short of the quotient. */
__device__ inline int64_t split_off(int64_t &index, const route_axis &axis) {
    int64_t quotient = int64_t(__umul64hi(uint64_t(index), axis.reciprocal));
    int64_t remainder = index - quotient * axis.length;
    bool falls_short = remainder >= axis.length;
    index = quotient + falls_short;
    return falls_short ? remainder - axis.length : remainder;
}

struct route_offsets {
    int64_t to, from;
};

__device__ inline route_offsets route_seek(const route &r, int64_t index) {
    route_offsets at = {0, 0};
#pragma unroll 1
    for (int i = 0; i < r.rank; i++) {
        int64_t along = i + 1 < r.rank ? split_off(index, r.axes[i]) : index;
        at.to += along * r.axes[i].to;
        at.from += along * r.axes[i].from;
    }
    return at;
}

#endif
