/* Writing results through an outlet. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_OUTLET_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_OUTLET_CUH

#include "backends/cuda/kernels/outlet.h"
#include "backends/cuda/kernels/packs.cuh"

template <int N> __device__ inline fetched<N> fetch_addend(const outlet &to, int64_t at) {
    return to.addend.data != nullptr ? fetch<N>(to.addend, at) : fetched<N>{};
}

template <int N>
__device__ inline void put(const outlet &to, int64_t at, pack<N> result, const fetched<N> &addend) {
    if (to.addend.data != nullptr) {
        add_to(result, unpack(addend, to.addend.dtype));
    }
    if (to.relu || to.gate.data != nullptr) {
        pack<N> gate = to.relu ? result : load_pack<N>(to.gate, at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            result.of[i] = gate.of[i] <= 0 ? 0 : result.of[i];
        }
    }
    store_pack(to.y, at, result);
}

template <int N> __device__ inline void put(const outlet &to, int64_t at, const pack<N> &result) {
    put(to, at, result, fetch_addend<N>(to, at));
}

#endif
