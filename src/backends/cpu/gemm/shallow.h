/* The weight gradient of a convolution of few channels, as a network's first is.
 *
 * Gathering its windows would cost as much as multiplying them. So it is found transposed: the taps
 * and channels are the rows of A, which is read from the image's lines, and dy is B as it lies. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_SHALLOW_H
#define TRIGA_BACKENDS_CPU_GEMM_SHALLOW_H

#include "backends/cpu/gemm/partials.h"
#include "backends/cpu/staging.h"
#include "ops/conv.h"

typedef struct shallow_gemm {
    epilogue epilogue;

    /* Set by shallow_gemm_plan. */
    conv_sizes size;
    int64_t taps;                    /* times the channels */
    int64_t columns;                 /* of a task, in whole vectors */
    int64_t band_lines, band_pixels; /* of dy, that are multiplied at once */
    int64_t line_length;             /* of the image under a band, with its padding */
    int64_t *tap_offsets, *sum_offsets;
    partials parts; /* of the bands */
    scratch image, slopes, sums;
} shallow_gemm;

bool shallow_gemm_suits(const cpu_planning *p);
trga_status shallow_gemm_plan(shallow_gemm *g, cpu_planning *p);
void shallow_gemm_run(const shallow_gemm *g, const cpu_call *call);

#endif
