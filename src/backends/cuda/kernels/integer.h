/* The kernels between floats and bytes, and for pooling bytes. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_INTEGER_H
#define TRIGA_BACKENDS_CUDA_KERNELS_INTEGER_H

#include "backends/cuda/kernels/operand.h"
#include "ops/integer_math.h"

/* `count` floats and as many bytes, in rows that have a scale each. */
typedef struct bytes_job {
    cuda_operand floats;
    uint8_t *bytes;
    float *scales;
    int64_t count, rows;
    int zero;
    bool is_signed; /* the bytes are I8 */
} bytes_job;

LAUNCHER launch_row_scales(const bytes_job *job, cudaStream_t queue);
LAUNCHER launch_quantize(const bytes_job *job, cudaStream_t queue);
LAUNCHER launch_to_float(const bytes_job *job, cudaStream_t queue);

/* One axis of a window that slides over an image. */
typedef struct sliding_axis {
    int64_t length, positions;
    int64_t kernel, stride, padding, dilation;
} sliding_axis;

typedef struct integer_pool_job {
    uint8_t *y;
    const uint8_t *x;
    const float *ratio; /* NULL for maxima */
    int64_t count, channels;
    sliding_axis down, across;
    int zero;
} integer_pool_job;

LAUNCHER launch_integer_pool(const integer_pool_job *job, cudaStream_t queue);

#ifndef __cplusplus
#include "ops/window.h"

static inline sliding_axis sliding_axis_of(const window *w, int axis, int64_t length,
                                           int64_t positions) {
    return (sliding_axis){length,          positions,        w->kernel[axis],
                          w->stride[axis], w->padding[axis], w->dilation[axis]};
}
#endif

#endif
