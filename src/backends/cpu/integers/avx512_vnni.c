/* vpdpbusd sums four products of an unsigned and a signed byte, exactly. */
#include "backends/cpu/integers/routines.h"

#if defined(__x86_64__)
#define ROUTINES integers_avx512_vnni
#define NAME "avx512-vnni"
enum { STEP = 4 };
typedef uint8_t staged;
#include "backends/cpu/integers/avx512_bytes.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec)_mm512_loadu_si512(from);
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)elements, (__m512i)weights);
}

#include "backends/cpu/integers/body.h"
#endif
