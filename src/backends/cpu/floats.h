/* Arrays of floats that are stored as F32, F16 or BF16. */
#ifndef TRIGA_BACKENDS_CPU_FLOATS_H
#define TRIGA_BACKENDS_CPU_FLOATS_H

#include "base/dtype.h"
#include "base/memory.h"
#include "base/numbers.h"

enum { MAX_LANES = 16, LINE_FLOATS = MEMORY_ALIGNMENT / sizeof(float) };

typedef struct floats {
    void *data;
    trga_dtype dtype;
} floats;

/* Like strchr, it serves readers and writers both. */
static inline floats f32_floats(const float *data) {
    union {
        const float *read;
        float *written;
    } pointer = {data};
    return (floats){pointer.written, TRGA_F32};
}

/* Unlike dtype_size, it folds to a constant. */
static inline int64_t float_bytes(trga_dtype dtype) {
    return dtype == TRGA_F32 ? 4 : 2;
}

/* The same array, from element `first` on. */
static inline floats floats_at(floats array, int64_t first) {
    return (floats){(char *)array.data + first * float_bytes(array.dtype), array.dtype};
}

#endif
