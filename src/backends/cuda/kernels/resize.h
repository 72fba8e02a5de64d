/* Copies stacks of matrices into larger or smaller ones, of any float type. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_RESIZE_H
#define TRIGA_BACKENDS_CUDA_KERNELS_RESIZE_H

#include "backends/cuda/kernels/operand.h"

typedef struct matrix_size {
    int64_t rows, columns;
} matrix_size;

/* Both stacks are dense. Where `from` has no element, it counts as zero. */
typedef struct resize_job {
    cuda_operand to, from;
    int64_t batch;
    matrix_size to_size, from_size;
    cuda_operand bias;   /* added to each row, unless its data is NULL */
    cuda_operand addend; /* likewise, of the size of `to`, which it may be */
} resize_job;

LAUNCHER launch_resize(const resize_job *job, cudaStream_t queue);

#endif
