/* The micro-kernel reads A as F32, so the rows of a half A are widened into a thread's scratch, a
 * few tiles at a time, and serve all the columns of a block from there. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_STAGING_H
#define TRIGA_BACKENDS_CPU_GEMM_STAGING_H

#include "backends/cpu/gemm/division.h"

typedef struct staging {
    float *planes;   /* of staging_floats */
    depth_run *runs; /* room for as many as a block has */
    int64_t rows[CHUNK_ROWS];
} staging;

/* For blocks of up to this depth: how many rows to stage at once, and the room that they need. */
int64_t staging_rows(int64_t depth);
int64_t staging_floats(int64_t depth, int64_t run_count);

/* Widens what the block reads of the node's input 0, and points it at the copy. Its runs all have
 * one length, and unless its `a_step` is 1 its rows are next to each other. */
void stage_block(gemm_block *block, staging *s, const cpu_call *call);

#endif
