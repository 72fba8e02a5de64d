/* Floats as signed integers of their size that are in the same order, with NaN at one end. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_ORDER_KEYS_H
#define TRIGA_BACKENDS_CUDA_KERNELS_ORDER_KEYS_H

#include "backends/cuda/kernels/operand.h"

typedef enum key_direction { TO_KEYS_NAN_LAST, TO_KEYS_NAN_FIRST, FROM_KEYS } key_direction;

typedef struct order_keys_job {
    void *to;
    const void *from;
    int64_t count;
    trga_dtype dtype; /* F32 or F64 */
    key_direction direction;
} order_keys_job;

LAUNCHER launch_order_keys(const order_keys_job *job, cudaStream_t queue);

#endif
