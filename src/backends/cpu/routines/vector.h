/* The vector layer. A file in isa/ defines LANES, includes this, and supplies the functions
 * declared below. Arithmetic and comparisons are the compiler's own vector operators.
 *
 * The headers of this folder are the bodies of such a file, and are included nowhere else. */
#include "backends/cpu/routines/vector_types.h"

typedef uint32_t uvec __attribute__((vector_size(LANES * sizeof(float))));

/* The bits of LANES 16-bit floats. */
typedef uint16_t half_vec __attribute__((vector_size(LANES * sizeof(uint16_t))));

typedef uint64_t wide_vec __attribute__((vector_size(LANES * sizeof(float))));

INLINE vec vec_splat(float x);
INLINE vec vec_fma(vec a, vec b, vec c); /* a * b + c */
INLINE vec vec_sqrt(vec x);
INLINE void vec_transpose(vec rows[LANES]);
INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y); /* of the low half of each lane */

/* As f16_to_float and f16_from_float, but for the payload of a NaN. */
INLINE vec vec_from_f16(half_vec x);
INLINE half_vec vec_to_f16(vec x);

/* To and from the upper 16 bits of each lane. */
INLINE uvec vec_from_upper(half_vec x);
INLINE half_vec vec_to_upper(uvec x);

/* For 0 < count < LANES. They touch no other memory, and the lanes that are not loaded are 0. */
INLINE vec vec_load_few(const float *from, int count);
INLINE void vec_store_few(float *to, vec x, int count);

typedef float unaligned_vec __attribute__((vector_size(sizeof(vec)), aligned(sizeof(float))));

INLINE vec vec_load(const float *from) {
    return *(const unaligned_vec *)from;
}

INLINE void vec_store(float *to, vec x) {
    *(unaligned_vec *)to = x;
}

/* As much of a vector as fits in the `left` floats, at least one, that remain of an array. */
INLINE vec vec_load_upto(const float *from, int64_t left) {
    return left >= LANES ? vec_load(from) : vec_load_few(from, (int)left);
}

INLINE void vec_store_upto(float *to, vec x, int64_t left) {
    if (left >= LANES) {
        vec_store(to, x);
    } else {
        vec_store_few(to, x, (int)left);
    }
}

/* The address need not be valid, so it is not computed as a pointer. */
INLINE void prefetch_ahead(const void *current, int64_t count) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)current + (size_t)count * sizeof(float)), 0, 2);
}

/* For a loop that streams through memory, since the processor's own prefetcher stops at each page.
 */
INLINE void prefetch_beyond(const void *current) {
    prefetch_ahead(current, 1024);
}

INLINE vec vec_select(ivec condition, vec yes, vec no) {
    return (vec)((condition & (ivec)yes) | (~condition & (ivec)no));
}

INLINE vec vec_zero_where(ivec condition, vec x) {
    return (vec)(~condition & (ivec)x);
}

INLINE ivec vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

INLINE vec vec_abs(vec x) {
    return (vec)((ivec)x & INT32_MAX);
}

/* These let a NaN through. */

INLINE vec vec_maximum(vec a, vec b) {
    return vec_select((a > b) | vec_is_nan(a), a, b);
}

INLINE vec vec_minimum(vec a, vec b) {
    return vec_select((a < b) | vec_is_nan(a), a, b);
}

INLINE vec vec_relu(vec x) {
    return vec_zero_where(x <= 0, x);
}

INLINE vec vec_relu_backward(vec dy, vec y) {
    return vec_zero_where(y <= 0, dy);
}

INLINE vec vec_clamp(vec x, float low, float high) {
    vec raised = vec_select(x <= low, vec_splat(low), x);
    return vec_select(raised >= high, vec_splat(high), raised);
}

INLINE vec vec_clamp_backward(vec dy, vec y, float low, float high) {
    return vec_zero_where(y <= low, vec_zero_where(y >= high, dy));
}
