/* A pass along rows and then one along columns, each in fixed point and rounded to bytes. */
#include "data/readers/resample.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* Leaves 8 bits for a pixel, and 2 for the sign and the overshoot of a bicubic sum. */
enum { FRACTION_BITS = 22, ONE_HALF = 1 << (FRACTION_BITS - 1) };

/* For each pixel of a window, the source pixels that it sums and their weights. */
typedef struct taps {
    int64_t count;
    range *sources;
    int32_t *weights; /* [count][most] */
    int64_t most;
    range reach; /* of all the sources */
} taps;

static double weigh(resample_filter filter, double distance) {
    const double a = -0.5;
    double x = fabs(distance);
    if (filter == FILTER_BILINEAR) {
        return x < 1 ? 1 - x : 0;
    }
    if (x < 1) {
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    }
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* Weights of zero at either end are left out, so an axis that keeps its size costs one tap. */
static range fill_weights(int32_t *weights, range sources, double centre, double stretch,
                          resample_filter filter) {
    int64_t end = sources.first + sources.count;
    double inverse = 1 / stretch;
    double total = 0;
    for (int64_t at = sources.first; at < end; at++) {
        total += weigh(filter, ((double)at - centre + 0.5) * inverse);
    }
    range kept = {sources.first, 0};
    for (int64_t at = sources.first; at < end; at++) {
        double share = weigh(filter, ((double)at - centre + 0.5) * inverse) / total;
        int32_t weight = (int32_t)(share * (1 << FRACTION_BITS) + (share < 0 ? -0.5 : 0.5));
        if (weight == 0 && kept.count == 0) {
            kept.first++;
        } else {
            weights[at - kept.first] = weight;
            kept.count = weight != 0 ? at - kept.first + 1 : kept.count;
        }
    }
    return kept;
}

static trga_status make_taps(taps *t, resample_axis axis, resample_filter filter, arena *memory) {
    int64_t origin = axis.crop.first / axis.shrink;
    int64_t length = ceil_div(axis.crop.first + axis.crop.count, axis.shrink) - origin;
    double offset = (double)(axis.crop.first % axis.shrink) / (double)axis.shrink;
    double scale = (double)axis.crop.count / (double)(axis.resized * axis.shrink);
    double stretch = fmax(scale, 1);
    double support = (filter == FILTER_BICUBIC ? 2 : 1) * stretch;
    *t = (taps){.count = axis.window.count, .most = 2 * (int64_t)ceil(support) + 1};
    t->sources = arena_allocate(memory, (size_t)t->count, sizeof *t->sources);
    t->weights = arena_allocate(memory, (size_t)(t->count * t->most), sizeof *t->weights);
    if (t->sources == NULL || t->weights == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int64_t lowest = INT64_MAX;
    int64_t highest = 0;
    int64_t last = min_i64(t->count, axis.resized - axis.window.first);
    for (int64_t i = max_i64(0, -axis.window.first); i < last; i++) {
        double centre = offset + ((double)(axis.window.first + i) + 0.5) * scale;
        int64_t first = max_i64((int64_t)(centre - support + 0.5), 0);
        int64_t end = min_i64((int64_t)(centre + support + 0.5), length);
        range *sources = &t->sources[i];
        *sources = fill_weights(t->weights + i * t->most, (range){first, end - first}, centre,
                                stretch, filter);
        sources->first += origin;
        lowest = min_i64(lowest, sources->first);
        highest = max_i64(highest, sources->first + sources->count);
    }
    t->reach = highest > 0 ? (range){lowest, highest - lowest} : (range){0, 0};
    return TRGA_OK;
}

static uint8_t to_byte(int32_t sum) {
    int32_t value = (sum < 0 ? 0 : sum + ONE_HALF) >> FRACTION_BITS;
    return (uint8_t)(value > UINT8_MAX ? UINT8_MAX : value);
}

/* One row of each channel. `channels` is a constant where it is inlined, so the sums stay in
 * registers and share each weight. */
static inline void resample_row(uint8_t *restrict to, int64_t plane, const uint8_t *row,
                                pixel_view from, taps x, int channels) {
    for (int64_t i = 0; i < x.count; i++) {
        const uint8_t *pixel = row + x.sources[i].first * from.x_step;
        const int32_t *weights = x.weights + i * x.most;
        int32_t sums[3] = {0};
        for (int64_t k = 0; k < x.sources[i].count; k++, pixel += from.x_step) {
            for (int c = 0; c < channels; c++) {
                sums[c] += pixel[c * from.channel_step] * weights[k];
            }
        }
        for (int c = 0; c < channels; c++) {
            to[c * plane + i] = to_byte(sums[c]);
        }
    }
}

/* `rows` begins at the first row of y's reach. */
static void resample_columns(uint8_t *restrict to, const uint8_t *restrict rows, int64_t width,
                             taps y, int32_t *restrict sums) {
    for (int64_t i = 0; i < y.count; i++) {
        memset(sums, 0, (size_t)width * sizeof *sums);
        for (int64_t k = 0; k < y.sources[i].count; k++) {
            const uint8_t *row = rows + (y.sources[i].first + k - y.reach.first) * width;
            int32_t weight = y.weights[i * y.most + k];
            for (int64_t j = 0; j < width; j++) {
                sums[j] += row[j] * weight;
            }
        }
        for (int64_t j = 0; j < width; j++) {
            to[i * width + j] = to_byte(sums[j]);
        }
    }
}

static trga_status run_passes(uint8_t *to, const pixel_view *from, taps x, taps y, arena *memory) {
    int64_t plane = y.reach.count * x.count;
    int32_t *sums = arena_allocate(memory, (size_t)x.count, sizeof *sums);
    uint8_t *rows = arena_allocate(memory, (size_t)from->channels, (size_t)plane);
    if (sums == NULL || rows == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t r = 0; r < y.reach.count; r++) {
        const uint8_t *row = from->pixels + (y.reach.first + r) * from->y_step;
        if (from->channels == 1) {
            resample_row(rows + r * x.count, plane, row, *from, x, 1);
        } else {
            resample_row(rows + r * x.count, plane, row, *from, x, 3);
        }
    }
    for (int64_t c = 0; c < from->channels; c++) {
        resample_columns(to + c * y.count * x.count, rows + c * plane, x.count, y, sums);
    }
    return TRGA_OK;
}

trga_status resample(uint8_t *to, const pixel_view *from, resample_axis x, resample_axis y,
                     resample_filter filter) {
    arena memory = {0};
    taps x_taps;
    taps y_taps;
    trga_status status = make_taps(&x_taps, x, filter, &memory);
    if (status == TRGA_OK) {
        status = make_taps(&y_taps, y, filter, &memory);
    }
    if (status == TRGA_OK) {
        status = run_passes(to, from, x_taps, y_taps, &memory);
    }
    arena_release(&memory);
    return status;
}
