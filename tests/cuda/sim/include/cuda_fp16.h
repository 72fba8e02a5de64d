/* The SIMT shim's fp16, on the library's own conversions. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUDA_FP16_H
#define TRIGA_TESTS_CUDA_SIM_CUDA_FP16_H

extern "C" {
#include "base/half.h"
}

struct __half {
    unsigned short bits;
};

struct __half2 {
    __half x, y;
};

/* clang-format off */
inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
inline __half __float2half_rn(float x) { return {f16_from_float(x)}; }
inline float __half2float(__half x) { return f16_to_float(x.bits); }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half_rn(x), __float2half_rn(y)}; }
/* clang-format on */

#endif
