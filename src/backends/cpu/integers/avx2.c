/* Bytes are widened to 16 bits, whose pairs vpmaddwd sums exactly. vpmaddubsw would be faster, but
 * it saturates. */
#include "backends/cpu/integers/routines.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define ROUTINES integers_avx2
#define NAME "avx2"
enum { LANES = 8, TILE_VECTORS = 2, STEP = 2, SHIFT = 0 };
typedef int16_t staged;
#include "backends/cpu/integers/layer.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
}

INLINE ivec spread_elements(const uint8_t *from) {
    return (ivec)_mm256_set1_epi32(word_at(from));
}

INLINE ivec elements_of(ivec words) {
    return words;
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    sums += (ivec)_mm256_madd_epi16((__m256i)elements, (__m256i)weights);
    __asm__("" : "+x"(sums)); /* or GCC makes all the products first, and runs out of registers */
    return sums;
}

INLINE ivec load_bytes(const uint8_t *from) {
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

/* What is too low for an int becomes the lowest, and the packing saturates. */
INLINE void store_nearest_bytes(uint8_t *to, vec steps, int zero) {
    vec number = _mm256_and_ps(steps, _mm256_cmp_ps(steps, steps, _CMP_ORD_Q));
    __m256i whole =
        (__m256i)((ivec)_mm256_cvtps_epi32(_mm256_min_ps(number, _mm256_set1_ps(UINT8_MAX))) +
                  zero);
    __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storel_epi64((__m128i *)to, _mm_packus_epi16(words, words));
}

#include "backends/cpu/integers/body.h"
#endif
