/* As avx2.c, twice as wide. */
#include "backends/cpu/integers/routines.h"

#if defined(__x86_64__)
#define ROUTINES integers_avx512
#define NAME "avx512"
enum { STEP = 2 };
typedef int16_t staged;
#include "backends/cpu/integers/avx512_bytes.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    sums += (ivec)_mm512_madd_epi16((__m512i)elements, (__m512i)weights);
    __asm__("" : "+v"(sums));
    return sums;
}

#include "backends/cpu/integers/body.h"
#endif
