/* A task packs a block of B, every tap of some channels by some columns, and passes its rows of
 * every region over it. */
#include "backends/cpu/gemm/inner.h"

#include <string.h>

#include "backends/cpu/gemm/staging.h"
#include "base/dtype.h"

enum {
    USUAL_DEPTH = 512, /* of a block as wide as the cache allows */
    MAX_DEPTH = 1280,  /* of a narrower one; it bounds the length of a sum, and so its rounding */
    PACK_ROWS = 8      /* of an untransposed B, packed into all the panels before the next */
};

enum { FEW_ROWS = 512, PIECE_FLOATS = 8 * LINE_FLOATS, MOST_PIECES = 256 };

static int64_t tap_count(const inner_gemm *g) {
    return g->axes[0].taps.count * g->axes[1].taps.count;
}

/* The sum over an axis's positions of 1, or of their number of taps. */
static int64_t axis_total(const inner_axis *axis, bool of_taps) {
    int64_t total = 0;
    for (int i = 0; i < axis->span_count; i++) {
        total += axis->spans[i].count * (of_taps ? axis->spans[i].tap_count : 1);
    }
    return total;
}

int64_t inner_gemm_block_columns(const isa *routines) {
    return routines->products->block_floats / USUAL_DEPTH;
}

static void divide(inner_gemm *g, const cpu_planning *p, int64_t max_task_rows) {
    int64_t positions = axis_total(&g->axes[0], false) * axis_total(&g->axes[1], false);
    int64_t uses = axis_total(&g->axes[0], true) * axis_total(&g->axes[1], true);
    gemm_extent extent = {.batch = g->batch,
                          .rows = g->images * positions,
                          .columns = g->columns,
                          .depth = g->channels * ceil_div(uses, max_i64(positions, 1)),
                          .max_block_columns = inner_gemm_block_columns(p->isa),
                          .max_task_rows = max_task_rows,
                          .can_split_columns = !g->overlaps};
    g->division = gemm_divide(&extent, p->isa, p->threads);

    int64_t depth = min_i64(p->isa->products->block_floats / g->division.block_columns, MAX_DEPTH);
    int64_t lines = ceil_div(depth, max_i64(tap_count(g), 1) * LINE_FLOATS);
    int64_t channels = LINE_FLOATS * even_block(ceil_div(g->channels, LINE_FLOATS), lines);
    g->block_channels = min_i64(channels, max_i64(g->channels, 1));
}

/* Of the busiest task. Rows that overlap are carried as whole lines of C. */
static int64_t carried_floats(const inner_gemm *g) {
    int64_t total = 0;
    for (int i = 0; i < g->axes[0].span_count; i++) {
        int64_t lines = g->images * g->axes[0].spans[i].count;
        if (g->overlaps) {
            total += gemm_most_rows(&g->division, lines) * g->c_line_length;
        }
        for (int j = 0; !g->overlaps && j < g->axes[1].span_count; j++) {
            total += gemm_most_rows(&g->division, lines * g->axes[1].spans[j].count) *
                     g->division.block_columns;
        }
    }
    return whole_lines(total);
}

static int64_t run_floats(const inner_gemm *g) {
    return whole_lines(tap_count(g) * (int64_t)(sizeof(depth_run) / sizeof(float)));
}

void inner_gemm_plan(inner_gemm *g, cpu_planning *p) {
    g->packed = p->node->op == &op_packed_product ? p->node->attributes : NULL;
    divide(g, p, 0);
    if (dtype_is_half(output_type(p->node, 0)->dtype) &&
        (g->overlaps || g->block_channels < g->channels)) {
        int64_t room = CARRIED_ROWS * inner_gemm_block_columns(p->isa);
        divide(g, p, room / g->division.block_columns);
        g->carried_floats = carried_floats(g);
    }
    int64_t depth = tap_count(g) * g->block_channels;
    g->chunk_rows = CHUNK_ROWS;
    if (dtype_is_half(input_type(p->node, 0)->dtype)) {
        g->chunk_rows = staging_rows(depth);
        g->staged_floats = staging_floats(depth, tap_count(g));
    }
    g->packed_floats = g->packed != NULL ? 0 : whole_lines(depth * g->division.block_columns);
    g->scratch_floats = g->packed_floats + g->staged_floats + g->carried_floats + 2 * run_floats(g);
    p->workspace_floats = p->threads * g->scratch_floats;
}

