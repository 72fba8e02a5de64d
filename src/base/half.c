#include "base/half.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define F32_SIGN 0x80000000U
#define F32_INFINITY 0x7F800000U
#define F16_INFINITY 0x7C00U

/* F16 has 13 fewer bits of fraction than F32, and an exponent bias of 15 in place of 127. */
#define F16_SHIFT 13
#define F16_REBIAS ((127U - 15U) << 23)

static uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The subnormals of F16 count units of 2^-24, as the fraction of a float in [0.5, 1) does. */
#define ONE_HALF_BITS (126U << 23)

/* bits >> shift, to nearest even. A carry out of a fraction rightly raises its exponent. */
static uint32_t shift_rounding(uint32_t bits, uint32_t shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* Without a branch, so that a loop of conversions is vectorized. */
static uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

static inline float widen_f16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFFU;
    uint32_t normal =
        (magnitude << F16_SHIFT) + choose(magnitude < F16_INFINITY, F16_REBIAS, 2 * F16_REBIAS);
    uint32_t subnormal = bits_of(float_of(ONE_HALF_BITS | magnitude) - 0.5F);
    return float_of((half & 0x8000U) << 16 | choose(magnitude < 0x400, subnormal, normal));
}

static inline float widen_bf16(uint16_t half) {
    return float_of((uint32_t)half << 16);
}

static inline uint16_t narrow_f16(float value) {
    float size = fabsf(value);
    uint32_t bits = bits_of(size);
    uint32_t finite = choose(size < 0x1p-14F, bits_of(size + 0.5F) - ONE_HALF_BITS,
                             shift_rounding(bits - F16_REBIAS, F16_SHIFT));
    uint32_t beyond =
        F16_INFINITY | choose(bits > F32_INFINITY, 0x200 | (bits >> F16_SHIFT & 0x3FF), 0);
    return (uint16_t)((bits_of(value) & F32_SIGN) >> 16 | choose(size < 0x1p16F, finite, beyond));
}

static inline uint16_t narrow_bf16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)choose((bits & ~F32_SIGN) > F32_INFINITY, bits >> 16 | 0x40,
                            shift_rounding(bits, 16));
}

/* Defines the conversion of one element, and of an array. */
#define DEFINE_CONVERSIONS(one, many, to_type, from_type, convert)                                 \
    to_type one(from_type value) {                                                                 \
        return convert(value);                                                                     \
    }                                                                                              \
    void many(void *restrict to, const void *restrict from, size_t count) {                        \
        for (size_t i = 0; i < count; i++) {                                                       \
            from_type x;                                                                           \
            memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                               \
            to_type y = convert(x);                                                                \
            memcpy((char *)to + i * sizeof y, &y, sizeof y);                                       \
        }                                                                                          \
    }

DEFINE_CONVERSIONS(f16_to_float, f16_to_floats, float, uint16_t, widen_f16)
DEFINE_CONVERSIONS(bf16_to_float, bf16_to_floats, float, uint16_t, widen_bf16)
DEFINE_CONVERSIONS(f16_from_float, f16_from_floats, uint16_t, float, narrow_f16)
DEFINE_CONVERSIONS(bf16_from_float, bf16_from_floats, uint16_t, float, narrow_bf16)

/* Of the two floats around an inexact value, the one with an odd last bit. It is never a tie of a
 * narrower type, and lies on the same side of every tie as the value. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (isnan(value) || (double)nearest == value) {
        return nearest;
    }
    uint32_t toward_zero = bits_of(nearest) - (fabs((double)nearest) > fabs(value));
    return float_of(toward_zero | 1);
}

uint16_t f16_from_double(double value) {
    return f16_from_float(round_to_odd(value));
}

uint16_t bf16_from_double(double value) {
    return bf16_from_float(round_to_odd(value));
}
