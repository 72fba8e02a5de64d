/* A task has some lines of C, counted over all the images, and takes them a band at a time. */
#include "backends/cpu/gemm/depthwise.h"

#include <string.h>

enum {
    BAND_ELEMENTS = 32 * 1024, /* of A or C, which stay in the cache for all of a band's regions */
    CHANNEL_BLOCK = 4 * LINE_FLOATS,
    PART_PIXELS = 512, /* that are worth sums of their own */
    MOST_PARTS = 64,
    MOST_SUMS = 256 * 1024
};

static int64_t line_count(const depthwise *d) {
    return d->images * d->height;
}

static int64_t line_length(const depthwise *d) {
    return d->width * d->channels;
}

static int64_t b_floats(const depthwise *d) {
    return d->taps * d->b_stride;
}

static void measure(depthwise *d, const node *n) {
    const window *w = n->attributes;
    d->taps = w->kernel[0] * w->kernel[1];
    d->b_stride = whole_lines(d->channels);
    d->band_lines = ceil_div(BAND_ELEMENTS, max_i64(line_length(d), d->a_image_stride / d->height));
}

static scratch plan_runs(const depthwise *d, cpu_planning *p) {
    return scratch_plan(p, d->taps * (int64_t)(sizeof(depth_run) / sizeof(float)));
}

/* ---- Walking the regions ---- */

typedef struct depthwise_task {
    const depthwise *plan;
    const cpu_call *call;
    floats a;
    float *totals; /* in the weight gradient; or NULL */
    depth_run *runs;
    gemm_block block;
    int64_t a_rows[CHUNK_ROWS], c_rows[CHUNK_ROWS];
} depthwise_task;

static void begin_task(depthwise_task *t, const depthwise *d, const cpu_call *call, int worker) {
    t->plan = d;
    t->call = call;
    t->totals = NULL;
    t->runs = (void *)((float *)call->workspace + d->runs.offset + worker * d->runs.stride);
    t->block = (gemm_block){
        .a_rows = t->a_rows, .c_rows = t->c_rows, .b_row_stride = d->b_stride, .runs = t->runs};
}

static void run_chunk(depthwise_task *t) {
    const product_routines *routines = t->call->isa->products;
    if (t->totals != NULL) {
        routines->correlate_taps(&t->block, t->a, t->totals);
    } else {
        pad_to_tile(t->a_rows, t->block.rows);
        pad_to_tile(t->c_rows, t->block.rows);
        routines->weigh_taps(&t->block, t->a);
    }
    t->block.rows = 0;
}

static void list_taps(depthwise_task *t, const span *down, const span *across) {
    int64_t kernel_width = t->plan->axes[0].b_tap_stride;
    depth_run *run = t->runs;
    for (int64_t y = 0; y < down->tap_count; y++) {
        for (int64_t x = 0; x < across->tap_count; x++) {
            *run++ = (depth_run){y * down->a_tap_step + x * across->a_tap_step,
                                 (down->tap_first + y * down->tap_step) * kernel_width +
                                     across->tap_first + x * across->tap_step,
                                 1};
        }
    }
    t->block.run_count = run - t->runs;
}

static void add_line(depthwise_task *t, int64_t a, int64_t c, const span *across) {
    for (int64_t x = 0; x < across->count; x++) {
        t->a_rows[t->block.rows] = a + across->a_first + x * across->a_step;
        t->c_rows[t->block.rows] = c + across->c_first + x * across->c_step;
        if (++t->block.rows == CHUNK_ROWS) {
            run_chunk(t);
        }
    }
}

static void run_region(depthwise_task *t, range band, const span *down, const span *across) {
    const depthwise *d = t->plan;
    int64_t begin = band.first * line_length(d);
    int64_t end = begin + band.count * line_length(d);
    list_taps(t, down, across);
    for (int64_t image = band.first / d->height; image * d->height < band.first + band.count;
         image++) {
        int64_t c = image * d->height * line_length(d) + down->c_first;
        int64_t y = c < begin ? ceil_div(begin - c, down->c_step) : 0;
        for (; y < down->count && c + y * down->c_step < end; y++) {
            add_line(t, image * d->a_image_stride + down->a_first + y * down->a_step,
                     c + y * down->c_step, across);
        }
    }
    if (t->block.rows > 0) {
        run_chunk(t);
    }
}

static void run_lines(depthwise_task *t, range lines) {
    const inner_axis *axes = t->plan->axes;
    int64_t bands = ceil_div(lines.count, t->plan->band_lines);
    for (int64_t i = 0; i < bands; i++) {
        range band = range_part(lines.count, bands, i);
        band.first += lines.first;
        for (int y = 0; y < axes[0].span_count; y++) {
            for (int x = 0; x < axes[1].span_count; x++) {
                run_region(t, band, &axes[0].spans[y], &axes[1].spans[x]);
            }
        }
    }
}

