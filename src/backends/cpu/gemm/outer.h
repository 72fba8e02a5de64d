/* Products that sum down the columns of A: the weight gradients of matmul and convolution.
 *
 *     C[row][tap, channel] = sum over images and positions of
 *                            A[image, position][row] B[image, source of position][channel]
 *
 * A matmul has one tap, and one image of one line. A, B and C are the node's input 0, input 1 and
 * output, which is dense. Strides are in elements. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_OUTER_H
#define TRIGA_BACKENDS_CPU_GEMM_OUTER_H

#include "backends/cpu/gemm/division.h"
#include "backends/cpu/gemm/partials.h"
#include "backends/cpu/staging.h"
#include "ops/window.h"

typedef struct outer_gemm {
    int64_t batch, images, rows, channels;
    window window;
    int64_t a_size[2], b_size[2]; /* the height and width of an image */
    int64_t a_batch_stride, a_pixel_stride;
    int64_t b_batch_stride, b_pixel_stride;
    epilogue epilogue;

    /* Set by outer_gemm_plan. */
    int64_t columns;
    gemm_division division;
    int64_t packed_stride;
    int64_t carried_floats; /* of the scratch: the sums of a half C */
    partials parts;
    scratch own;
} outer_gemm;

/* Its B is an activation, so it has no need to round one as the other products do. */
static inline bool outer_gemm_takes(const node *n) {
    return input_type(n, 0)->dtype == input_type(n, 1)->dtype;
}

void outer_gemm_plan(outer_gemm *g, cpu_planning *p);
void outer_gemm_run(const outer_gemm *g, const cpu_call *call);

#endif
