/* The vector layer for AVX2 with FMA and F16C, and the routines built on it. */
#include "backends/cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA isa_avx2
enum { LANES = 8, TILE_VECTORS = 2, BLOCK_KIB = 256 };
#include "backends/cpu/routines/vector.h"

INLINE vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y) {
    return (wide_vec)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(y));
}

INLINE vec vec_from_f16(half_vec x) {
    return _mm256_cvtph_ps((__m128i)x);
}

INLINE half_vec vec_to_f16(vec x) {
    return (half_vec)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE uvec vec_from_upper(half_vec x) {
    return (uvec)_mm256_cvtepu16_epi32((__m128i)x) << 16;
}

INLINE half_vec vec_to_upper(uvec x) {
    __m256i low = (__m256i)(x >> 16);
    return (half_vec)_mm_packus_epi32(_mm256_castsi256_si128(low),
                                      _mm256_extracti128_si256(low, 1));
}

INLINE vec vec_load_few(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

/* In pieces, because a masked store takes dozens of operations on Zen. */
INLINE void vec_store_few(float *to, vec x, int count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
        to += 2;
    }
    if (count & 1) {
        _mm_store_ss(to, rest);
    }
}

/* Transposes the four quarters in place, and then swaps two of them. */
INLINE void vec_transpose(vec rows[LANES]) {
    vec quarters[LANES];
    UNROLL for (int i = 0; i < LANES; i += 4) {
        vec low02 = _mm256_unpacklo_ps(rows[i], rows[i + 2]);
        vec low13 = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
        vec high02 = _mm256_unpackhi_ps(rows[i], rows[i + 2]);
        vec high13 = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);
        quarters[i] = _mm256_unpacklo_ps(low02, low13);
        quarters[i + 1] = _mm256_unpackhi_ps(low02, low13);
        quarters[i + 2] = _mm256_unpacklo_ps(high02, high13);
        quarters[i + 3] = _mm256_unpackhi_ps(high02, high13);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x31);
    }
}

#include "backends/cpu/routines/table.h"
#endif
