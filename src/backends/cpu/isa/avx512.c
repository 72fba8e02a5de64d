/* The vector layer for AVX-512, and the routines built on it. */
#include "backends/cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ISA isa_avx512
enum { LANES = 16, TILE_VECTORS = 4, BLOCK_KIB = 512 };
#include "backends/cpu/routines/vector.h"

INLINE vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y) {
    return (wide_vec)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(y));
}

INLINE vec vec_from_f16(half_vec x) {
    return _mm512_cvtph_ps((__m256i)x);
}

INLINE half_vec vec_to_f16(vec x) {
    return (half_vec)_mm512_maskz_cvtps_ph(UINT16_MAX, x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE uvec vec_from_upper(half_vec x) {
    return (uvec)_mm512_cvtepu16_epi32((__m256i)x) << 16;
}

INLINE half_vec vec_to_upper(uvec x) {
    return (half_vec)_mm512_cvtepi32_epi16((__m512i)(x >> 16));
}

#define MASKS_HALVES

INLINE half_vec half_load_few(const uint16_t *from, int count) {
    return (half_vec)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
}

INLINE void half_store_few(uint16_t *to, half_vec x, int count) {
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << count) - 1), (__m256i)x);
}

INLINE vec vec_load_few(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void vec_store_few(float *to, vec x, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
}

/* Each round interleaves the two halves of the matrix, which rotates an element's index by a bit.
 */
INLINE void vec_transpose(vec rows[LANES]) {
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    UNROLL for (int round = 0; round < 4; round++) {
        vec mixed[LANES];
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(rows[i], low, rows[i + LANES / 2]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], high, rows[i + LANES / 2]);
        }
        UNROLL for (int i = 0; i < LANES; i++) {
            rows[i] = mixed[i];
        }
    }
}

#include "backends/cpu/routines/table.h"
#endif
