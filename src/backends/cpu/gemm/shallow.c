/* A task has a panel of output channels, and a part of the bands: blocks of pixels of dy, small
 * enough for the first-level cache. It copies the image under each with its padding. */
#include "backends/cpu/gemm/shallow.h"

#include <string.h>

#include "backends/cpu/gemm/division.h"

enum {
    BAND_FLOATS = 8192,
    MOST_BAND_LINES = 32,
    NEXT_PIECES = 64, /* in which the next band is asked for */
    MOST_TAPS = 768   /* times the channels */
};

bool shallow_gemm_suits(const cpu_planning *p) {
    const window *w = p->node->attributes;
    conv_sizes size = conv_sizes_of(p->node);
    return w->groups == 1 && size.batch > 0 && size.in_channels < LINE_FLOATS &&
           size.out_channels >= size.in_channels &&
           w->kernel[0] * w->kernel[1] * size.in_channels <= MOST_TAPS &&
           w->dilation[0] * w->dilation[1] == 1;
}

static int64_t bands_in(const shallow_gemm *g) {
    return g->size.batch * ceil_div(g->size.out_height, g->band_lines) *
           ceil_div(g->size.out_width, g->band_pixels);
}

trga_status shallow_gemm_plan(shallow_gemm *g, cpu_planning *p) {
    const window *w = p->node->attributes;
    conv_sizes size = g->size = conv_sizes_of(p->node);
    int64_t line_taps = w->kernel[1] * size.in_channels;
    g->taps = w->kernel[0] * line_taps;
    g->columns = min_i64(round_up(size.out_channels, p->isa->lanes), 4 * LINE_FLOATS);
    int64_t pixels = BAND_FLOATS / g->columns;
    g->band_pixels = even_block(size.out_width, pixels);
    g->band_lines = even_block(size.out_height, min_i64(pixels / g->band_pixels, MOST_BAND_LINES));
    g->line_length = window_cover(w, 1, g->band_pixels) * size.in_channels;

    size_t rows = (size_t)round_up(g->taps, TILE_ROWS);
    g->tap_offsets = arena_allocate(p->plans, rows, sizeof(int64_t));
    g->sum_offsets = arena_allocate(p->plans, rows, sizeof(int64_t));
    if (g->tap_offsets == NULL || g->sum_offsets == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t i = 0; i < g->taps; i++) {
        g->tap_offsets[i] = i / line_taps * g->line_length + i % line_taps;
        g->sum_offsets[i] = i * g->columns;
    }
    pad_to_tile(g->tap_offsets, g->taps);
    pad_to_tile(g->sum_offsets, g->taps);

    int64_t parts =
        min_i64(ceil_div(p->threads, ceil_div(size.out_channels, g->columns)), bands_in(g));
    g->parts = partials_plan(p, partials_suit(&g->epilogue, p->node) ? parts : 1);
    g->image = scratch_plan(p, window_cover(w, 0, g->band_lines) * g->line_length);
    g->slopes = scratch_plan(p, BAND_FLOATS);
    g->sums = scratch_plan(p, g->taps * g->columns);
    return TRGA_OK;
}

typedef struct shallow_job {
    const shallow_gemm *gemm;
    const cpu_call *call;
} shallow_job;

typedef struct band {
    int64_t image;
    range down, across;
} band;

static band band_at(const shallow_gemm *g, int64_t index) {
    int64_t down = ceil_div(g->size.out_height, g->band_lines);
    int64_t across = ceil_div(g->size.out_width, g->band_pixels);
    return (band){index / across / down,
                  range_block(g->size.out_height, g->band_lines, index / across % down),
                  range_block(g->size.out_width, g->band_pixels, index % across)};
}

static int64_t first_slope(const shallow_gemm *g, band b, int64_t line) {
    return ((b.image * g->size.out_height + b.down.first + line) * g->size.out_width +
            b.across.first) *
           g->size.out_channels;
}

static void copy_image(float *to, const shallow_job *job, band b) {
    const shallow_gemm *g = job->gemm;
    const window *w = job->call->node->attributes;
    int64_t left = window_source(w, 1, b.across.first, 0);
    int64_t first = max_i64(left, 0);
    int64_t width = min_i64(left + window_cover(w, 1, b.across.count), g->size.in_width) - first;
    for (int64_t i = 0; i < window_cover(w, 0, b.down.count); i++, to += g->line_length) {
        int64_t y = window_source(w, 0, b.down.first, i);
        bool some = y >= 0 && y < g->size.in_height && width > 0;
        if (!some || width * g->size.in_channels < g->line_length) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): the image has scratch */
            memset(to, 0, (size_t)g->line_length * sizeof(float));
        }
        if (some) {
            int64_t pixel = (b.image * g->size.in_height + y) * g->size.in_width + first;
            job->call->isa->widen(
                to + (first - left) * g->size.in_channels,
                floats_at(input_floats(job->call, 1), pixel * g->size.in_channels),
                width * g->size.in_channels);
        }
    }
}

