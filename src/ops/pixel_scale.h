/* How the bytes of an image become a model's input, in a reader or on a device. */
#ifndef TRIGA_OPS_PIXEL_SCALE_H
#define TRIGA_OPS_PIXEL_SCALE_H

#include <stdint.h>

#include "base/everywhere.h"

enum { MOST_PIXEL_CHANNELS = 3 };

/* A sample is `channels` equal runs of bytes. A zeroed one says that samples are not bytes. */
typedef struct pixel_scale {
    int channels;
    float divide_by;
    float mean[MOST_PIXEL_CHANNELS];
    float deviation[MOST_PIXEL_CHANNELS];
} pixel_scale;

EVERYWHERE float pixel_value(uint8_t byte, float divide_by, float mean, float deviation) {
    return ((float)byte / divide_by - mean) / deviation;
}

#endif
