/* The 16-bit floats, as bit patterns: IEEE binary16 (F16) and bfloat16 (BF16). Widening is exact.
 * Narrowing rounds to nearest even, overflows to infinity, and keeps a NaN a NaN. */
#ifndef TRIGA_BASE_HALF_H
#define TRIGA_BASE_HALF_H

#include <stdint.h>

float f16_to_float(uint16_t half);
float bf16_to_float(uint16_t half);

uint16_t f16_from_float(float value);
uint16_t bf16_from_float(float value);

/* These round once, which a cast to float on the way would not. */
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

#endif
