/* A task multiplies the windows of a block of tiles by the kernels of a panel of columns, at every
 * point, and turns the sums into pixels while they are in the cache. */
#include "backends/cpu/winograd/convolve.h"

#include "ops/conv.h"

enum {
    PACKED_CHANNELS = 16,
    BLOCK_CHANNELS = 64, /* of a task's own kernels */

    /* The tiles of a task. Its own windows are to stay in the second-level cache, and its own
     * kernels to serve enough rows to be worth spreading. */
    TILES_PER_WINDOWS = 4 * TILE_ROWS,
    TILES_PER_KERNELS = 11 * TILE_ROWS
};

void winograd_convolution_plan(winograd_convolution *w, cpu_planning *p) {
    int64_t tiles = w->shape.tiles.count;
    int64_t channels = w->shape.windows.channels;
    int64_t columns = w->shape.results.channels;
    int64_t width = min_i64(columns, POINT_COLUMNS);
    w->shares_kernels = 2 * tiles > columns;
    w->panels = ceil_div(columns, POINT_COLUMNS);
    w->block_channels = w->shares_kernels ? channels : min_i64(channels, BLOCK_CHANNELS);

    int64_t most = w->shares_kernels ? TILES_PER_WINDOWS : TILES_PER_KERNELS;
    int64_t fewest_blocks = ceil_div(p->threads, w->shares_kernels ? 1 : w->panels);
    int64_t blocks = round_up(ceil_div(tiles, most), fewest_blocks);
    w->block_tiles = round_up(ceil_div(tiles, blocks), TILE_ROWS);
    w->tile_blocks = ceil_div(tiles, w->block_tiles);

    w->windows =
        point_matrices_of(&w->shape.tiles, w->shares_kernels ? w->block_tiles : tiles, channels);
    w->kernels = point_matrices_of(&w->shape.tiles, w->block_channels, width);
    w->sums = point_matrices_of(&w->shape.tiles, w->block_tiles, width);
    p->workspace_floats =
        w->shares_kernels ? w->panels * point_floats(w->kernels) : point_floats(w->windows);
    w->own = scratch_plan(p, point_floats(w->shares_kernels ? w->windows : w->kernels));
    w->own_sums = scratch_plan(p, point_floats(w->sums));
    int taps = w->shape.tiles.kernel * w->shape.tiles.kernel;
    w->packed = scratch_plan(p, taps * (PACKED_CHANNELS * w->kernels.row_stride + LINE_FLOATS));
}

typedef struct convolution_job {
    const winograd_convolution *plan;
    const cpu_call *call;
    tile_grids windows;
} convolution_job;

static range panel_columns(const winograd_convolution *w, int64_t panel) {
    return range_block(w->shape.results.channels, POINT_COLUMNS, panel);
}

/* From a weight that is packed in panels already. */
static void copy_packed_tap(matrix_copy copy, const cpu_call *call, int64_t depth, int64_t column) {
    const packed_sizes *s = &((const packed_attributes *)call->node->attributes)->sizes;
    copy.from_stride = s->order.panel;
    for (int64_t end = column + copy.columns; column < end; column += s->order.panel) {
        copy.from = (const float *)call->inputs[1] + packed_offset(s, 0, column, depth);
        copy.columns = min_i64(s->order.panel, end - column);
        call->isa->products->pack(as_stored(TRGA_F32), &copy);
        copy.to += s->order.panel;
    }
}

/* For up to PACKED_CHANNELS channels, each of which becomes a row. */
static void spread_kernels(point_matrices to, const convolution_job *job, range channels,
                           range columns, int worker) {
    const cpu_call *call = job->call;
    const product_routines *routines = call->isa->products;
    floats weight = input_floats(call, 1);
    reading how = {weight.dtype, input_type(call->node, 0)->dtype};
    bool backward = call->node->op == &op_conv2d_backward_input;
    int64_t tap_stride =
        backward ? job->plan->shape.results.channels : job->plan->shape.windows.channels;
    spread_job spread = {.line_points = to.line_points,
                         .side = job->plan->shape.tiles.kernel,
                         .dtype = TRGA_F32,
                         .points = to.data,
                         .point_stride = to.point_stride,
                         .count = channels.count * to.row_stride};
    int taps = spread.side * spread.side;
    matrix_copy copy = {.to = scratch_of(call, job->plan->packed, worker),
                        .to_stride = to.row_stride,
                        .from_stride = taps * tap_stride,
                        .rows = channels.count,
                        .columns = columns.count};
    int64_t corner = backward ? channels.first * copy.from_stride + columns.first
                              : columns.first * copy.from_stride + channels.first;
    for (int tap = 0; tap < taps; tap++, copy.to += spread.count + LINE_FLOATS) {
        if (round_up(columns.count, call->isa->lanes) < to.row_stride) {
            fill_floats(f32_floats(copy.to), spread.count, 0); /* stale ones could be subnormal */
        }
        if (call->node->op == &op_packed_product) {
            copy_packed_tap(copy, call, tap * tap_stride + channels.first, columns.first);
        } else {
            copy.from = floats_at(weight, corner + tap * tap_stride).data;
            (backward ? routines->pack : routines->pack_transposed)(how, &copy);
        }
        spread.cells[backward ? taps - 1 - tap : tap] = copy.to;
    }
    routines->spread_grid(&spread);
}

