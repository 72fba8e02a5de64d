/* A task gathers the windows of a few hundred positions into a block of B, and passes its rows of A
 * over it. */
#include "backends/cpu/gemm/outer.h"

#include <string.h>

#include "base/dtype.h"

enum {
    BLOCK_DEPTH = 256,
    MAX_BLOCK_COLUMNS = 512,
    STAGED_FLOATS = BLOCK_DEPTH * CHUNK_ROWS,
    NARROW_PIXEL = 32 /* floats; up to this, a tile of A wastes little of the lines that it reads */
};

/* The positions along an axis at which some tap from `low` to `high` is inside the image. */
static range positions_inside(const outer_gemm *g, int axis, int64_t low, int64_t high) {
    int64_t stride = g->window.stride[axis];
    int64_t first = ceil_div(max_i64(-window_source(&g->window, axis, 0, high), 0), stride);
    int64_t room = max_i64(g->b_size[axis] - window_source(&g->window, axis, 0, low), 0);
    int64_t end = min_i64(ceil_div(room, stride), g->a_size[axis]);
    return (range){first, max_i64(end - first, 0)};
}

/* Whether the outermost taps fall on padding so often that each tap should have its own blocks. */
static bool mostly_border(const outer_gemm *g) {
    int64_t inside = positions_inside(g, 0, 0, 0).count * positions_inside(g, 1, 0, 0).count;
    return 8 * inside < 7 * g->a_size[0] * g->a_size[1];
}

void outer_gemm_plan(outer_gemm *g, cpu_planning *p) {
    g->columns = g->window.kernel[0] * g->window.kernel[1] * g->channels;
    bool half = dtype_is_half(output_type(p->node, 0)->dtype);
    gemm_extent extent = {.batch = g->batch,
                          .rows = g->rows,
                          .columns = g->columns,
                          .depth = g->images * g->a_size[0] * g->a_size[1],
                          .max_block_columns = min_i64(p->isa->products->block_floats / BLOCK_DEPTH,
                                                       MAX_BLOCK_COLUMNS),
                          .max_task_rows = half ? CARRIED_ROWS / 2 : 0,
                          .can_split_columns = true,
                          .can_split_depth = partials_suit(&g->epilogue, p->node)};
    if (g->channels % (4 * MAX_LANES) == 0 && mostly_border(g)) {
        extent.max_block_columns = min_i64(extent.max_block_columns, g->channels);
    }
    g->division = gemm_divide(&extent, p->isa, p->threads);

    /* A row has room for the zeros that packing writes past its end, and is an odd number of cache
     * lines, so that a column spreads over the cache's sets. */
    int64_t width = min_i64(g->division.block_columns, g->columns);
    g->packed_stride = ((ceil_div(width, MAX_LANES) + 1) | 1) * MAX_LANES;
    if (half && extent.depth > BLOCK_DEPTH) {
        g->carried_floats = gemm_most_rows(&g->division, g->rows) * g->division.block_columns;
    }
    g->parts = partials_plan(p, g->division.depth_parts);
    g->own = scratch_plan(p, BLOCK_DEPTH * g->packed_stride + STAGED_FLOATS + g->carried_floats);
}

typedef struct outer_job {
    const outer_gemm *gemm;
    const cpu_call *call;
} outer_job;

/* One task, at one block of its depth. */
typedef struct outer_task {
    const outer_gemm *gemm;
    const cpu_call *call;
    gemm_task place;
    range down, across; /* the positions at which its columns are not all padding */
    float *packed;
    float *staged;
    float *carried; /* or NULL */
    int64_t c_rows[CHUNK_ROWS], carried_rows[CHUNK_ROWS];
    int64_t depth;
    int64_t a_offsets[BLOCK_DEPTH];
    patch patches[BLOCK_DEPTH];
    int64_t run_count;
    patch_run runs[MAX_BLOCK_COLUMNS];
} outer_task;

static void find_positions(outer_task *t) {
    const outer_gemm *g = t->gemm;
    int64_t width = g->window.kernel[1];
    int64_t low = t->place.columns.first / g->channels;
    int64_t high = (t->place.columns.first + t->place.columns.count - 1) / g->channels;
    bool one_line = low / width == high / width;
    t->down = positions_inside(g, 0, low / width, high / width);
    t->across =
        positions_inside(g, 1, one_line ? low % width : 0, one_line ? high % width : width - 1);
}