/* One task, at one block of its channels. */
typedef struct inner_task {
    const inner_gemm *gemm;
    const cpu_call *call;
    gemm_task place;
    range channels;
    float *packed;
    float *carried; /* or NULL */
    depth_run *runs;
    staging staged;
    gemm_block block;

    /* Of a packed B: the next block, and how many of the task's rows have yet to ask for it. */
    range next_columns, next_channels;
    int64_t pieces_asked, rows_left;

    /* Of the rows that the block now has. */
    int64_t c_rows[CHUNK_ROWS];
    int64_t carried_rows[CHUNK_ROWS];
} inner_task;

static void pack_tap(const inner_task *t, float *to, floats b) {
    const inner_gemm *g = t->gemm;
    const isa *routines = t->call->isa;
    reading how = {b.dtype, input_type(t->call->node, 0)->dtype};
    bool transposed = g->b_column_stride != 1;
    int64_t stretch = transposed ? t->channels.count : PACK_ROWS;
    for (int64_t row = 0; row < t->channels.count; row += stretch) {
        matrix_copy copy = {.to_stride = t->block.b_row_stride,
                            .from_stride = transposed ? g->b_column_stride : g->b_channel_stride,
                            .rows = min_i64(stretch, t->channels.count - row)};
        for (int64_t panel = 0; panel * routines->products->panel_columns < t->block.columns;
             panel++) {
            int64_t column = panel * routines->products->panel_columns;
            copy.to = to + panel * t->block.b_panel_stride + row * copy.to_stride;
            copy.from = floats_at(b, row * g->b_channel_stride + column * g->b_column_stride).data;
            copy.columns = min_i64(routines->products->panel_columns, t->block.columns - column);
            (transposed ? routines->products->pack_transposed : routines->products->pack)(how,
                                                                                          &copy);
        }
    }
}

static void pack_block(const inner_task *t) {
    const inner_gemm *g = t->gemm;
    const inner_axis *down = &g->axes[0];
    const inner_axis *across = &g->axes[1];
    int64_t corner = t->place.batch * g->b_batch_stride + t->channels.first * g->b_channel_stride +
                     t->place.columns.first * g->b_column_stride;
    for (int64_t tap = 0; tap < tap_count(g) && t->channels.count > 0; tap++) {
        int64_t offset = (down->taps.first + tap / across->taps.count) * down->b_tap_stride +
                         (across->taps.first + tap % across->taps.count) * across->b_tap_stride;
        pack_tap(t, t->packed + tap * t->channels.count * t->block.b_row_stride,
                 floats_at(input_floats(t->call, 1), corner + offset));
    }
}

/* Of a tap's first channel in the block. Taps are counted from the first that the axes use. */
static int64_t b_row_of(const inner_task *t, int64_t y, int64_t x) {
    const inner_gemm *g = t->gemm;
    if (g->packed == NULL) {
        return (y * g->axes[1].taps.count + x) * t->channels.count;
    }
    int64_t tap =
        (y + g->axes[0].taps.first) * g->packed->window.kernel[1] + x + g->axes[1].taps.first;
    return tap * g->channels + t->channels.first;
}

