/* The SIMT shim's bf16, on the library's own conversions. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUDA_BF16_H
#define TRIGA_TESTS_CUDA_SIM_CUDA_BF16_H

extern "C" {
#include "base/half.h"
}

struct __nv_bfloat16 {
    unsigned short bits;
};

struct __nv_bfloat162 {
    __nv_bfloat16 x, y;
};

/* clang-format off */
inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return {bits}; }
inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 x) { return x.bits; }
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return {bf16_from_float(x)}; }
inline float __bfloat162float(__nv_bfloat16 x) { return bf16_to_float(x.bits); }
inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
    return {__float2bfloat16_rn(x), __float2bfloat16_rn(y)};
}
/* clang-format on */

#endif