static void list_patches(outer_task *t, int64_t first) {
    const outer_gemm *g = t->gemm;
    int64_t line = first / t->across.count;
    int64_t x = t->across.first + first % t->across.count;
    int64_t a_step = g->a_pixel_stride;
    int64_t b_step = g->window.stride[1] * g->b_pixel_stride;
    int64_t last_y = g->b_size[0] - 1 - (g->window.kernel[0] - 1) * g->window.dilation[0];
    int64_t last_x =
        (g->b_size[1] - 1 - (g->window.kernel[1] - 1) * g->window.dilation[1]) * g->b_pixel_stride;
    for (int64_t k = 0; k < t->depth; line++, x = t->across.first) {
        int64_t image = line / t->down.count;
        int64_t y = t->down.first + line % t->down.count;
        int64_t a = ((image * g->a_size[0] + y) * g->a_size[1] + x) * a_step;
        patch p = {.y = window_source(&g->window, 0, y, 0),
                   .x = window_source(&g->window, 1, x, 0) * g->b_pixel_stride};
        p.offset = (image * g->b_size[0] + p.y) * g->b_size[1] * g->b_pixel_stride + p.x;
        int64_t end = min_i64(t->depth, k + t->across.first + t->across.count - x);
        for (; k < end; k++, a += a_step, p.x += b_step, p.offset += b_step) {
            t->a_offsets[k] = a;
            p.inside = p.y >= 0 && p.y <= last_y && p.x >= 0 && p.x <= last_x;
            t->patches[k] = p;
        }
    }
}

static void list_runs(outer_task *t) {
    const outer_gemm *g = t->gemm;
    const window *w = &g->window;
    bool taps_adjoin = w->dilation[1] == 1 && g->channels == g->b_pixel_stride;
    int64_t end = t->place.columns.first + t->place.columns.count;
    t->run_count = 0;
    for (int64_t column = t->place.columns.first; column < end;) {
        int64_t tap = column / g->channels;
        int64_t taps = taps_adjoin ? w->kernel[1] - tap % w->kernel[1] : 1;
        patch_run run = {.y = tap / w->kernel[1] * w->dilation[0],
                         .x = tap % w->kernel[1] * w->dilation[1] * g->b_pixel_stride +
                              column % g->channels,
                         .length = min_i64((tap + taps) * g->channels, end) - column};
        run.offset = run.y * g->b_size[1] * g->b_pixel_stride + run.x;
        t->runs[t->run_count++] = run;
        column += run.length;
    }
}

/* The current pixels of A, from one of its rows. */
static row_list pixels_from(const outer_task *t, int64_t row, int64_t length) {
    return (row_list){.array = floats_at(input_floats(t->call, 0),
                                         t->place.batch * t->gemm->a_batch_stride + row),
                      .offsets = t->a_offsets,
                      .count = t->depth,
                      .length = length};
}

static void pack_block(const outer_task *t, range rows) {
    const outer_gemm *g = t->gemm;
    t->call->isa->products->pack_patches(&(patch_copy){
        .to = t->packed,
        .to_stride = g->packed_stride,
        .images = floats_at(input_floats(t->call, 1), t->place.batch * g->b_batch_stride),
        .height = g->b_size[0],
        .line_length = g->b_size[1] * g->b_pixel_stride,
        .patches = t->patches,
        .runs = t->runs,
        .patch_count = t->depth,
        .run_count = t->run_count,
        .next = pixels_from(t, rows.first, min_i64(rows.count, 4 * LINE_FLOATS))});
}

/* Where the micro-kernel finds pixels that are narrow enough to keep their layout. */
static const float *narrow_pixels(const outer_task *t, row_list a) {
    floats first = floats_at(a.array, a.offsets[0]);
    if (first.dtype == TRGA_F32) {
        return first.data;
    }
    t->call->isa->widen(t->staged, first, a.offsets[a.count - 1] - a.offsets[0] + a.length);
    return t->staged;
}

