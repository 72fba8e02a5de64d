#include "train/quantize/histogram.h"

#include <math.h>
#include <string.h>

enum { BIN_SHIFT = 16, BINS_PER_OCTAVE = 128 };

/* The least error is looked for this far below the largest value. */
enum { SEARCHED_BINS = 8 * BINS_PER_OCTAVE };

void histogram_add(histogram *h, const float *values, int64_t count) {
    uint32_t largest = h->largest;
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        bits &= INT32_MAX;
        /* Zeros come in runs and cost no error, so they go to no one counter. */
        h->counts[bits != 0 ? bits >> BIN_SHIFT : (uint32_t)i % BINS_PER_OCTAVE]++;
        largest = bits > largest ? bits : largest;
    }
    h->largest = largest;
}

static float from_bits(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static float bin_top(const histogram *h, int bin) {
    uint32_t bits = (uint32_t)(bin + 1) << BIN_SHIFT;
    return from_bits(bits < h->largest ? bits : h->largest);
}

static int last_bin(const histogram *h) {
    return (int)(h->largest >> BIN_SHIFT);
}

static int percentile_bin(const histogram *h, double percentile) {
    int64_t total = 0;
    for (int bin = 0; bin <= last_bin(h); bin++) {
        total += h->counts[bin];
    }
    int bin = last_bin(h);
    double most_above = (1 - percentile / 100) * (double)total;
    for (int64_t above = h->counts[bin]; bin > 0 && (double)above <= most_above;
         above += h->counts[bin]) {
        bin--;
    }
    return bin;
}

/* A value within the range is taken to be anywhere in its step. */
static double squared_error(const histogram *h, double range, int levels) {
    double step = range / levels;
    double error = 0;
    for (int bin = last_bin(h); bin >= BINS_PER_OCTAVE; bin--) {
        if (h->counts[bin] > 0) {
            double x = bin_top(h, bin);
            double own = x > range ? (x - range) * (x - range) : fmin(x * x, step * step / 12);
            error += (double)h->counts[bin] * own;
        }
    }
    return error;
}

static int least_error_bin(const histogram *h, int levels) {
    int best = last_bin(h);
    double least = INFINITY;
    for (int bin = best; bin > 0 && bin > last_bin(h) - SEARCHED_BINS; bin -= 4) {
        double error = squared_error(h, bin_top(h, bin), levels);
        best = error < least ? bin : best;
        least = fmin(error, least);
    }
    return best;
}

float histogram_range(const histogram *h, trga_ranges method, double percentile, int levels) {
    float largest = from_bits(h->largest);
    if (method == TRGA_RANGES_MIN_MAX || !isfinite(largest) || last_bin(h) < BINS_PER_OCTAVE) {
        return largest;
    }
    int bin = method == TRGA_RANGES_PERCENTILE ? percentile_bin(h, percentile)
                                               : least_error_bin(h, levels);
    return bin >= BINS_PER_OCTAVE ? bin_top(h, bin) : largest; /* if nearly all are 0 */
}
