/* How a matrix product is cut into tasks. Tasks share nothing: each packs its own blocks of B. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_DIVISION_H
#define TRIGA_BACKENDS_CPU_GEMM_DIVISION_H

#include "backends/cpu/kernel.h"

/* A half C cannot hold sums between blocks of the depth, so a task keeps them in its scratch. These
 * are the most rows that it then has, and for which it packs B. */
enum { CARRIED_ROWS = 1024 };

typedef struct gemm_extent {
    int64_t batch, rows, columns, depth;
    int64_t max_block_columns;
    int64_t max_task_rows;  /* give or take a tile, or 0 for any number */
    bool can_split_columns; /* else they must fit in a block */
    bool can_split_depth;
} gemm_extent;

typedef struct gemm_division {
    int64_t block_columns; /* whole panels */
    int64_t column_blocks, row_parts, depth_parts;
    int64_t task_count, grain;
} gemm_division;

/* The division that a simple model of the costs expects to finish first. */
gemm_division gemm_divide(const gemm_extent *extent, const isa *routines, int threads);

typedef struct gemm_task {
    int64_t batch, depth_part, row_part;
    range columns;
} gemm_task;

gemm_task gemm_task_at(const gemm_division *d, int64_t columns, int64_t index);

/* A task's share of `rows`, in whole tiles. */
range gemm_task_rows(const gemm_division *d, const gemm_task *task, int64_t rows);

/* The largest such share. */
static inline int64_t gemm_most_rows(const gemm_division *d, int64_t rows) {
    return min_i64(ceil_div(ceil_div(rows, TILE_ROWS), d->row_parts) * TILE_ROWS, rows);
}

/* The size of the equal blocks, none above `limit`, that `total` is cut into. */
static inline int64_t even_block(int64_t total, int64_t limit) {
    return total > 0 ? ceil_div(total, ceil_div(total, limit)) : 1;
}

/* Repeats the last of `count` offsets, to fill its tile. */
static inline void pad_to_tile(int64_t *offsets, int64_t count) {
    for (; count % TILE_ROWS != 0; count++) {
        offsets[count] = offsets[count - 1];
    }
}

#endif
