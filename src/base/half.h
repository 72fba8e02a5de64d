/* The 16-bit floats, as bit patterns: IEEE binary16 (F16) and bfloat16 (BF16). Widening is exact.
 * Narrowing rounds to nearest even, overflows to infinity, and keeps a NaN a NaN. */
#ifndef TRIGA_BASE_HALF_H
#define TRIGA_BASE_HALF_H

#include <stddef.h>
#include <stdint.h>

float f16_to_float(uint16_t value);
float bf16_to_float(uint16_t value);

uint16_t f16_from_float(float value);
uint16_t bf16_from_float(float value);

/* The same for arrays, which need not be aligned and do not overlap. */
void f16_to_floats(void *to, const void *from, size_t count);
void bf16_to_floats(void *to, const void *from, size_t count);
void f16_from_floats(void *to, const void *from, size_t count);
void bf16_from_floats(void *to, const void *from, size_t count);

/* These round once, which a cast to float on the way would not. */
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

#endif