typedef struct depthwise_launch {
    const depthwise *plan;
    const cpu_call *call;
} depthwise_launch;

/* ---- The convolution and its input gradient ---- */

void depthwise_plan(depthwise *d, cpu_planning *p) {
    measure(d, p->node);
    p->workspace_floats = b_floats(d);
    d->runs = plan_runs(d, p);
}

static void convolve_lines(const void *context, range lines, int worker) {
    const depthwise_launch *launch = context;
    depthwise_task t;
    begin_task(&t, launch->plan, launch->call, worker);
    t.a = input_floats(t.call, 0);
    t.block.b = t.call->workspace;
    t.block.columns = t.plan->channels;
    epilogue_bind(&t.block, &t.plan->epilogue, t.call,
                  (block_place){.first = true, .last = true, .rows = t.c_rows});
    run_lines(&t, lines);
}

void depthwise_run(const depthwise *d, const cpu_call *call) {
    floats weight = input_floats(call, 1);
    call->isa->products->pack_transposed(
        (reading){weight.dtype, input_type(call->node, 0)->dtype},
        &(matrix_copy){call->workspace, weight.data, d->b_stride, d->taps, d->taps, d->channels});
    workers_run(call->workers, line_count(d), grain_of(line_length(d)), convolve_lines,
                &(depthwise_launch){d, call});
}

/* ---- The weight gradient ---- */

/* The parts depend on the shape alone, so the threads have no effect on the sums. */
void depthwise_gradient_plan(depthwise *d, cpu_planning *p) {
    measure(d, p->node);
    int64_t most = min_i64(min_i64(MOST_PARTS, MOST_SUMS / b_floats(d)), line_count(d));
    d->parts = max_i64(min_i64(line_count(d) * d->width / PART_PIXELS, most), 1);
    int64_t cuts = d->parts >= 4 * (int64_t)p->threads ? 1 : p->threads;
    d->task_channels = round_up(ceil_div(d->channels, cuts), CHANNEL_BLOCK);
    p->workspace_floats = d->parts * b_floats(d);
    d->runs = plan_runs(d, p);
    d->turned = scratch_plan(p, CHANNEL_BLOCK * d->taps);
}

static void correlate_parts(const void *context, range tasks, int worker) {
    const depthwise_launch *launch = context;
    const depthwise *d = launch->plan;
    depthwise_task t;
    begin_task(&t, d, launch->call, worker);
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        int64_t part = i % d->parts;
        range channels = range_block(d->channels, d->task_channels, i / d->parts);
        t.a = floats_at(input_floats(t.call, 1), channels.first);
        t.block.c = floats_at(input_floats(t.call, 0), channels.first);
        t.block.columns = channels.count;
        t.totals = (float *)t.call->workspace + part * b_floats(d) + channels.first;
        for (int64_t tap = 0; tap < d->taps; tap++) {
            memset(t.totals + tap * d->b_stride, 0,
                   (size_t)whole_lines(channels.count) * sizeof(float));
        }
        run_lines(&t, range_part(line_count(d), d->parts, part));
    }
}

static void add_parts(const depthwise *d, const cpu_call *call, float *totals, int64_t channels) {
    map_fn add = isa_map(call->isa, &op_add);
    for (int64_t part = 1; part < d->parts; part++) {
        for (float *tap = totals; tap < totals + b_floats(d); tap += d->b_stride) {
            add(tap, tap, tap + part * b_floats(d), channels, NULL);
        }
    }
}

static void store_channels(const void *context, range blocks, int worker) {
    const depthwise_launch *launch = context;
    const depthwise *d = launch->plan;
    const cpu_call *call = launch->call;
    float *turned = scratch_of(call, d->turned, worker);
    for (int64_t i = blocks.first; i < blocks.first + blocks.count; i++) {
        range channels = range_block(d->channels, CHANNEL_BLOCK, i);
        float *totals = (float *)call->workspace + channels.first;
        add_parts(d, call, totals, channels.count);
        call->isa->transpose(&(transposition){turned, totals, sizeof(float), d->taps, d->b_stride,
                                              channels.count, d->taps});
        epilogue_store_row(&d->epilogue, call, turned, channels.first * d->taps,
                           (range){0, channels.count * d->taps});
    }
}

void depthwise_gradient_run(const depthwise *d, const cpu_call *call) {
    depthwise_launch launch = {d, call};
    int64_t task_pixels = line_count(d) * d->width / d->parts;
    workers_run(call->workers, d->parts * ceil_div(d->channels, d->task_channels),
                grain_of(task_pixels * min_i64(d->task_channels, d->channels)), correlate_parts,
                &launch);
    workers_run(call->workers, ceil_div(d->channels, CHANNEL_BLOCK),
                grain_of(d->parts * d->taps * CHANNEL_BLOCK), store_channels, &launch);
}
