/* A task packs a block of B, every tap of some channels by some columns, and passes its rows of
 * every region over it. */
#include "backends/cpu/gemm/inner.h"

enum {
    USUAL_DEPTH = 512, /* of a block as wide as the cache allows */
    MAX_DEPTH = 1280,  /* of a narrower one; it bounds the length of a sum, and so its rounding */
    PACK_ROWS = 8      /* of an untransposed B, packed into all the panels before the next */
};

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

void inner_gemm_plan(inner_gemm *g, cpu_planning *p) {
    int64_t positions = axis_total(&g->axes[0], false) * axis_total(&g->axes[1], false);
    int64_t uses = axis_total(&g->axes[0], true) * axis_total(&g->axes[1], true);
    gemm_extent extent = {.batch = g->batch,
                          .rows = g->images * positions,
                          .columns = g->columns,
                          .depth = g->channels * ceil_div(uses, max_i64(positions, 1)),
                          .max_block_columns = inner_gemm_block_columns(p->isa),
                          .can_split_columns = !g->overlaps};
    g->division = gemm_divide(&extent, p->isa, p->threads);

    int64_t width = g->division.block_columns;
    int64_t depth = min_i64(p->isa->products->block_floats / width, MAX_DEPTH);
    int64_t lines = ceil_div(depth, max_i64(tap_count(g), 1) * LINE_FLOATS);
    int64_t channels = LINE_FLOATS * even_block(ceil_div(g->channels, LINE_FLOATS), lines);
    g->block_channels = min_i64(channels, max_i64(g->channels, 1));

    g->packed_floats = whole_lines(tap_count(g) * g->block_channels * width);
    int64_t run_floats = tap_count(g) * (int64_t)(sizeof(depth_run) / sizeof(float));
    g->scratch_floats = g->packed_floats + whole_lines(run_floats);
    p->workspace_floats = p->threads * g->scratch_floats;
}

/* One task, at one block of its channels. */
typedef struct inner_task {
    const inner_gemm *gemm;
    const cpu_call *call;
    gemm_task place;
    range channels;
    float *packed;
    depth_run *runs;
    gemm_block block;
} inner_task;

static void pack_tap(const inner_task *t, float *to, const float *from) {
    const inner_gemm *g = t->gemm;
    const isa *routines = t->call->isa;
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
            copy.from = from + row * g->b_channel_stride + column * g->b_column_stride;
            copy.columns = min_i64(routines->products->panel_columns, t->block.columns - column);
            (transposed ? routines->products->pack_transposed : routines->products->pack)(&copy);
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
                 (const float *)t->call->inputs[1] + corner + offset);
    }
}

/* One run per tap of the region, joined where both A and B go straight on. Returns their number. */
static int64_t list_runs(const inner_task *t, const span *down, const span *across) {
    const inner_gemm *g = t->gemm;
    int64_t corner = t->place.batch * g->a_batch_stride + t->channels.first * g->a_channel_stride;
    int64_t count = 0;
    for (int64_t i = 0; i < down->tap_count && t->channels.count > 0; i++) {
        for (int64_t j = 0; j < across->tap_count; j++) {
            int64_t y = down->tap_first + i * down->tap_step - g->axes[0].taps.first;
            int64_t x = across->tap_first + j * across->tap_step - g->axes[1].taps.first;
            depth_run run = {.a_offset = corner + i * down->a_tap_step + j * across->a_tap_step,
                             .b_row = (y * g->axes[1].taps.count + x) * t->channels.count,
                             .length = t->channels.count};
            depth_run *last = &t->runs[max_i64(count - 1, 0)];
            if (count > 0 && last->b_row + last->length == run.b_row &&
                last->a_offset + last->length * g->a_channel_stride == run.a_offset) {
                last->length += run.length;
            } else {
                t->runs[count++] = run;
            }
        }
    }
    return count;
}

static void multiply_region(const inner_task *t, span down, span across) {
    const inner_gemm *g = t->gemm;
    range rows = gemm_task_rows(&g->division, &t->place, g->images * down.count * across.count);
    if (rows.count == 0) {
        return;
    }
    int64_t a_rows[CHUNK_ROWS];
    int64_t c_rows[CHUNK_ROWS];
    gemm_block block = t->block;
    block.a_rows = a_rows;
    block.c_rows = c_rows;
    block.run_count = list_runs(t, &down, &across);

    int64_t x = rows.first % across.count;
    int64_t y = rows.first / across.count % down.count;
    int64_t image = rows.first / across.count / down.count;
    for (int64_t left = rows.count; left > 0; left -= block.rows) {
        block.rows = min_i64(left, CHUNK_ROWS);
        for (int64_t i = 0; i < block.rows;) {
            int64_t a = image * g->a_image_stride + down.a_first + y * down.a_step + across.a_first;
            int64_t c = image * g->c_image_stride + down.c_first + y * down.c_step + across.c_first;
            for (; i < block.rows && x < across.count; i++, x++) {
                a_rows[i] = a + x * across.a_step;
                c_rows[i] = c + x * across.c_step;
            }
            if (x == across.count) {
                x = 0;
                y = y + 1 < down.count ? y + 1 : 0;
                image += y == 0;
            }
        }
        pad_to_tile(a_rows, block.rows);
        pad_to_tile(c_rows, block.rows);
        t->call->isa->products->multiply(&block);
    }
}

static void run_task(inner_task *t) {
    const inner_gemm *g = t->gemm;
    const isa *routines = t->call->isa;
    range columns = t->place.columns;
    block_place place = {.offset = t->place.batch * g->c_batch_stride + columns.first,
                         .column = t->place.batch * g->column_batch_stride + columns.first};
    t->block = (gemm_block){.columns = columns.count,
                            .a = t->call->inputs[0],
                            .a_step = g->a_channel_stride,
                            .b = t->packed,
                            .b_row_stride = min_i64(round_up(columns.count, routines->lanes),
                                                    routines->products->panel_columns),
                            .c = (float *)t->call->outputs[0] + place.offset,
                            .runs = t->runs};
    for (int64_t first = 0; !place.last; first += g->block_channels) {
        t->channels = (range){first, min_i64(g->block_channels, g->channels - first)};
        t->block.b_panel_stride = tap_count(g) * t->channels.count * t->block.b_row_stride;
        place.first = first == 0 && !g->overlaps;
        place.last = first + t->channels.count == g->channels;
        epilogue_bind(&t->block, &g->epilogue, t->call, place);
        pack_block(t);
        for (int i = 0; i < g->axes[0].span_count; i++) {
            for (int j = 0; j < g->axes[1].span_count; j++) {
                multiply_region(t, g->axes[0].spans[i], g->axes[1].spans[j]);
            }
        }
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    inner_task t = *(const inner_task *)context;
    t.packed = (float *)t.call->workspace + worker * t.gemm->scratch_floats;
    t.runs = (void *)(t.packed + t.gemm->packed_floats);
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        t.place = gemm_task_at(&t.gemm->division, t.gemm->columns, i);
        run_task(&t);
    }
}

void inner_gemm_run(const inner_gemm *g, const cpu_call *call) {
    if (g->overlaps) {
        parallel_copy(call->workers, call->outputs[0], NULL,
                      (int64_t)type_bytes(output_type(call->node, 0)));
    }
    workers_run(call->workers, g->division.task_count, g->division.grain, run_tasks,
                &(inner_task){.gemm = g, .call = call});
}
