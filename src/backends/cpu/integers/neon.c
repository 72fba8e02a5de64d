/* Each product of two bytes fits 16 bits, and pairs of those are added into 32. */
#include "backends/cpu/integers/routines.h"

#if defined(__aarch64__)
#define ROUTINES integers_neon
#define NAME "neon"
enum { STEP = 2 };
#include "backends/cpu/integers/neon_bytes.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec)vcombine_s8(vld1_s8(from), vdup_n_s8(0));
}

INLINE ivec spread_elements(const uint8_t *from) {
    int16_t pair;
    memcpy(&pair, from, sizeof pair);
    return (ivec)vdupq_n_s16(pair);
}

INLINE ivec elements_of(ivec words) {
    return (ivec)vcombine_s16(vmovn_s32(words), vdup_n_s16(0));
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    return vpadalq_s16(sums,
                       vmull_s8(vget_low_s8((int8x16_t)elements), vget_low_s8((int8x16_t)weights)));
}

#include "backends/cpu/integers/body.h"
#endif
