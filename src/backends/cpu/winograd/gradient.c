/* A task has some output channels by some input channels. It spreads their tiles of dy and windows
 * of x a block at a time, and sums their products at every point. Spreading again for each task
 * costs less than reading what others have spread, which is over twice the size. */
#include "backends/cpu/winograd/gradient.h"

enum { BLOCK_ROWS = 64, BLOCK_TILES = 64 };

void winograd_gradient_plan(winograd_gradient *w, cpu_planning *p) {
    int64_t rows = w->shape.results.channels;
    int64_t columns = w->shape.windows.channels;
    int64_t width = min_i64(columns, POINT_COLUMNS);
    w->block_rows = min_i64(rows, BLOCK_ROWS);
    w->row_blocks = ceil_div(rows, w->block_rows);
    w->panels = ceil_div(columns, POINT_COLUMNS);
    w->block_tiles = min_i64(w->shape.tiles.count, BLOCK_TILES);

    int64_t parts = p->threads / (w->row_blocks * w->panels);
    parts = min_i64(parts, w->shape.tiles.count / w->block_tiles);
    w->parts = partials_plan(p, partials_suit(&w->epilogue, p->node) ? max_i64(parts, 1) : 1);

    w->slopes = point_matrices_of(&w->shape.tiles, w->block_tiles, w->block_rows);
    w->windows = point_matrices_of(&w->shape.tiles, w->block_tiles, width);
    w->sums = point_matrices_of(&w->shape.tiles, w->block_rows, width);
    w->own_slopes = scratch_plan(p, point_floats(w->slopes));
    w->own_windows = scratch_plan(p, point_floats(w->windows));
    w->own_sums = scratch_plan(p, point_floats(w->sums));
}

typedef struct gradient_job {
    const winograd_gradient *plan;
    const cpu_call *call;
    tile_grids slopes, windows;
} gradient_job;

static void store_kernels(const gradient_job *job, point_matrices sums, range rows, range columns,
                          int64_t part) {
    const winograd_gradient *w = job->plan;
    int side = w->shape.tiles.kernel;
    grid_place place = {.side = side,
                        .down = {0, side},
                        .across = {0, side},
                        .line_stride = side * w->shape.windows.channels,
                        .cell_stride = w->shape.windows.channels,
                        .columns = columns};
    partial_target target;
    partial_target_of(&target, w->parts, job->call, &w->epilogue, part);
    for (int64_t row = 0; row < rows.count; row++) {
        place.offset = (rows.first + row) * side * place.line_stride;
        store_grid(sums, row, &place, target.epilogue, &target.call);
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    const gradient_job *job = context;
    const winograd_gradient *w = job->plan;
    const cpu_call *call = job->call;
    point_product product = {.a = points_at(w->slopes, scratch_of(call, w->own_slopes, worker)),
                             .b = points_at(w->windows, scratch_of(call, w->own_windows, worker)),
                             .c = points_at(w->sums, scratch_of(call, w->own_sums, worker)),
                             .tiling = &w->shape.tiles,
                             .sums_tiles = true};
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++) {
        range columns = range_block(w->shape.windows.channels, POINT_COLUMNS, task % w->panels);
        range rows =
            range_block(w->shape.results.channels, w->block_rows, task / w->panels % w->row_blocks);
        int64_t part = task / w->panels / w->row_blocks;
        range all = range_part(w->shape.tiles.count, w->parts.count, part);
        int64_t step = even_block(all.count, w->block_tiles);
        product.others = rows.count;
        product.columns = columns.count;
        for (int64_t done = 0; done < all.count; done += step) {
            range tiles = {all.first + done, min_i64(step, all.count - done)};
            spread_tiles(product.a, &job->slopes, tiles, rows, call->isa);
            spread_tiles(product.b, &job->windows, tiles, columns, call->isa);
            product.tiles = tiles;
            product.adds = done > 0;
            multiply_points(&product, call->isa);
        }
        store_kernels(job, product.c, rows, columns, part);
    }
}

void winograd_gradient_run(const winograd_gradient *w, const cpu_call *call) {
    const winograd_shape *s = &w->shape;
    gradient_job job = {
        .plan = w,
        .call = call,
        .slopes = {&s->tiles, &s->results, input_floats(call, 0), TILE_SIDE},
        .windows = {&s->tiles, &s->windows, input_floats(call, 1), s->tiles.line_points}};
    workers_run(call->workers, w->parts.count * w->row_blocks * w->panels, 1, run_tasks, &job);
    partials_add(w->parts, call);
}
