/* The kernels around cuBLASLt's product of signed bytes. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_INTEGER_PRODUCT_H
#define TRIGA_BACKENDS_CUDA_KERNELS_INTEGER_PRODUCT_H

#include "backends/cuda/kernels/integer.h"
#include "device/packing.h"

/* A packed weight is a row-major matrix [groups][columns][depth], with both of those padded to this
 * multiple, as Tensor Cores need. */
enum { INTEGER_MULTIPLE = 16 };

typedef struct pack_job {
    int8_t *packed;
    int32_t *sums;
    const int8_t *weight;
    packed_sizes sizes;
    bool columns_last;
} pack_job;

LAUNCHER launch_pack(const pack_job *job, cudaStream_t queue);

/* Some of a product's rows, which are the pixels of its result. */
typedef struct integer_product_job {
    packed_sizes sizes;
    sliding_axis down, across;
    int64_t channels; /* of a group of the input */
    int64_t first_row, rows, padded_rows;
    const uint8_t *x;
    int8_t *windows;     /* [groups][padded_rows][depth]: each byte less SIGNED_ZERO */
    const int32_t *sums; /* [groups][padded_rows][padded_columns] */

    const int32_t *column_sums;
    const float *multipliers, *offsets;
    const float *row_scales; /* or NULL, as is */
    const uint8_t *residual;
    const float *residual_multiplier;
    const float *ceiling; /* or NULL */
    int zero, residual_zero, result_zero;
    float *floats; /* the result, unless it is */
    uint8_t *bytes;
} integer_product_job;

LAUNCHER launch_gather_windows(const integer_product_job *job, cudaStream_t queue);
LAUNCHER launch_rescale(const integer_product_job *job, cudaStream_t queue);

#endif
