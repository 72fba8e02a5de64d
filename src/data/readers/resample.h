/* Antialiased resizing with the arithmetic of Pillow's Image.resize, the width first. Only the part
 * of the result that is asked for is computed. */
#ifndef TRIGA_DATA_READERS_RESAMPLE_H
#define TRIGA_DATA_READERS_RESAMPLE_H

#include "base/error.h"
#include "base/numbers.h"

typedef enum resample_filter { FILTER_BILINEAR, FILTER_BICUBIC } resample_filter;

/* Interleaved or planar pixels. */
typedef struct pixel_view {
    const uint8_t *pixels;
    int64_t width, height, channels;
    int64_t x_step, y_step, channel_step; /* bytes */
} pixel_view;

/* Along one axis, the pixels of `crop` become `resized` pixels, of which `window` is kept. Where
 * the window reaches past them it is black. The crop counts `shrink`ths of a pixel. */
typedef struct resample_axis {
    range crop;
    int64_t resized;
    range window;
    int64_t shrink;
} resample_axis;

/* Writes [channels][y.window.count][x.window.count]. */
trga_status resample(uint8_t *to, const pixel_view *from, resample_axis x, resample_axis y,
                     resample_filter filter);

#endif
