/* IDX, the format of MNIST: two zero bytes, a type, a rank, the dimensions in 4 bytes each, and the
 * elements, all big-endian. The first dimension counts samples. */
#ifndef TRIGA_FORMATS_IDX_H
#define TRIGA_FORMATS_IDX_H

#include "base/error.h"
#include "triga/tensor.h"

typedef struct idx_array {
    trga_dtype dtype;
    int64_t count;
    trga_shape shape;  /* of one sample */
    uint8_t *elements; /* in the host's byte order, unaligned; they lie within `contents` */
    uint8_t *contents; /* the whole file, decompressed; for memory_free */
    size_t size;
} idx_array;

/* Reads a plain or gzipped file that is exactly as long as its header says. */
trga_status idx_read(idx_array *array, const char *path);

#endif
