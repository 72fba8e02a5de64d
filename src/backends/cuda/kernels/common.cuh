/* Loads, stores, reductions and launches, for all our own kernels.
 *
 * A kernel takes one struct by value. It uses no floating-point atomics, and its grid depends only
 * on the shapes and the GPU, so it gives the same bits every time. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_COMMON_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_COMMON_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <string.h>

#include "backends/cuda/kernels/operand.h"

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFU;
constexpr int BLOCK_THREADS = 256;

/* ---- Elements ---- */

__device__ inline float widen(unsigned short bits, trga_dtype half) {
    return half == TRGA_BF16 ? __uint_as_float(unsigned(bits) << 16)
                             : __half2float(__ushort_as_half(bits));
}

__device__ inline unsigned short narrow(float x, trga_dtype half) {
    return half == TRGA_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(x))
                             : __half_as_ushort(__float2half_rn(x));
}

__device__ inline float load(cuda_operand x, int64_t at) {
    return x.dtype == TRGA_F32 ? static_cast<const float *>(x.data)[at]
                               : widen(static_cast<const unsigned short *>(x.data)[at], x.dtype);
}

__device__ inline void store(cuda_operand y, int64_t at, float value) {
    if (y.dtype == TRGA_F32) {
        static_cast<float *>(y.data)[at] = value;
    } else {
        static_cast<unsigned short *>(y.data)[at] = narrow(value, y.dtype);
    }
}

/* ---- Packs: N neighbouring elements, where N is 1, 2, 4, or PACK for accesses of 16 bytes ---- */

template <int N> struct pack { float of[N]; };

/* A pack as it is stored. A warp waits for a load only where it converts it, so a kernel that
 * fetches several packs before it unpacks any has them all in flight together. */
template <int N> struct fetched { unsigned bits[N]; };
template <> struct fetched<PACK> { uint4 low, high; };

template <class T, int N> struct alignas(N * sizeof(T)) neighbours { T of[N]; };

/* `at` is a multiple of N. */
template <int N> __device__ inline fetched<N> fetch(cuda_operand x, int64_t at) {
    bool wide = x.dtype == TRGA_F32;
    const char *from = static_cast<const char *>(x.data) + at * (wide ? 4 : 2);
    if constexpr (N < PACK) {
        fetched<N> f;
        auto take = [&](auto stored) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                f.bits[i] = stored.of[i];
            }
        };
        wide ? take(*reinterpret_cast<const neighbours<unsigned, N> *>(from))
             : take(*reinterpret_cast<const neighbours<unsigned short, N> *>(from));
        return f;
    } else {
        const uint4 *words = reinterpret_cast<const uint4 *>(from);
        return {words[0], wide ? words[1] : uint4{}};
    }
}

/* The type is a constant in these two, so that a pack takes one branch and not eight. */
template <trga_dtype DTYPE> __device__ inline pack<PACK> unpack_as(const fetched<PACK> &f) {
    const unsigned words[] = {f.low.x,  f.low.y,  f.low.z,  f.low.w,
                              f.high.x, f.high.y, f.high.z, f.high.w};
    pack<PACK> p;
#pragma unroll
    for (int i = 0; i < PACK; i++) {
        p.of[i] = DTYPE == TRGA_F32
                      ? __uint_as_float(words[i])
                      : widen(static_cast<unsigned short>(words[i / 2] >> (i % 2 * 16)), DTYPE);
    }
    return p;
}

