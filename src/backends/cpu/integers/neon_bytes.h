/* The part of the layer that NEON has with and without dot products. Both take signed bytes. */
#include <arm_neon.h>

enum { LANES = 4, TILE_VECTORS = 4, SHIFT = SIGNED_ZERO };
typedef int8_t staged;
#include "backends/cpu/integers/layer.h"

INLINE ivec load_bytes(const uint8_t *from) {
    uint8x8_t bytes = vreinterpret_u8_s32(vdup_n_s32(word_at(from)));
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
}

/* The conversion saturates, and takes a NaN to 0. */
INLINE void store_nearest_bytes(uint8_t *to, vec steps, int zero) {
    uint16x4_t words = vqmovun_s32(vqaddq_s32(vcvtnq_s32_f32(steps), vdupq_n_s32(zero)));
    uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vqmovn_u16(vcombine_u16(words, words))), 0);
    memcpy(to, &bytes, sizeof bytes);
}
