/* The vector layer for any processor, and the routines built on it. The compiler lowers it to what
 * the target always has. */
#include "backends/cpu/isa.h"

#include <math.h>

#define ISA isa_portable
enum { LANES = 4, TILE_VECTORS = 2, BLOCK_KIB = 128 };
#include "backends/cpu/routines/vector.h"

INLINE vec vec_splat(float x) {
    return (vec){x, x, x, x};
}

/* Rounds twice: a fused one would be a library call on processors that lack it. */
INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y) {
    return (wide_vec){(x[0] & UINT32_MAX) * y, (x[1] & UINT32_MAX) * y};
}

INLINE uvec vec_from_upper(half_vec x) {
    return __builtin_convertvector(x, uvec) << 16;
}

INLINE half_vec vec_to_upper(uvec x) {
    return __builtin_convertvector(x >> 16, half_vec);
}

/* F16 has 13 fewer bits of fraction than F32, and an exponent bias of 15 in place of 127. Its
 * subnormals count units of 2^-24, as the fraction of a float in [0.5, 1) does. */
enum { F16_REBIAS = (127 - 15) << 23, ONE_HALF_BITS = 126 << 23 };

INLINE vec vec_from_f16(half_vec x) {
    ivec bits = __builtin_convertvector(x, ivec);
    ivec size = bits & 0x7FFF;
    ivec normal = (size << 13) + F16_REBIAS + ((size >= 0x7C00) & F16_REBIAS);
    vec wide = vec_select(size < 0x400, (vec)(size | ONE_HALF_BITS) - 0.5F, (vec)normal);
    return (vec)((uvec)wide | (uvec)(bits ^ size) << 16);
}

INLINE half_vec vec_to_f16(vec x) {
    vec size = vec_abs(x);
    uvec bits = (uvec)size;
    uvec normal = (bits - F16_REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
    uvec subnormal = (uvec)(size + 0.5F) - ONE_HALF_BITS;
    ivec beyond = 0x7C00 | (vec_is_nan(x) & 0x200);
    vec finite = vec_select(size < 0x1p-14F, (vec)subnormal, (vec)normal);
    uvec narrow = (uvec)vec_select(size < 0x1p16F, finite, (vec)beyond);
    return __builtin_convertvector(narrow | ((uvec)x ^ bits) >> 16, half_vec);
}

INLINE vec vec_load_few(const float *from, int count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_few(float *to, vec x, int count) {
    UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane < count) {
            to[lane] = x[lane];
        }
    }
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec old[LANES] = {rows[0], rows[1], rows[2], rows[3]};
    UNROLL for (int i = 0; i < LANES; i++) {
        rows[i] = (vec){old[0][i], old[1][i], old[2][i], old[3][i]};
    }
}

#include "backends/cpu/routines/table.h"
