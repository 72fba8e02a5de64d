/* Element types, and conversion between them on the host. */
#ifndef TRIGA_BASE_DTYPE_H
#define TRIGA_BASE_DTYPE_H

#include "triga/tensor.h"

/* Bytes per element, or 0 for what is not a type. */
size_t dtype_size(trga_dtype dtype);
bool dtype_is_float(trga_dtype dtype);

static inline bool dtype_is_half(trga_dtype dtype) {
    return dtype == TRGA_F16 || dtype == TRGA_BF16;
}

/* The type that arithmetic on it is done in. */
static inline trga_dtype dtype_widened(trga_dtype dtype) {
    return dtype_is_half(dtype) ? TRGA_F32 : dtype;
}

/* The inverse of trga_dtype_name; false for an unknown name. */
bool dtype_from_name(trga_dtype *dtype, const char *name);

/* Converts as trga_tensor_to says. Neither array need be aligned, and they do not overlap. */
void dtype_convert(void *to, trga_dtype to_dtype, const void *from, trga_dtype from_dtype,
                   int64_t count);

#endif
