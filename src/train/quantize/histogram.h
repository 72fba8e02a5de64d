/* The magnitudes of an activation, counted in constant memory, and the range that suits them. */
#ifndef TRIGA_TRAIN_QUANTIZE_HISTOGRAM_H
#define TRIGA_TRAIN_QUANTIZE_HISTOGRAM_H

#include "triga/quantize.h"

/* A bin is the upper half of a float's bits, and so under 1% wide wherever it is. None ever moves,
 * and the counts do not depend on the order or the batches in which values come. */
enum { HISTOGRAM_BINS = 1 << 15 };

/* A zeroed one is empty. */
typedef struct histogram {
    int64_t counts[HISTOGRAM_BINS];
    uint32_t largest; /* its bits */
} histogram;

void histogram_add(histogram *h, const float *values, int64_t count);

/* The magnitude that `levels` steps are to reach. It is not finite if any value was not. */
float histogram_range(const histogram *h, trga_ranges method, double percentile, int levels);

#endif
