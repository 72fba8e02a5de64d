/* Cutting a matrix product into tasks. */
#include "backends/cpu/gemm/division.h"

#include <math.h>

/* Costs, in vector multiply-adds. */
enum {
    VECTOR_COST = 20, /* to fetch or store a vector that is not in this core's cache */
    TASK_COST = 2000,
    GRAIN_COST = 20000 /* to hand work to other threads and wait for them */
};

/* Beyond this many rows, packing B again costs next to nothing. Smaller tasks keep their part of A
 * and C in the cache, and let threads even out their loads. */
enum { AMPLE_ROWS = 2048 };

static double task_cost(const gemm_extent *e, const gemm_division *d, int lanes) {
    double rows = (double)round_up(ceil_div(e->rows, d->row_parts), TILE_ROWS);
    double vectors = (double)ceil_div(min_i64(d->block_columns, e->columns), lanes);
    double depth = (double)ceil_div(e->depth, d->depth_parts);
    double moved = depth * vectors + depth * rows / lanes + rows * vectors;
    return rows * vectors * depth + moved * VECTOR_COST + TASK_COST;
}

static int64_t task_count(const gemm_extent *e, const gemm_division *d) {
    return e->batch * d->depth_parts * d->row_parts * d->column_blocks;
}

static double total_cost(const gemm_extent *e, const gemm_division *d, int lanes, int threads) {
    double cost = (double)ceil_div(task_count(e, d), threads) * task_cost(e, d, lanes);
    if (d->depth_parts > 1) {
        double partials = (double)(e->batch * e->rows * e->columns) * (double)d->depth_parts;
        cost += GRAIN_COST + partials / lanes * VECTOR_COST / threads;
    }
    return cost;
}

/* Tries each width of block on a grid of threads, and keeps in `best` any that costs less. */
static void try_grid(gemm_division *best, double *least, gemm_division grid, const gemm_extent *e,
                     const isa *routines, int threads) {
    int64_t panel = routines->products->panel_columns;
    int64_t widest = min_i64(e->max_block_columns / panel, ceil_div(e->columns, panel));
    for (int64_t panels = widest; panels >= (e->can_split_columns ? 1 : widest); panels--) {
        grid.block_columns = panels * panel;
        grid.column_blocks = ceil_div(e->columns, grid.block_columns);
        double cost = total_cost(e, &grid, routines->lanes, threads);
        if (cost < *least) {
            *least = cost;
            *best = grid;
        }
    }
}

gemm_division gemm_divide(const gemm_extent *extent, const isa *routines, int threads) {
    gemm_division best = {.row_parts = 1, .depth_parts = 1};
    double least = INFINITY;
    for (int64_t depths = 1; depths <= (extent->can_split_depth ? threads : 1); depths++) {
        for (int64_t rows = 1; rows * depths <= threads; rows++) {
            if (threads % (rows * depths) == 0) {
                gemm_division grid = {.row_parts = rows, .depth_parts = depths};
                try_grid(&best, &least, grid, extent, routines, threads);
            }
        }
    }
    int64_t rows = extent->rows / best.row_parts;
    best.row_parts *= max_i64(
        extent->max_task_rows > 0 ? ceil_div(rows, extent->max_task_rows) : rows / AMPLE_ROWS, 1);
    best.task_count = task_count(extent, &best);
    best.grain = (int64_t)ceil(GRAIN_COST / task_cost(extent, &best, routines->lanes));
    return best;
}

gemm_task gemm_task_at(const gemm_division *d, int64_t columns, int64_t index) {
    int64_t first = index % d->column_blocks * d->block_columns;
    index /= d->column_blocks;
    return (gemm_task){.columns = {first, min_i64(d->block_columns, columns - first)},
                       .row_part = index % d->row_parts,
                       .depth_part = index / d->row_parts % d->depth_parts,
                       .batch = index / d->row_parts / d->depth_parts};
}

/* In proportion, not by range_part, so that a task's shares of the regions of a convolution fall
 * in the same images. */
static int64_t first_row(int64_t rows, int64_t parts, int64_t part) {
    int64_t tiles = ceil_div(rows, TILE_ROWS);
    return min_i64((tiles / parts * part + tiles % parts * part / parts) * TILE_ROWS, rows);
}

range gemm_task_rows(const gemm_division *d, const gemm_task *task, int64_t rows) {
    int64_t first = first_row(rows, d->row_parts, task->row_part);
    return (range){first, first_row(rows, d->row_parts, task->row_part + 1) - first};
}