static void copy_slopes(float *to, const shallow_job *job, band b, range columns) {
    const shallow_gemm *g = job->gemm;
    floats dy = floats_at(input_floats(job->call, 0), columns.first);
    for (int64_t i = 0; i < b.down.count; i++) {
        job->call->isa->products->pack(
            as_stored(dy.dtype), &(matrix_copy){.to = to + i * b.across.count * g->columns,
                                                .from = floats_at(dy, first_slope(g, b, i)).data,
                                                .to_stride = g->columns,
                                                .from_stride = g->size.out_channels,
                                                .rows = b.across.count,
                                                .columns = columns.count});
    }
}

/* The lines of a band are next to each other, or else it has only one. */
static row_list slopes_of(int64_t *offsets, const shallow_job *job, band b) {
    const shallow_gemm *g = job->gemm;
    int64_t length = b.down.count * b.across.count * g->size.out_channels;
    int64_t count = min_i64(ceil_div(length, 8 * LINE_FLOATS), NEXT_PIECES);
    for (int64_t i = 0; i < count; i++) {
        offsets[i] = first_slope(g, b, 0) + i * (length / count);
    }
    return (row_list){input_floats(job->call, 0), offsets, count, length / count};
}

static void sum_bands(float *sums, const shallow_job *job, range bands, range columns, int worker) {
    const shallow_gemm *g = job->gemm;
    const cpu_call *call = job->call;
    const window *w = call->node->attributes;
    float *image = scratch_of(call, g->image, worker);
    float *slopes = scratch_of(call, g->slopes, worker);
    bool lies_ready =
        input_type(call->node, 0)->dtype == TRGA_F32 && columns.count == g->size.out_channels;
    depth_run runs[MOST_BAND_LINES];
    int64_t next[NEXT_PIECES];
    gemm_block block = {
        .rows = g->taps,
        .columns = round_up(columns.count, call->isa->lanes),
        .a = image,
        .a_rows = g->tap_offsets,
        .a_step = w->stride[1] * g->size.in_channels,
        .b_panel_stride = call->isa->products->panel_columns,
        .c = f32_floats(sums),
        .c_rows = g->sum_offsets,
        .runs = runs,
        .steps = {{.kind = FINISH_ADD, .operand = f32_floats(sums), .rows = g->sum_offsets}}};
    for (int64_t i = 0; i < bands.count; i++) {
        band b = band_at(g, bands.first + i);
        copy_image(image, job, b);
        /* A last vector reads on into the next pixel, which there must be. */
        bool in_place = lies_ready && first_slope(g, b, b.down.count) + MAX_LANES <=
                                          shape_elements(input_shape(call->node, 0));
        block.b = in_place ? (const float *)call->inputs[0] + first_slope(g, b, 0) : slopes;
        block.b_row_stride = in_place ? g->size.out_channels : g->columns;
        if (!in_place) {
            copy_slopes(slopes, job, b, columns);
        }
        for (block.run_count = 0; block.run_count < b.down.count; block.run_count++) {
            runs[block.run_count] = (depth_run){block.run_count * w->stride[0] * g->line_length,
                                                block.run_count * b.across.count, b.across.count};
        }
        block.step_count = i > 0;
        block.next.count = 0;
        if (i + 1 < bands.count && columns.count == g->size.out_channels) {
            block.next = slopes_of(next, job, band_at(g, bands.first + i + 1));
        }
        call->isa->products->multiply(&block);
    }
}

/* A column of the sums is a row of the result. */
static void store_sums(const float *sums, const shallow_job *job, range columns, int64_t part,
                       int worker) {
    const shallow_gemm *g = job->gemm;
    float *row = scratch_of(job->call, g->slopes, worker);
    memset(row, 0, (size_t)whole_lines(g->taps) * sizeof(float));
    partial_target target;
    partial_target_of(&target, g->parts, job->call, &g->epilogue, part);
    for (int64_t column = 0; column < columns.count; column++) {
        for (int64_t i = 0; i < g->taps; i++) {
            row[i] = sums[i * g->columns + column];
        }
        epilogue_store_row(target.epilogue, &target.call, row, (columns.first + column) * g->taps,
                           (range){0, g->taps});
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    const shallow_job *job = context;
    const shallow_gemm *g = job->gemm;
    float *sums = scratch_of(job->call, g->sums, worker);
    for (int64_t task = tasks.first; task < tasks.first + tasks.count; task++) {
        int64_t part = task % g->parts.count;
        range columns = range_block(g->size.out_channels, g->columns, task / g->parts.count);
        sum_bands(sums, job, range_part(bands_in(g), g->parts.count, part), columns, worker);
        store_sums(sums, job, columns, part, worker);
    }
}

void shallow_gemm_run(const shallow_gemm *g, const cpu_call *call) {
    workers_run(call->workers, g->parts.count * ceil_div(g->size.out_channels, g->columns), 1,
                run_tasks, &(shallow_job){g, call});
    partials_add(g->parts, call);
}
