/* The arithmetic between bytes and floats, which every back end does to the bit.
 *
 * A byte stands for its distance from a zero point, times a scale. The zero point is 0 for what
 * cannot be negative, and otherwise SIGNED_ZERO. */
#ifndef TRIGA_OPS_INTEGER_MATH_H
#define TRIGA_OPS_INTEGER_MATH_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#include "base/everywhere.h"

enum { SIGNED_ZERO = 128, LARGEST_WEIGHT = 127 };

/* How far above its zero point a byte goes. */
EVERYWHERE int byte_levels(int zero) {
    return UINT8_MAX - zero;
}

/* Never part of a fused multiply-add, which nvcc would make of it. */
EVERYWHERE float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
}

/* To nearest even, saturating. A NaN becomes the zero point. */
EVERYWHERE uint8_t nearest_byte(float steps, int zero) {
    float within = fminf(fmaxf(steps, (float)-zero), (float)byte_levels(zero));
    return (uint8_t)((isnan(steps) ? 0 : (int)rintf(within)) + zero);
}

EVERYWHERE uint8_t quantized(float x, float scale, int zero) {
    return nearest_byte(rounded_product(x, 1 / scale), zero);
}

/* The scale at which `levels` steps reach `largest`. Its inverse is finite. */
EVERYWHERE float scale_for(float largest, int levels) {
    float scale = largest / (float)levels;
    return scale < FLT_MIN ? FLT_MIN : scale;
}

EVERYWHERE uint8_t pooled_average(int64_t sum, int64_t count, float ratio, int zero) {
    return nearest_byte(rounded_product((float)sum, ratio / (float)count), zero);
}

/* What an integer product makes of a sum, before any residual. */
EVERYWHERE float rescaled(int32_t sum, float multiplier, float row_scale, float offset) {
    return rounded_product(rounded_product((float)sum, multiplier), row_scale) + offset;
}

/* A NaN stays one. */
EVERYWHERE float capped(float y, float ceiling) {
    return y > ceiling ? ceiling : y;
}

#endif
