/* The inside of a public tensor. */
#ifndef TRIGA_RUNTIME_TENSOR_H
#define TRIGA_RUNTIME_TENSOR_H

#include "device/backend.h"

/* Whenever a public call returns, no work on the memory is left in any stream. */
struct trga_tensor {
    const device *device;
    trga_dtype dtype;
    trga_shape shape;
    uint64_t bytes;
    device_memory *memory;
};

/* A tensor whose elements are not set. */
trga_status tensor_allocate(trga_tensor **tensor, const device *d, trga_dtype dtype,
                            const trga_shape *shape);

/* Such as "F32 [64, 10]". */
short_text tensor_text(const trga_tensor *tensor);

#endif
