/* The F32 weight gradient of a convolution in a half type, without groups. cuDNN's fast engines
 * give it only rounded to that type, where a scaled loss would overflow it too. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_CONV_WEIGHTS_H
#define TRIGA_BACKENDS_CUDA_KERNELS_CONV_WEIGHTS_H

#include "backends/cuda/kernels/operand.h"

/* A product of [out channels] by [taps x in channels], summed over the pixels of y a step at a
 * time. A block takes a tile of it and a slice of the pixels. */
enum { WEIGHT_STEP = 32, WEIGHT_TILE_AREA = 128 * 128 };

EVERYWHERE int weight_tile_rows(int64_t out_channels) {
    return out_channels <= 64 ? 64 : 128;
}

typedef struct image_axis {
    int in, out, kernel, stride, padding, dilation;
} image_axis;

typedef struct weights_job {
    cuda_operand x, dy;
    float *dweight;
    float *partial;                /* a gradient for each slice, if there are several */
    int in_channels, out_channels; /* multiples of 8 */
    image_axis down, across;
    int64_t pixels, slice_pixels;
    int tiles, slices;
} weights_job;

LAUNCHER launch_weight_gradient(const weights_job *job, cudaStream_t queue);

#endif
