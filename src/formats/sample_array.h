/* An array from a file, whose first dimension counts samples. */
#ifndef TRIGA_FORMATS_SAMPLE_ARRAY_H
#define TRIGA_FORMATS_SAMPLE_ARRAY_H

#include "base/error.h"
#include "triga/tensor.h"

typedef struct sample_array {
    trga_dtype dtype;
    int64_t count;
    trga_shape shape;  /* of one sample */
    uint8_t *elements; /* row-major, in the host's byte order, unaligned; within `contents` */
    uint8_t *contents; /* for memory_free */
    size_t size;       /* of `contents` */
} sample_array;

/* Of one sample. */
size_t sample_array_stride(const sample_array *array);

/* Allocates `size` bytes and one more as the contents, unless they would not fit in free memory. */
trga_status sample_array_allocate(sample_array *array);

/* Changes the byte order of `count` elements of `size` bytes. */
void reverse_elements(uint8_t *elements, size_t count, size_t size);

#endif