static void find_packed_block(inner_task *t) {
    const packed_sizes *s = &t->gemm->packed->sizes;
    t->block.b = (const float *)t->call->inputs[1] +
                 packed_offset(s, t->place.batch, t->place.columns.first, 0);
    t->block.b_row_stride = s->order.panel;
    t->block.b_panel_stride = packed_depth(s) * s->order.panel;

    const inner_gemm *g = t->gemm;
    bool last = t->channels.first + t->channels.count == g->channels;
    int64_t columns = t->place.columns.first / g->division.block_columns + last;
    t->next_columns = range_block(g->columns, g->division.block_columns, columns);
    t->next_channels = range_block(g->channels, g->block_channels,
                                   last ? 0 : t->channels.first / g->block_channels + 1);
    t->pieces_asked = 0;
    t->rows_left = gemm_most_rows(&g->division, g->images * axis_total(&g->axes[0], false) *
                                                    axis_total(&g->axes[1], false));
}

/* With few rows to a block, a weight comes from memory and its first tiles would wait for it. So
 * each chunk asks for its share of the next block. */
static void ask_for_weights(inner_task *t, int64_t *offsets) {
    const inner_gemm *g = t->gemm;
    const packed_sizes *s = &g->packed->sizes;
    int64_t taps = packed_depth(s) / g->channels;
    int64_t per_tap = t->next_channels.count * s->order.panel / PIECE_FLOATS;
    int64_t pieces = ceil_div(max_i64(t->next_columns.count, 0), s->order.panel) * taps * per_tap;
    int64_t share =
        (pieces - t->pieces_asked) * t->block.rows / max_i64(t->rows_left, t->block.rows);
    int64_t count = t->rows_left <= FEW_ROWS ? min_i64(share, MOST_PIECES) : 0;
    for (int64_t i = 0; i < count; t->pieces_asked += i, count -= i, i = 0) {
        int64_t tap = t->pieces_asked / per_tap;
        int64_t at = (tap * g->channels + t->next_channels.first) * s->order.panel;
        for (int64_t piece = t->pieces_asked % per_tap; piece < per_tap && i < count;
             piece++, i++) {
            offsets[t->block.next.count++] = at + piece * PIECE_FLOATS;
        }
    }
    t->rows_left -= t->block.rows;
    if (t->block.next.count > 0) {
        t->block.next.array = floats_at(input_floats(t->call, 1),
                                        packed_offset(s, t->place.batch, t->next_columns.first, 0));
        t->block.next.offsets = offsets;
        t->block.next.length = PIECE_FLOATS - LINE_FLOATS + 1; /* they are whole lines */
    }
}

/* One run per tap of the region, joined where both A and B go straight on. Lines are joined
 * only if they are whole runs, so that all have one length. Returns their number. */
static int64_t list_runs(const inner_task *t, const span *down, const span *across) {
    const inner_gemm *g = t->gemm;
    int64_t corner = t->place.batch * g->a_batch_stride + t->channels.first * g->a_channel_stride;
    int64_t count = 0;
    for (int64_t i = 0; i < down->tap_count && t->channels.count > 0; i++) {
        for (int64_t j = 0; j < across->tap_count; j++) {
            int64_t y = down->tap_first + i * down->tap_step - g->axes[0].taps.first;
            int64_t x = across->tap_first + j * across->tap_step - g->axes[1].taps.first;
            depth_run run = {.a_offset = corner + i * down->a_tap_step + j * across->a_tap_step,
                             .b_row = b_row_of(t, y, x),
                             .length = t->channels.count};
            depth_run *last = &t->runs[max_i64(count - 1, 0)];
            if ((j > 0 || count == 1) && last->b_row + last->length == run.b_row &&
                last->a_offset + last->length * g->a_channel_stride == run.a_offset) {
                last->length += run.length;
            } else {
                t->runs[count++] = run;
            }
        }
    }
    return count;
}

/* The next of a region's rows. */
typedef struct row_cursor {
    span down, across;
    int64_t image, y, x;
} row_cursor;

static row_cursor cursor_at(span down, span across, int64_t row) {
    return (row_cursor){down, across, row / across.count / down.count,
                        row / across.count % down.count, row % across.count};
}