template <trga_dtype HALF> __device__ inline uint4 narrow_pack(const pack<PACK> &p) {
    unsigned pairs[PACK / 2];
#pragma unroll
    for (int i = 0; i < PACK / 2; i++) {
        float low = p.of[2 * i];
        float high = p.of[2 * i + 1];
        if constexpr (HALF == TRGA_BF16) {
            __nv_bfloat162 both = __floats2bfloat162_rn(low, high);
            memcpy(&pairs[i], &both, sizeof both);
        } else {
            __half2 both = __floats2half2_rn(low, high);
            memcpy(&pairs[i], &both, sizeof both);
        }
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

template <int N> __device__ inline pack<N> unpack(const fetched<N> &f, trga_dtype dtype) {
    pack<N> p;
    if constexpr (N < PACK) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            p.of[i] = dtype == TRGA_F32 ? __uint_as_float(f.bits[i])
                                        : widen(static_cast<unsigned short>(f.bits[i]), dtype);
        }
    } else {
        p = dtype == TRGA_F32    ? unpack_as<TRGA_F32>(f)
            : dtype == TRGA_BF16 ? unpack_as<TRGA_BF16>(f)
                                 : unpack_as<TRGA_F16>(f);
    }
    return p;
}

template <int N> __device__ inline pack<N> load_pack(cuda_operand x, int64_t at) {
    return unpack(fetch<N>(x, at), x.dtype);
}

template <int N> __device__ inline void store_pack(cuda_operand y, int64_t at, const pack<N> &p) {
    if constexpr (N < PACK) {
        auto give = [&](auto convert) {
            neighbours<decltype(convert(0)), N> stored;
#pragma unroll
            for (int i = 0; i < N; i++) {
                stored.of[i] = convert(p.of[i]);
            }
            static_cast<decltype(stored) *>(y.data)[uint64_t(at) / N] = stored;
        };
        y.dtype == TRGA_F32 ? give([](float x) { return x; })
                            : give([&](float x) { return narrow(x, y.dtype); });
    } else if (y.dtype == TRGA_F32) {
        float4 *to = reinterpret_cast<float4 *>(static_cast<float *>(y.data) + at);
        to[0] = float4{p.of[0], p.of[1], p.of[2], p.of[3]};
        to[1] = float4{p.of[4], p.of[5], p.of[6], p.of[7]};
    } else {
        *reinterpret_cast<uint4 *>(static_cast<unsigned short *>(y.data) + at) =
            y.dtype == TRGA_BF16 ? narrow_pack<TRGA_BF16>(p) : narrow_pack<TRGA_F16>(p);
    }
}

/* ---- Reductions, in a fixed order. Every thread calls them, and gets the result ---- */

struct sum_of {
    template <class T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

/* NaN if either is, as in PyTorch. */
struct max_of {
    __device__ float operator()(float a, float b) const {
        return a > b || a != a ? a : b;
    }
};

template <class T, class Combine> __device__ inline T warp_reduce(T x, Combine combine) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        x = combine(x, __shfl_xor_sync(WHOLE_WARP, x, distance));
    }
    return x;
}

/* For a block of whole warps along x. */
template <class T, class Combine> static __device__ inline T block_reduce(T x, Combine combine) {
    __shared__ T of_warps[WARP];
    x = warp_reduce(x, combine);
    __syncthreads(); /* an earlier call's readers are done */
    if (threadIdx.x % WARP == 0) {
        of_warps[threadIdx.x / WARP] = x;
    }
    __syncthreads();
    x = of_warps[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++) {
        x = combine(x, of_warps[warp]);
    }
    return x;
}

/* ---- Launches ---- */

/* `for (int64_t i = grid_thread(); i < count; i += grid_threads())` */
__device__ inline int64_t grid_thread() {
    return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t grid_threads() {
    return int64_t(gridDim.x) * blockDim.x;
}

/* Enough blocks for such a loop to fill any GPU. */
inline unsigned blocks_for(int64_t count, int per_block = BLOCK_THREADS) {
    return unsigned(min_i64(max_i64(ceil_div(count, per_block), 1), 1 << 16));
}

template <class Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 grid, dim3 block, cudaStream_t queue,
                   Arguments arguments, size_t shared_bytes = 0) {
    void *addresses[] = {&arguments};
    return cudaLaunchKernel(kernel, grid, block, addresses, shared_bytes, queue);
}

#endif
