/* The vector layer for NEON, and the routines built on it. */
#include "backends/cpu/isa.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA isa_neon
enum { LANES = 4, TILE_VECTORS = 4, BLOCK_KIB = 256 };
#include "backends/cpu/routines/vector.h"

INLINE vec vec_splat(float x) {
    return vdupq_n_f32(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec vec_sqrt(vec x) {
    return vsqrtq_f32(x);
}

INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y) {
    return vmull_n_u32(vmovn_u64(x), y);
}

INLINE vec vec_from_f16(half_vec x) {
    return vcvt_f32_f16(vreinterpret_f16_u16(x));
}

INLINE half_vec vec_to_f16(vec x) {
    return vreinterpret_u16_f16(vcvt_f16_f32(x));
}

INLINE uvec vec_from_upper(half_vec x) {
    return vshll_n_u16(x, 16);
}

INLINE half_vec vec_to_upper(uvec x) {
    return vshrn_n_u32(x, 16);
}

INLINE vec vec_load_few(const float *from, int count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_few(float *to, vec x, int count) {
    if (count & 2) {
        vst1_f32(to, vget_low_f32(x));
    }
    if (count & 1) {
        to[count - 1] = count == 1 ? x[0] : x[2];
    }
}

INLINE void vec_transpose(vec rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]);
    float32x4x2_t odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

#include "backends/cpu/routines/table.h"
#endif