static void list_rows(int64_t *a_rows, int64_t *c_rows, const inner_gemm *g, row_cursor *cursor,
                      int64_t count) {
    row_cursor r = *cursor;
    for (int64_t i = 0; i < count;) {
        int64_t a =
            r.image * g->a_image_stride + r.down.a_first + r.y * r.down.a_step + r.across.a_first;
        int64_t c =
            r.image * g->c_image_stride + r.down.c_first + r.y * r.down.c_step + r.across.c_first;
        for (; i < count && r.x < r.across.count; i++, r.x++) {
            a_rows[i] = a + r.x * r.across.a_step;
            c_rows[i] = c + r.x * r.across.c_step;
        }
        if (r.x == r.across.count) {
            r.x = 0;
            r.y = r.y + 1 < r.down.count ? r.y + 1 : 0;
            r.image += r.y == 0;
        }
    }
    pad_to_tile(a_rows, count);
    pad_to_tile(c_rows, count);
    *cursor = r;
}

/* Of each row that comes next, the run that lies furthest on is what the cache has not seen. */
static void ask_for_next(gemm_block *block, const cpu_call *call, const int64_t *rows,
                         int64_t count) {
    const depth_run *last = &block->runs[block->run_count - 1];
    const depth_run *furthest = last->a_offset > block->runs->a_offset ? last : block->runs;
    bool crowded = count > 1 && rows[1] - rows[0] < LINE_FLOATS;
    block->next = (row_list){.array = floats_at(input_floats(call, 0), furthest->a_offset),
                             .offsets = rows,
                             .count = block->a_step == 1 && !crowded ? count : 0,
                             .length = furthest->length};
}

static range region_rows(const inner_task *t, span down, span across) {
    return gemm_task_rows(&t->gemm->division, &t->place,
                          t->gemm->images * down.count * across.count);
}

static int64_t carried_stride(const inner_gemm *g) {
    return g->overlaps ? g->c_line_length : g->division.block_columns;
}

/* `carried` is where the region's first row has its sums, if the task carries any. */
static void multiply_region(inner_task *t, span down, span across, int64_t carried) {
    const inner_gemm *g = t->gemm;
    range rows = region_rows(t, down, across);
    if (rows.count == 0) {
        return;
    }
    gemm_block *block = &t->block;
    block->run_count = list_runs(t, &down, &across);
    row_cursor cursor = cursor_at(down, across, rows.first);
    int64_t a_rows[2][CHUNK_ROWS]; /* of this chunk and the next, by turns */
    int64_t next_c_rows[CHUNK_ROWS];
    int64_t next_weights[MOST_PIECES];
    int64_t count = min_i64(rows.count, g->chunk_rows);
    list_rows(a_rows[0], next_c_rows, g, &cursor, count);
    for (int64_t done = 0, turn = 0; count > 0; done += block->rows, turn = 1 - turn) {
        block->rows = count;
        block->a = t->call->inputs[0];
        block->a_rows = a_rows[turn];
        block->a_step = g->a_channel_stride;
        block->runs = t->runs;
        block->next.count = 0;
        memcpy(t->c_rows, next_c_rows, sizeof t->c_rows);
        for (int64_t i = 0; t->carried != NULL && i < round_up(count, TILE_ROWS); i++) {
            t->carried_rows[i] = carried + (done + min_i64(i, count - 1)) * carried_stride(g);
        }
        count = min_i64(rows.count - done - count, g->chunk_rows);
        list_rows(a_rows[1 - turn], next_c_rows, g, &cursor, count);
        if (g->packed != NULL) {
            ask_for_weights(t, next_weights);
        } else if (g->staged_floats > 0 && block->run_count > 0) {
            ask_for_next(block, t->call, a_rows[1 - turn], count);
            stage_block(block, &t->staged, t->call);
        }
        t->call->isa->products->multiply(block);
    }
}

