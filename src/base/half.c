#include "base/half.h"

#include <math.h>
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

/* bits >> shift, to nearest even. A carry out of a fraction rightly raises its exponent. */
static uint32_t shift_rounding(uint32_t bits, uint32_t shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

float f16_to_float(uint16_t half) {
    uint32_t sign = (half & 0x8000U) << 16;
    uint32_t magnitude = half & 0x7FFFU;
    if (magnitude >= F16_INFINITY) {
        return float_of(sign | F32_INFINITY | magnitude << F16_SHIFT);
    }
    if (magnitude < 0x400) { /* subnormal */
        return float_of(sign | bits_of((float)magnitude * 0x1p-24F));
    }
    return float_of(sign | ((magnitude << F16_SHIFT) + F16_REBIAS));
}

float bf16_to_float(uint16_t half) {
    return float_of((uint32_t)half << 16);
}

static uint32_t f16_magnitude(uint32_t bits) {
    if (bits > F32_INFINITY) {
        return F16_INFINITY | 0x200 | (bits >> F16_SHIFT & 0x3FF);
    }
    if (bits >= bits_of(0x1p16F)) {
        return F16_INFINITY;
    }
    if (bits >= bits_of(0x1p-14F)) {
        return shift_rounding(bits - F16_REBIAS, F16_SHIFT);
    }
    if (bits >= bits_of(0x1p-25F)) { /* subnormal: a count of 2^-24 */
        return shift_rounding((bits & 0x7FFFFF) | 0x800000, 126 - (bits >> 23));
    }
    return 0;
}

uint16_t f16_from_float(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)((bits & F32_SIGN) >> 16 | f16_magnitude(bits & ~F32_SIGN));
}

uint16_t bf16_from_float(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : shift_rounding(bits, 16));
}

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
