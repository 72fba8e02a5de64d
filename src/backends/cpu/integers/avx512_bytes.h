/* The part of the layer that AVX-512 has with and without VNNI. */
#include <immintrin.h>

enum { LANES = 16, TILE_VECTORS = 4, SHIFT = 0 };
#include "backends/cpu/integers/layer.h"

INLINE ivec spread_elements(const uint8_t *from) {
    return (ivec)_mm512_set1_epi32(word_at(from));
}

INLINE ivec elements_of(ivec words) {
    return words;
}

INLINE ivec load_bytes(const uint8_t *from) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

INLINE void store_nearest_bytes(uint8_t *to, vec steps, int zero) {
    vec within = _mm512_min_ps(_mm512_maskz_max_ps(_mm512_cmp_ps_mask(steps, steps, _CMP_ORD_Q),
                                                   steps, _mm512_set1_ps((float)-zero)),
                               _mm512_set1_ps((float)byte_levels(zero)));
    _mm_storeu_si128((__m128i *)to,
                     _mm512_cvtepi32_epi8((__m512i)((ivec)_mm512_cvtps_epi32(within) + zero)));
}
