/* The SIMT shim: stands in for the toolkit's header, so that the host's C++ compiler can build our
 * kernels unchanged. It has only what they may use. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUDA_RUNTIME_H
#define TRIGA_TESTS_CUDA_SIM_CUDA_RUNTIME_H

#include <math.h>
#include <string.h>

#include "cuda/sim/simt.h"

#undef __host__
#undef __device__
#undef __global__
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(...)
#define __grid_constant__

extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" const unsigned simt_lane;
constexpr int warpSize = SIMT_WARP;

/* ---- Launches ---- */

/* Names a kernel by the type of its argument. */
template <class Job> const char *kernel() {
    return __PRETTY_FUNCTION__ + sizeof "const char*";
}

template <class Job>
cudaError_t cudaLaunchKernel(void (*function)(Job), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t queue) {
    static_assert(sizeof(Job) <= SIMT_MOST_ARGUMENT_BYTES, "a kernel's argument is too large");
    simt_kernel described = {kernel<Job>(), reinterpret_cast<void (*)()>(function),
                             [](void (*erased)(), const void *job) {
                                 reinterpret_cast<void (*)(Job)>(erased)(
                                     *static_cast<const Job *>(job));
                             },
                             sizeof(Job)};
    uint3 sizes[] = {grid, block};
    return simt_launch(&described, &sizes[0], &sizes[1], arguments[0], shared_bytes, queue);
}

/* ---- Bits ---- */

template <class To, class From> inline To simt_bits(From from) {
    To to{};
    memcpy(static_cast<void *>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

/* clang-format off */
inline float __uint_as_float(unsigned x) { return simt_bits<float>(x); }
inline float __int_as_float(int x) { return simt_bits<float>(x); }
inline unsigned __float_as_uint(float x) { return simt_bits<unsigned>(x); }
inline int __float_as_int(float x) { return simt_bits<int>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(unsigned(x)); }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(uint64_t(a) * b >> 32); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return uint64_t(__uint128_t(a) * b >> 64); }

/* ---- Arithmetic ---- */

template <class T> inline T min(T a, T b) { return a < b ? a : b; }
template <class T> inline T max(T a, T b) { return a > b ? a : b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float normcdff(float x) { return 0.5F * erfcf(-x * float(M_SQRT1_2)); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
#define __expf expf /* glibc declares these names for itself */
#define __logf logf

/* ---- Memory. One thread runs at a time, so atomics need only stay out of the trace ---- */

template <class T> inline T __ldg(const T *at) { return *at; }
template <class T> inline T __ldcg(const T *at) { return *at; }
inline void __threadfence() {}
/* clang-format on */

#define SIMT_ATOMIC(name, result)                                                                  \
    template <class T, class U>                                                                    \
    __attribute__((noinline, no_sanitize("thread"))) T name(T *at, U given) {                      \
        static_assert(T(1) / 2 == 0, "floating-point atomics do not repeat bit for bit");          \
        simt_atomic(at, sizeof(T));                                                                \
        T old = *at, value = T(given);                                                             \
        *at = result;                                                                              \
        return old;                                                                                \
    }

SIMT_ATOMIC(atomicAdd, old + value)
SIMT_ATOMIC(atomicOr, old | value)
SIMT_ATOMIC(atomicMin, old < value ? old : value)
SIMT_ATOMIC(atomicMax, old > value ? old : value)
SIMT_ATOMIC(atomicExch, value)
SIMT_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

/* ---- Barriers and warps ---- */

/* clang-format off */
inline void __syncthreads(int line = __builtin_LINE()) { simt_barrier(line, 0); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return simt_barrier(line, vote); }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return simt_barrier(line, vote) != 0; }
inline void __syncwarp(unsigned mask = ~0U) { simt_meet(SIMT_SYNC, mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return unsigned(simt_meet(SIMT_BALLOT, mask, vote != 0, 0)); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
/* clang-format on */

template <class T> inline T simt_shuffle(unsigned mask, T value, unsigned source) {
    static_assert(sizeof(T) <= sizeof(uint64_t), "a shuffle moves one number");
    return simt_bits<T>(simt_meet(SIMT_SHUFFLE, mask, simt_bits<uint64_t>(value), int(source)));
}

template <class T> inline T __shfl_sync(unsigned mask, T value, int lane, unsigned width = 32) {
    return simt_shuffle(mask, value, simt_lane / width * width + unsigned(lane) % width);
}

template <class T> inline T __shfl_xor_sync(unsigned mask, T value, int bits, unsigned width = 32) {
    unsigned source = simt_lane ^ unsigned(bits);
    return simt_shuffle(mask, value, source / width > simt_lane / width ? simt_lane : source);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
    return simt_shuffle(mask, value,
                        simt_lane + (simt_lane % width + distance < width ? distance : 0));
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned distance, unsigned width = 32) {
    return simt_shuffle(mask, value, simt_lane - (simt_lane % width >= distance ? distance : 0));
}

#endif