static void multiply_regions(inner_task *t) {
    const inner_gemm *g = t->gemm;
    int64_t carried = 0;
    for (int i = 0; i < g->axes[0].span_count; i++) {
        for (int j = 0; j < g->axes[1].span_count; j++) {
            span down = g->axes[0].spans[i];
            span across = g->axes[1].spans[j];
            multiply_region(t, down, across, carried + (g->overlaps ? across.c_first : 0));
            if (t->carried != NULL && (!g->overlaps || j + 1 == g->axes[1].span_count)) {
                carried += region_rows(t, down, across).count * carried_stride(g);
            }
        }
    }
}

/* Rounds the lines of C in which a task has added up overlapping rows. */
static void store_lines(const inner_task *t) {
    const inner_gemm *g = t->gemm;
    const float *sums = t->carried;
    for (const span *down = g->axes[0].spans; down < g->axes[0].spans + g->axes[0].span_count;
         down++) {
        range lines = region_rows(t, *down, (span){.count = 1});
        for (int64_t i = lines.first; i < lines.first + lines.count; i++) {
            int64_t line = i / down->count * g->c_image_stride + down->c_first +
                           i % down->count * down->c_step;
            t->call->isa->narrow(floats_at(output_floats(t->call, 0), line), sums,
                                 g->c_line_length);
            sums += g->c_line_length;
        }
    }
}

static void run_task(inner_task *t) {
    const inner_gemm *g = t->gemm;
    const isa *routines = t->call->isa;
    range columns = t->place.columns;
    block_place place = {.offset = t->place.batch * g->c_batch_stride + columns.first,
                         .column = t->place.batch * g->column_batch_stride + columns.first,
                         .rows = t->c_rows,
                         .sums = t->carried,
                         .sum_rows = t->carried_rows};
    t->block = (gemm_block){.columns = columns.count,
                            .b = t->packed,
                            .b_row_stride = min_i64(round_up(columns.count, routines->lanes),
                                                    routines->products->panel_columns)};
    bool by_lines = g->overlaps && t->carried != NULL;
    if (by_lines) {
        memset(t->carried, 0, (size_t)g->carried_floats * sizeof(float));
    }
    for (int64_t first = 0; first < max_i64(g->channels, 1); first += g->block_channels) {
        t->channels = (range){first, min_i64(g->block_channels, g->channels - first)};
        t->block.b_panel_stride = tap_count(g) * t->channels.count * t->block.b_row_stride;
        place.first = first == 0 && !g->overlaps;
        place.last = first + t->channels.count == g->channels && !g->overlaps;
        epilogue_bind(&t->block, &g->epilogue, t->call, place);
        if (g->packed != NULL) {
            find_packed_block(t);
        } else {
            pack_block(t);
        }
        multiply_regions(t);
    }
    if (by_lines) {
        store_lines(t);
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    inner_task t = *(const inner_task *)context;
    const inner_gemm *g = t.gemm;
    t.packed = (float *)t.call->workspace + worker * g->scratch_floats;
    t.staged.planes = t.packed + g->packed_floats;
    t.carried = g->carried_floats > 0 ? t.staged.planes + g->staged_floats : NULL;
    float *runs = t.staged.planes + g->staged_floats + g->carried_floats;
    t.runs = (void *)runs;
    t.staged.runs = (void *)(runs + run_floats(g));
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        t.place = gemm_task_at(&g->division, g->columns, i);
        run_task(&t);
    }
}

void inner_gemm_run(const inner_gemm *g, const cpu_call *call) {
    if (g->overlaps && g->carried_floats == 0) {
        parallel_copy(call->workers, call->outputs[0], NULL,
                      (int64_t)type_bytes(output_type(call->node, 0)));
    }
    workers_run(call->workers, g->division.task_count, g->division.grain, run_tasks,
                &(inner_task){.gemm = g, .call = call});
}
