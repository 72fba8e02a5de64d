/* Products that sum along the rows of A: matmul, convolution and its input gradient.
 *
 *     C[image, y, x][column] = sum over taps and channels of
 *                              A[image, source of y, source of x][channel] B[tap][channel][column]
 *
 * Positions that use the same taps form a region, which is an ordinary product: padding is never
 * read or multiplied, and an F32 A is never copied. A matmul has one region, one tap, and an image
 * per row. A, B and C are the node's input 0, input 1 and output. An F32 B is rounded to the type
 * of A. Offsets are in elements. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_INNER_H
#define TRIGA_BACKENDS_CPU_GEMM_INNER_H

#include "backends/cpu/gemm/division.h"
#include "backends/cpu/gemm/epilogue.h"

/* Evenly spaced positions along one axis, which use the same evenly spaced taps. */
typedef struct span {
    int64_t count;
    int64_t c_first, c_step;
    int64_t a_first, a_step; /* for the first tap */
    int64_t tap_first, tap_step, tap_count;
    int64_t a_tap_step;
} span;

typedef struct inner_axis {
    span *spans;
    int span_count;
    range taps; /* from the least that a span uses to the greatest */
    int64_t b_tap_stride;
} inner_axis;

typedef struct inner_gemm {
    int64_t batch, images, channels, columns;
    inner_axis axes[2];
    int64_t a_batch_stride, a_image_stride, a_channel_stride;
    int64_t b_batch_stride, b_channel_stride, b_column_stride; /* one of the last two is 1 */
    int64_t c_batch_stride, c_image_stride;
    int64_t column_batch_stride; /* how far a batch moves a bias */
    epilogue epilogue;

    /* The rows of different spans across overlap in C, and are added up. Each such span has one
     * position, so that a line of C belongs to one task. There can be no epilogue, and no more
     * columns than a block has. */
    bool overlaps;
    int64_t c_line_length; /* if so */

    /* Set by inner_gemm_plan. */
    const packed_attributes *packed; /* if the node's B is, which then needs no strides */
    gemm_division division;
    int64_t block_channels;
    int64_t chunk_rows;

    /* Per thread: a block of B, a half A's staging, a half C's sums, and those with the runs. */
    int64_t packed_floats, staged_floats, carried_floats, scratch_floats;
} inner_gemm;

int64_t inner_gemm_block_columns(const isa *routines);

void inner_gemm_plan(inner_gemm *g, cpu_planning *p);
void inner_gemm_run(const inner_gemm *g, const cpu_call *call);

#endif