static point_matrices rows_from(point_matrices m, int64_t row) {
    return points_at(m, m.data + row * m.row_stride);
}

static point_matrices shared_kernels(const convolution_job *job, int64_t panel) {
    point_matrices kernels = job->plan->kernels;
    return points_at(kernels, (float *)job->call->workspace + panel * point_floats(kernels));
}

static void share_kernels(const void *context, range pieces, int worker) {
    const convolution_job *job = context;
    const winograd_convolution *w = job->plan;
    int64_t per_panel = ceil_div(w->shape.windows.channels, PACKED_CHANNELS);
    for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
        range channels = range_block(w->shape.windows.channels, PACKED_CHANNELS, i % per_panel);
        spread_kernels(rows_from(shared_kernels(job, i / per_panel), channels.first), job, channels,
                       panel_columns(w, i / per_panel), worker);
    }
}

static void share_windows(const void *context, range tiles, int worker) {
    (void)worker;
    const convolution_job *job = context;
    spread_tiles(rows_from(points_at(job->plan->windows, job->call->workspace), tiles.first),
                 &job->windows, tiles, (range){0, job->plan->shape.windows.channels},
                 job->call->isa);
}

static range cells_inside(int64_t first, int64_t length) {
    int64_t before = max_i64(-first, 0);
    return (range){before, min_i64(TILE_SIDE, length - first) - before};
}

static void store_tiles(const convolution_job *job, point_matrices sums, range tiles,
                        range columns) {
    const tiling *t = &job->plan->shape.tiles;
    const tiled_images *images = &job->plan->shape.results;
    grid_place place = {.side = TILE_SIDE,
                        .line_stride = images->width * images->channels,
                        .cell_stride = images->channels,
                        .columns = columns};
    for (int64_t row = 0; row < tiles.count; row++) {
        int64_t line = (tiles.first + row) / t->across;
        int64_t y = images->top + line % t->down * TILE_SIDE;
        int64_t x = images->left + (tiles.first + row) % t->across * TILE_SIDE;
        place.down = cells_inside(y, images->height);
        place.across = cells_inside(x, images->width);
        place.offset = (line / t->down * images->height + max_i64(y, 0)) * place.line_stride +
                       max_i64(x, 0) * place.cell_stride;
        store_grid(sums, row, &place, &job->plan->epilogue, job->call);
    }
}

static void run_with_own_windows(const void *context, range blocks, int worker) {
    const convolution_job *job = context;
    const winograd_convolution *w = job->plan;
    point_product product = {.a = points_at(w->windows, scratch_of(job->call, w->own, worker)),
                             .c = points_at(w->sums, scratch_of(job->call, w->own_sums, worker)),
                             .tiling = &w->shape.tiles,
                             .others = w->shape.windows.channels};
    for (int64_t block = blocks.first; block < blocks.first + blocks.count; block++) {
        range tiles = range_block(w->shape.tiles.count, w->block_tiles, block);
        product.tiles = tiles;
        spread_tiles(product.a, &job->windows, tiles, (range){0, product.others}, job->call->isa);
        for (int64_t panel = 0; panel < w->panels; panel++) {
            range columns = panel_columns(w, panel);
            product.b = shared_kernels(job, panel);
            product.columns = columns.count;
            multiply_points(&product, job->call->isa);
            store_tiles(job, product.c, tiles, columns);
        }
    }
}

static void run_with_own_kernels(const void *context, range tasks, int worker) {
    const convolution_job *job = context;
    const winograd_convolution *w = job->plan;
    point_product product = {.b = points_at(w->kernels, scratch_of(job->call, w->own, worker)),
                             .c = points_at(w->sums, scratch_of(job->call, w->own_sums, worker)),
                             .tiling = &w->shape.tiles};
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++) {
        range tiles = range_block(w->shape.tiles.count, w->block_tiles, task % w->tile_blocks);
        range columns = panel_columns(w, task / w->tile_blocks);
        product.tiles = tiles;
        product.columns = columns.count;
        for (int64_t first = 0; first < w->shape.windows.channels; first += w->block_channels) {
            product.others = min_i64(w->block_channels, w->shape.windows.channels - first);
            for (int64_t row = 0; row < product.others; row += PACKED_CHANNELS) {
                range channels = {first + row, min_i64(PACKED_CHANNELS, product.others - row)};
                spread_kernels(rows_from(product.b, row), job, channels, columns, worker);
            }
            product.a = rows_from(points_at(w->windows, (float *)job->call->workspace + first),
                                  tiles.first);
            product.adds = first > 0;
            multiply_points(&product, job->call->isa);
        }
        store_tiles(job, product.c, tiles, columns);
    }
}

void winograd_convolution_run(const winograd_convolution *w, const cpu_call *call) {
    const winograd_shape *s = &w->shape;
    convolution_job job = {
        w, call, {&s->tiles, &s->windows, input_floats(call, 0), s->tiles.line_points}};
    if (w->shares_kernels) {
        workers_run(call->workers, w->panels * ceil_div(s->windows.channels, PACKED_CHANNELS), 1,
                    share_kernels, &job);
        workers_run(call->workers, w->tile_blocks, 1, run_with_own_windows, &job);
    } else {
        workers_run(call->workers, s->tiles.count, grain_of(MOST_POINTS * s->windows.channels),
                    share_windows, &job);
        workers_run(call->workers, w->panels * w->tile_blocks, 1, run_with_own_kernels, &job);
    }
}
