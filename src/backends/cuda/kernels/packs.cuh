/* Arithmetic on packs, and the launch of a kernel with a thread for each. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_PACKS_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_PACKS_CUH

#include "backends/cuda/kernels/common.cuh"

template <int N> __device__ inline pack<N> filled(float value) {
    pack<N> p;
#pragma unroll
    for (int i = 0; i < N; i++) {
        p.of[i] = value;
    }
    return p;
}

template <int N> __device__ inline void add_to(pack<N> &sum, const pack<N> &term) {
#pragma unroll
    for (int i = 0; i < N; i++) {
        sum.of[i] += term.of[i];
    }
}

template <int N> __device__ inline pack<N> product(pack<N> a, const pack<N> &b) {
#pragma unroll
    for (int i = 0; i < N; i++) {
        a.of[i] *= b.of[i];
    }
    return a;
}

/* One of a kernel's two widths, for a loop of the grid over `count` elements. */
template <class Job>
cudaError_t launch_packs(void (*wide)(Job), void (*single)(Job), bool packed, int64_t count,
                         cudaStream_t queue, const Job &job) {
    return launch(packed ? wide : single, blocks_for(count / (packed ? PACK : 1)), BLOCK_THREADS,
                  queue, job);
}

#endif
