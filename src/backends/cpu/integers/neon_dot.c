/* sdot sums four products of signed bytes, exactly. */
#include "backends/cpu/integers/routines.h"

#if defined(__aarch64__)
#define ROUTINES integers_neon_dot
#define NAME "neon-dot"
enum { STEP = 4 };
#include "backends/cpu/integers/neon_bytes.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec)vld1q_s8(from);
}

INLINE ivec spread_elements(const uint8_t *from) {
    return vdupq_n_s32(word_at(from));
}

INLINE ivec elements_of(ivec words) {
    return words;
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    return vdotq_s32(sums, (int8x16_t)elements, (int8x16_t)weights);
}

#include "backends/cpu/integers/body.h"
#endif
