/* The fused steps of a matrix product, which the micro-kernel applies to its registers. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_EPILOGUE_H
#define TRIGA_BACKENDS_CPU_GEMM_EPILOGUE_H

#include "backends/cpu/kernel.h"

typedef struct planned_step {
    finish_kind kind;
    bool per_row; /* the operand is laid out as C is; else it is one row for all */
} planned_step;

/* The additions that come first are done with the first block of the depth, before the output is
 * overwritten, and so may read it. The other steps are done with the last block. */
typedef struct epilogue {
    planned_step steps[MAX_FUSED_STEPS];
    int count;
    int early_count;
} epilogue;

/* False if the node has a step that cannot be one of these. The product's columns are the output's
 * axis `column_axis`, or -1 if they are no single axis. */
bool epilogue_plan(epilogue *e, const node *n, int column_axis);

typedef struct block_place {
    int64_t offset;      /* of the block's corner in the output */
    int64_t column;      /* of the same, along the column axis */
    bool first, last;    /* along the depth */
    const int64_t *rows; /* in the output, from the corner */

    /* Where the sums lie between blocks of the depth, or NULL if that is in the output. */
    float *sums;
    const int64_t *sum_rows;
} block_place;

/* Sets where a block goes, and its steps. */
void epilogue_bind(gemm_block *block, const epilogue *e, const cpu_call *call, block_place place);

/* For a product that bypasses the micro-kernel: applies the steps to the finished `sums` of some
 * columns, in whole vectors, and stores them in the row of the output that starts at `row_offset`.
 */
void epilogue_store_row(const epilogue *e, const cpu_call *call, const float *sums,
                        int64_t row_offset, range columns);

#endif