static void multiply_rows(outer_task *t, gemm_block block, range rows) {
    const outer_gemm *g = t->gemm;
    bool whole_images = t->down.count == g->a_size[0] && t->across.count == g->a_size[1];
    bool narrow = whole_images && g->a_pixel_stride <= NARROW_PIXEL;
    int64_t a_rows[CHUNK_ROWS];
    block.a = t->staged;
    block.a_rows = a_rows;
    block.a_step = narrow ? g->a_pixel_stride : TILE_ROWS;
    block.runs = &(depth_run){.length = t->depth};
    block.run_count = t->depth > 0;
    for (int64_t row = rows.first, end = row + rows.count; row < end; row += CHUNK_ROWS) {
        block.rows = min_i64(CHUNK_ROWS, end - row);
        for (int64_t i = 0; i < block.rows; i++) {
            a_rows[i] = narrow ? i : i / TILE_ROWS * TILE_ROWS * t->depth + i % TILE_ROWS;
            t->c_rows[i] = (row + i) * g->columns;
            t->carried_rows[i] = (row - rows.first + i) * g->division.block_columns;
        }
        pad_to_tile(a_rows, block.rows);
        pad_to_tile(t->c_rows, block.rows);
        pad_to_tile(t->carried_rows, block.rows);
        if (t->depth > 0 && narrow) {
            block.a = narrow_pixels(t, pixels_from(t, row, block.rows));
        } else if (t->depth > 0) {
            row_list a = pixels_from(t, row, block.rows);
            t->call->isa->products->pack_tiles(t->staged, &a);
            block.next =
                pixels_from(t, row + block.rows, min_i64(end - row - block.rows, CHUNK_ROWS));
            if (block.next.length == 0) {
                block.next.count = 0;
            }
        }
        t->call->isa->products->multiply(&block);
    }
}

static void run_task(outer_task *t) {
    const outer_gemm *g = t->gemm;
    const gemm_task *task = &t->place;
    find_positions(t);
    list_runs(t);
    range rows = gemm_task_rows(&g->division, task, g->rows);
    range depth = range_part(g->images * t->down.count * t->across.count, g->division.depth_parts,
                             task->depth_part);
    block_place place = {.offset = task->batch * g->rows * g->columns + task->columns.first,
                         .column = task->columns.first,
                         .rows = t->c_rows,
                         .sums = t->carried,
                         .sum_rows = t->carried_rows};
    gemm_block block = {.columns = task->columns.count,
                        .b = t->packed,
                        .b_row_stride = g->packed_stride,
                        .b_panel_stride = t->call->isa->products->panel_columns};
    partial_target target;
    partial_target_of(&target, g->parts, t->call, &g->epilogue, task->depth_part);
    int64_t block_depth = even_block(depth.count, BLOCK_DEPTH);
    /* The lanes past the last column are never stored, but stale ones could be slow subnormals. */
    for (int64_t k = 0; k < block_depth && block.columns % MAX_LANES != 0; k++) {
        memset(t->packed + k * g->packed_stride + block.columns, 0, MAX_LANES * sizeof(float));
    }
    for (int64_t done = 0; !place.last && rows.count > 0; done += block_depth) {
        t->depth = min_i64(block_depth, depth.count - done);
        place.first = done == 0;
        place.last = done + t->depth == depth.count;
        epilogue_bind(&block, target.epilogue, &target.call, place);
        if (t->down.count > 0 && t->across.count > 0 && t->depth > 0) {
            list_patches(t, depth.first + done);
            pack_block(t, rows);
        }
        multiply_rows(t, block, rows);
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    const outer_job *job = context;
    const outer_gemm *g = job->gemm;
    outer_task t;
    t.gemm = g;
    t.call = job->call;
    t.staged = scratch_of(t.call, g->own, worker);
    t.packed = t.staged + STAGED_FLOATS;
    t.carried = g->carried_floats > 0 ? t.packed + BLOCK_DEPTH * g->packed_stride : NULL;
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        t.place = gemm_task_at(&g->division, g->columns, i);
        run_task(&t);
    }
}

void outer_gemm_run(const outer_gemm *g, const cpu_call *call) {
    outer_job job = {g, call};
    workers_run(call->workers, g->division.task_count, g->division.grain, run_tasks, &job);
    partials_add(g->parts, call);
}
