/* What image.c asks of each format's decoder, and what it offers them. */
#ifndef TRIGA_FORMATS_IMAGE_CODEC_H
#define TRIGA_FORMATS_IMAGE_CODEC_H

#include "formats/image.h"

typedef struct decoding {
    const uint8_t *file;
    size_t size;
    int shrink;        /* 0 asks for the header alone */
    int width, height; /* in the file */
    image stored;      /* as it lies in the file; the caller frees its pixels, also on failure */
    int orientation;   /* EXIF's, from 1 to 8, or 0 */
} decoding;

trga_status decode_jpeg(decoding *d);
trga_status decode_png(decoding *d);

/* Sets the width and height, unless they are past the limits. */
trga_status decoding_set_size(decoding *d, uint32_t width, uint32_t height);

/* The orientation in an EXIF block, which is laid out as a TIFF file, or 0 if it has no valid one.
 */
int exif_orientation(const uint8_t *tiff, size_t size);

#endif
