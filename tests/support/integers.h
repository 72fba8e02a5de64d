/* The kernels of INT8 inference on one device, each alone and held to the bits of its reference. */
#ifndef TRIGA_TESTS_INTEGERS_H
#define TRIGA_TESTS_INTEGERS_H

#include <stdint.h>

/* Packs a weight and multiplies by it, at a shape, types and steps that the seed chooses. */
void check_integer_product(const char *device_name, uint64_t seed);

/* With every byte and weight at an end of its range, over sums up to the deepest that there are. */
void check_extreme_sums(const char *device_name, int64_t depth);

/* Scales, quantizes, pools and widens, with ties, infinities and NaN among the values. */
void check_conversions(const char *device_name, uint64_t seed);

#endif
