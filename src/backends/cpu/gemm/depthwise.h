/* A depthwise convolution and its gradients, a channel to each lane of a vector:
 *
 *     C[image, y, x][channel] = sum over taps of
 *                               A[image, source of y, source of x][channel] B[tap][channel]
 *
 * Positions are sorted into regions as in inner.h, so padding is never read. The weight gradient
 * walks the forward pass's regions, with x as A and dy as C, and sums their products into B. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_DEPTHWISE_H
#define TRIGA_BACKENDS_CPU_GEMM_DEPTHWISE_H

#include "backends/cpu/gemm/inner.h"
#include "backends/cpu/staging.h"

typedef struct depthwise {
    int64_t images, channels;
    int64_t height, width; /* of C */
    int64_t a_image_stride;
    inner_axis axes[2];
    epilogue epilogue;

    /* Set by the plans. The workspace begins with B, or with `parts` of the sums that make it. */
    int64_t taps, b_stride;
    int64_t band_lines;
    int64_t parts, task_channels;
    scratch runs, turned;
} depthwise;

/* The convolution, or its input gradient. */
void depthwise_plan(depthwise *d, cpu_planning *p);
void depthwise_run(const depthwise *d, const cpu_call *call);

void depthwise_gradient_plan(depthwise *d, cpu_planning *p);
void depthwise_gradient_run(const depthwise *d, const cpu_call *call);

#endif
