/* Convolution by Winograd's method, and its input gradient, which is a convolution of dy by the
 * kernel turned around. */
#ifndef TRIGA_BACKENDS_CPU_WINOGRAD_CONVOLVE_H
#define TRIGA_BACKENDS_CPU_WINOGRAD_CONVOLVE_H

#include "backends/cpu/staging.h"
#include "backends/cpu/winograd/tiles.h"

typedef struct winograd_convolution {
    winograd_shape shape;
    epilogue epilogue;

    /* Set by winograd_convolution_plan. The kernels are spread once for all the threads, unless the
     * windows are far fewer, and then those are. A task spreads its part of the others just before
     * it uses them. */
    bool shares_kernels;
    int64_t panels, tile_blocks;
    int64_t block_tiles, block_channels;
    point_matrices windows, kernels, sums; /* `kernels` are those of one panel */
    scratch own, own_sums, packed;
} winograd_convolution;

void winograd_convolution_plan(winograd_convolution *w, cpu_planning *p);
void winograd_convolution_run(const winograd_convolution *w, const cpu_call *call);

#endif
