/* A convolution's weight gradient by Winograd's method: the transpose of the convolution. */
#ifndef TRIGA_BACKENDS_CPU_WINOGRAD_GRADIENT_H
#define TRIGA_BACKENDS_CPU_WINOGRAD_GRADIENT_H

#include "backends/cpu/gemm/partials.h"
#include "backends/cpu/staging.h"
#include "backends/cpu/winograd/tiles.h"

typedef struct winograd_gradient {
    winograd_shape shape;
    epilogue epilogue;

    /* Set by winograd_gradient_plan. */
    int64_t row_blocks, panels;
    int64_t block_rows, block_tiles;
    partials parts; /* of the tiles */
    point_matrices slopes, windows, sums;
    scratch own_slopes, own_windows, own_sums;
} winograd_gradient;

void winograd_gradient_plan(winograd_gradient *w, cpu_planning *p);
void winograd_gradient_run(const winograd_gradient *w, const cpu_call *call);

#endif
