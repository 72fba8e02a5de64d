/* JPEG and PNG images, known by their contents, and decoded as Pillow's exif_transpose and then
 * convert("RGB") would. Messages leave out the path. */
#ifndef TRIGA_FORMATS_IMAGE_H
#define TRIGA_FORMATS_IMAGE_H

#include "base/error.h"

enum {
    IMAGE_MOST_PIXELS = 1 << 27,
    IMAGE_LONGEST_SIDE = 65500,
    IMAGE_LARGEST_FILE = 256 << 20,
    IMAGE_MOST_SHRINK = 8
};

typedef struct image {
    int width, height;
    int channels;    /* 1 for gray, or 3 for RGB */
    uint8_t *pixels; /* [height][width][channels]; for memory_free */

    /* A pixel covers `shrink` of the file's each way. Those of one edge may overhang the image; if
     * that is the left or the top, by this many. */
    int shrink, left, top;
} image;

/* The upright width and height, from the header alone. */
trga_status image_measure(image *measured, const uint8_t *file, size_t size);

/* The upright image. Where that saves work, its sides are divided by up to `shrink`, rounding up.
 * On failure it holds nothing. */
trga_status image_decode(image *decoded, const uint8_t *file, size_t size, int shrink);

#endif
