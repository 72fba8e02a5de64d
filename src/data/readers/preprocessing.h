/* How an image or an array's sample becomes an input: the kinds "image" and "array". */
#ifndef TRIGA_DATA_READERS_PREPROCESSING_H
#define TRIGA_DATA_READERS_PREPROCESSING_H

#include "data/dataset.h"
#include "data/readers/resample.h"
#include "formats/sample_array.h"

enum { LARGEST_SMALL_IMAGE = 64, LARGEST_IMAGE_SIZE = 8192 };

#define DIVIDE_BY_255 "{\"kind\":\"array\",\"divide_by\":255}"
#define DIVIDE_BY_1 "{\"kind\":\"array\",\"divide_by\":1}"

typedef struct preprocessing {
    const char *text; /* as JSON */
    trga_shape shape; /* of the input; [channels, height, width] wherever images are resized */
    float divide_by;  /* 0 for the kind "image" */
    int resize;       /* the short side; 0 stretches the whole image to the shape */
    resample_filter filter;
    trga_augment augment;
    pixel_scale scale;
    float levels[MOST_PIXEL_CHANNELS][256]; /* what that makes of each byte in each channel */
} preprocessing;

/* From the options' preprocessing, or else the text `usual`, or else the default for photographs.
 * An option for images overrides it, and makes its kind "image". `shape` is what the samples are
 * like, for all that is left open. The text goes in `memory`. */
trga_status preprocessing_create(preprocessing *p, const trga_dataset_options *options,
                                 const char *usual, const trga_shape *shape, arena *memory);

/* Whether a shape is [channels, height, width], with 1 or 3 channels. */
bool holds_an_image(const trga_shape *shape);

/* False unless the samples are bytes of [height, width], or of 1 or 3 channels before or after. */
bool array_pixels(pixel_view *view, const sample_array *array, int64_t index);

/* Both write a sample of `p->shape`, in F32 unless bytes are wanted. An array that is not of pixels
 * has just as many elements. */
trga_status preprocess_file(void *to, const preprocessing *p, const uint8_t *file, size_t size,
                            const sample_context *context);
trga_status preprocess_array(void *to, const preprocessing *p, const sample_array *array,
                             int64_t index, const sample_context *context);

#endif
