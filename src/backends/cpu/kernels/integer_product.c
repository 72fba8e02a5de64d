/* Convolution and matmul of bytes. A task has some lines of the result and some of its columns. It
 * stages the input's lines under those, with their padding, so that every window is a few runs. If
 * the convolution is depthwise, it stages each window's taps, so that a lane sums several at once.
 */
#include <string.h>

#include "backends/cpu/chain.h"
#include "backends/cpu/gemm/division.h"

enum {
    STAGED_BYTES = 160 * 1024, /* of a task, so that they stay in the second-level cache */
    MOST_TASK_ROWS = 768,
    FINISHED_COLUMNS = 256, /* after which fused steps run, while the results are in that cache */
    WEIGHT_BYTES_PER_CYCLE = 4,
    STAGED_BYTES_PER_CYCLE = 16,
    TASK_CYCLES = 1000,
    GRAIN_CYCLES = 10000
};

typedef struct integer_plan {
    const integer_routines *routines;
    conv_sizes size;
    int64_t channels;    /* of a group */
    bool is_matrix;      /* each pixel is an image, and those follow one another */
    bool reads_input;    /* which is as it would be staged */
    int64_t image_lines; /* staged, as the next two are */
    int64_t line_bytes, pixel_bytes;
    int64_t *runs;
    int64_t tap_step; /* in bytes, if it is depthwise; else 0 */
    uint8_t *padding; /* a pixel, likewise */
    int64_t line_parts, task_columns, column_parts, grain;
    scratch staged, rows, row_scales;
    chain chain;
} integer_plan;

static const integer_attributes *attributes_of(const node *n) {
    return n->attributes;
}

/* ---- Planning ---- */

static int64_t line_count(const integer_plan *plan) {
    return plan->size.batch * plan->size.out_height;
}

/* The most that so many lines of the result need, wherever they begin. */
static int64_t staged_bytes(const integer_plan *plan, const window *w, int64_t lines) {
    int64_t gap = max_i64(plan->image_lines - plan->size.out_height * w->stride[0], 0);
    return (window_cover(w, 0, lines) + gap * ceil_div(lines - 1, plan->size.out_height)) *
           plan->line_bytes;
}

static int64_t task_cycles(const integer_plan *plan, const node *n, int64_t line_parts,
                           int64_t columns) {
    const packed_attributes *a = n->attributes;
    int64_t lines = ceil_div(line_count(plan), line_parts);
    int64_t weights = columns * packed_depth(&a->sizes);
    return round_up(lines * plan->size.out_width, 2) *
               ceil_div(weights, plan->routines->products_per_cycle) +
           weights / WEIGHT_BYTES_PER_CYCLE +
           staged_bytes(plan, &a->window, lines) / STAGED_BYTES_PER_CYCLE + TASK_CYCLES;
}

static void divide(integer_plan *plan, const cpu_planning *p) {
    const packed_attributes *a = p->node->attributes;
    int64_t most_lines = min_i64(STAGED_BYTES / (a->window.stride[0] * plan->line_bytes),
                                 MOST_TASK_ROWS / plan->size.out_width);
    int64_t fewest = ceil_div(line_count(plan), max_i64(most_lines, 1));
    int64_t panels = ceil_div(a->sizes.columns, a->sizes.order.panel);
    int64_t most_cuts = plan->tap_step > 0 ? 1 : min_i64(p->threads, panels);
    int64_t least = INT64_MAX;
    for (int64_t cuts = 1; cuts <= most_cuts; cuts++) {
        int64_t columns = ceil_div(panels, cuts) * a->sizes.order.panel;
        int64_t column_parts = ceil_div(a->sizes.columns, columns);
        for (int64_t parts = fewest; parts < fewest + p->threads && parts <= line_count(plan);
             parts++) {
            int64_t each = task_cycles(plan, p->node, parts, columns);
            int64_t cycles = ceil_div(a->sizes.groups * parts * column_parts, p->threads) * each;
            if (cycles < least) {
                least = cycles;
                plan->line_parts = parts;
                plan->task_columns = columns;
                plan->column_parts = column_parts;
                plan->grain = ceil_div(GRAIN_CYCLES, each);
            }
        }
    }
}

static void measure(integer_plan *plan, const node *n) {
    const packed_attributes *a = n->attributes;
    const window *w = &a->window;
    conv_sizes s = packed_product_sizes(n);
    plan->is_matrix = window_is_pointwise(w);
    plan->size = plan->is_matrix ? (conv_sizes){s.batch * s.in_height * s.in_width,
                                                s.in_channels,
                                                1,
                                                1,
                                                s.out_channels,
                                                1,
                                                1}
                                 : s;
    plan->channels = s.in_channels / w->groups;
    plan->reads_input = plan->is_matrix && plan->routines->staged_size == 1 &&
                        plan->routines->shift == 0 && a->sizes.padded_run == plan->channels;
    plan->image_lines = window_cover(w, 0, plan->size.out_height);
    plan->pixel_bytes = plan->channels * plan->routines->staged_size;
    plan->line_bytes = window_cover(w, 1, plan->size.out_width) * plan->pixel_bytes;
}

static trga_status measure_depthwise(integer_plan *plan, const cpu_planning *p) {
    const integer_attributes *a = attributes_of(p->node);
    const packed_sizes *s = &a->packed.sizes;
    plan->tap_step = whole_lines(s->columns) * (int64_t)sizeof(int32_t);
    plan->pixel_bytes = s->padded_run / s->order.step * plan->tap_step;
    plan->line_bytes = plan->size.out_width * plan->pixel_bytes;
    plan->padding = arena_allocate(p->plans, (size_t)s->columns, 1);
    if (plan->padding == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    memset(plan->padding, a->zero, (size_t)s->columns);
    return TRGA_OK;
}

static trga_status prepare(cpu_planning *p) {
    integer_plan *plan = p->plan;
    const packed_attributes *a = p->node->attributes;
    plan->routines = p->integers;
    if (memcmp(&a->sizes.order, &p->integers->packing, sizeof(packing)) != 0) {
        return FAIL(TRGA_ERROR_INTERNAL, "a weight was packed for other kernels");
    }
    measure(plan, p->node);
    TRY(is_joined_depthwise(a) ? measure_depthwise(plan, p) : TRGA_OK);
    plan->runs = arena_allocate(p->plans, (size_t)a->sizes.runs, sizeof(int64_t));
    if (plan->runs == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int64_t per_line = a->sizes.runs / a->window.kernel[0];
    for (int64_t i = 0; i < a->sizes.runs; i++) {
        plan->runs[i] = i / per_line * a->window.dilation[0] * plan->line_bytes +
                        i % per_line * a->window.dilation[1] * plan->pixel_bytes;
    }
    divide(plan, p);
    int64_t lines = ceil_div(line_count(plan), plan->line_parts);
    int64_t rows = round_up(lines * plan->size.out_width, TILE_ROWS);
    int64_t bytes = plan->reads_input ? 0 : staged_bytes(plan, &a->window, lines);
    plan->staged = scratch_plan(p, ceil_div(bytes, sizeof(float)) +
                                       max_i64(a->sizes.order.panel, LINE_FLOATS));
    plan->rows = scratch_plan(p, rows * (int64_t)(sizeof(int64_t) / sizeof(float)));
    plan->row_scales = scratch_plan(p, rows);
    chain_plan(&plan->chain, p);
    p->method = p->integers->name;
    return TRGA_OK;
}

/* ---- Running ---- */

typedef struct integer_task {
    const cpu_call *call;
    const integer_plan *plan;
    const window *window;
    int worker;
    int64_t group;
    range lines, columns;
    const int32_t *sums; /* of the whole product, if another library has made them */
} integer_task;

/* The first staged line under a line of the result, counted over all the images. */
static int64_t top_of(const integer_task *t, int64_t line) {
    int64_t height = t->plan->size.out_height;
    return line / height * t->plan->image_lines + line % height * t->window->stride[0];
}

static void stage_padding(const integer_task *t, uint8_t *to, int64_t pixels) {
    uint8_t zeros[MEMORY_ALIGNMENT];
    memset(zeros, attributes_of(t->call->node)->zero, sizeof zeros);
    const integer_routines *routines = t->plan->routines;
    for (int64_t done = 0, count = pixels * t->plan->channels; done < count;
         done += COUNT_OF(zeros)) {
        routines->stage(to + done * routines->staged_size, zeros,
                        min_i64(count - done, COUNT_OF(zeros)));
    }
}

static void stage_line(const integer_task *t, uint8_t *to, int64_t line) {
    const integer_plan *plan = t->plan;
    const conv_sizes *s = &plan->size;
    int64_t y = line % plan->image_lines - t->window->padding[0];
    int64_t width = plan->line_bytes / plan->pixel_bytes;
    int64_t before = y >= 0 && y < s->in_height ? min_i64(t->window->padding[1], width) : width;
    int64_t pixels = min_i64(s->in_width, width - before);
    stage_padding(t, to, before);
    stage_padding(t, to + (before + pixels) * plan->pixel_bytes, width - before - pixels);
    int64_t first = (line / plan->image_lines * s->in_height + y) * s->in_width;
    int64_t together = t->window->groups == 1 ? pixels : 1;
    for (int64_t x = 0; x < pixels; x += together) {
        plan->routines->stage(to + (before + x) * plan->pixel_bytes,
                              (const uint8_t *)t->call->inputs[INTEGER_X] +
                                  (first + x) * s->in_channels + t->group * plan->channels,
                              together * plan->channels);
    }
}

static void gather_line(const integer_task *t, uint8_t *to, int64_t line) {
    const integer_plan *plan = t->plan;
    const conv_sizes *s = &plan->size;
    int64_t y = line % plan->image_lines - t->window->padding[0];
    int64_t first = (line / plan->image_lines * s->in_height + y) * s->in_width * s->in_channels;
    const uint8_t *x = t->call->inputs[INTEGER_X];
    plan->routines->gather_taps(
        &(tap_line){to, plan->tap_step, y >= 0 && y < s->in_height ? x + first : NULL,
                    plan->padding, t->window, s->in_width, s->out_width, s->in_channels});
}

static const uint8_t *stage_lines(const integer_task *t) {
    const integer_plan *plan = t->plan;
    uint8_t *staged = (uint8_t *)scratch_of(t->call, plan->staged, t->worker);
    if (plan->is_matrix) {
        const uint8_t *x = t->call->inputs[INTEGER_X];
        x += t->lines.first * plan->channels;
        if (!plan->reads_input) {
            plan->routines->stage(staged, x, t->lines.count * plan->channels);
        }
        return plan->reads_input ? x : staged;
    }
    int64_t height = window_cover(t->window, 0, 1);
    int64_t first = top_of(t, t->lines.first);
    int64_t end = top_of(t, t->lines.first + t->lines.count - 1) + height;
    for (int64_t line = first; line < end; line++) {
        if (line % plan->image_lines % t->window->stride[0] < height) {
            (plan->tap_step > 0 ? gather_line
                                : stage_line)(t, staged + (line - first) * plan->line_bytes, line);
        }
    }
    return staged;
}

static void list_rows(integer_block *block, const integer_task *t) {
    const integer_plan *plan = t->plan;
    int64_t *rows = (void *)scratch_of(t->call, plan->rows, t->worker);
    int64_t first = top_of(t, t->lines.first);
    int64_t stride = plan->tap_step > 0 ? 1 : t->window->stride[1];
    int64_t count = 0;
    for (int64_t i = 0; i < t->lines.count; i++) {
        int64_t line = plan->is_matrix ? i : top_of(t, t->lines.first + i) - first;
        for (int64_t x = 0; x < plan->size.out_width; x++) {
            rows[count++] = line * plan->line_bytes + x * stride * plan->pixel_bytes;
        }
    }
    pad_to_tile(rows, count);
    block->rows = count;
    block->a_rows = rows;
    if (attributes_of(t->call->node)->has_row_scales) {
        conv_sizes s = packed_product_sizes(t->call->node);
        const float *given = t->call->inputs[INTEGER_ROW_SCALES];
        float *scales = scratch_of(t->call, plan->row_scales, t->worker);
        for (int64_t i = 0; i < count; i++) {
            scales[i] =
                given[(t->lines.first * plan->size.out_width + i) / (s.out_height * s.out_width)];
        }
        block->row_scales = scales;
    }
}

static void multiply_columns(integer_block *block, const integer_task *t, range columns) {
    const cpu_call *call = t->call;
    const integer_attributes *a = attributes_of(call->node);
    int64_t channel = t->group * a->packed.sizes.columns + columns.first;
    int64_t corner = t->lines.first * t->plan->size.out_width * block->c_stride + channel;
    block->columns = columns.count;
    block->b = (const int8_t *)call->inputs[INTEGER_WEIGHT] +
               packed_offset(&a->packed.sizes, t->group, columns.first, 0);
    block->column_sums = (const int32_t *)call->inputs[INTEGER_SUMS] + channel;
    block->multipliers = (const float *)call->inputs[INTEGER_MULTIPLIERS] + channel;
    block->offsets = (const float *)call->inputs[INTEGER_OFFSETS] + channel;
    if (a->has_residual) {
        block->residual = (const uint8_t *)call->inputs[INTEGER_RESIDUAL] + corner;
        block->residual_multiplier = *(const float *)call->inputs[INTEGER_RESIDUAL_MULTIPLIER];
    }
    block->c =
        (char *)call->outputs[0] + corner * (int64_t)dtype_size(output_type(call->node, 0)->dtype);
    if (t->sums != NULL) {
        t->plan->routines->finish(block, t->sums + corner);
    } else {
        t->plan->routines->multiply(block);
    }

    int64_t together = columns.count == block->c_stride ? block->rows : 1;
    for (int64_t row = 0; call->node->step_count > 0 && row < block->rows; row += together) {
        chain_run(&t->plan->chain, call,
                  (range){corner + row * block->c_stride, together * columns.count});
    }
}

static void run_task(const integer_task *t) {
    const integer_attributes *a = attributes_of(t->call->node);
    integer_block block = {.a = t->sums == NULL ? stage_lines(t) : NULL,
                           .runs = t->plan->runs,
                           .run_count = a->packed.sizes.runs,
                           .run_steps = a->packed.sizes.padded_run / a->packed.sizes.order.step,
                           .a_step = t->plan->tap_step,
                           .shortfall = (t->sums == NULL ? t->plan->routines->shift : 0) - a->zero,
                           .residual_zero = a->residual_zero,
                           .result_zero = a->result_zero,
                           .c_stride = t->plan->size.out_channels};
    if (a->has_ceiling) {
        block.has_ceiling = true;
        block.ceiling = *(const float *)t->call->inputs[integer_ceiling_input(t->call->node)];
    }
    list_rows(&block, t);
    for (int64_t done = 0; done < t->columns.count; done += FINISHED_COLUMNS) {
        multiply_columns(
            &block, t,
            (range){t->columns.first + done, min_i64(FINISHED_COLUMNS, t->columns.count - done)});
        if (block.a_step > 0 && t->columns.count - done > FINISHED_COLUMNS) {
            block.a += FINISHED_COLUMNS * sizeof(int32_t);
        }
    }
}

static void run_tasks(const void *context, range tasks, int worker) {
    integer_task t = *(const integer_task *)context;
    const integer_plan *plan = t.plan;
    const packed_sizes *s = &attributes_of(t.call->node)->packed.sizes;
    t.worker = worker;
    for (int64_t i = tasks.first; i < tasks.first + tasks.count; i++) {
        int64_t rest = i / plan->column_parts;
        t.group = rest % s->groups;
        t.lines = range_part(line_count(plan), plan->line_parts, rest / s->groups);
        t.columns = range_block(s->columns, plan->task_columns, i % plan->column_parts);
        run_task(&t);
    }
}

void integer_product_finish(const cpu_call *call, const int32_t *sums) {
    const integer_plan *plan = call->plan;
    const packed_attributes *a = call->node->attributes;
    workers_run(call->workers, plan->line_parts * a->sizes.groups * plan->column_parts, plan->grain,
                run_tasks,
                &(integer_task){.call = call, .plan = plan, .window = &a->window, .sums = sums});
}

static void launch(const cpu_call *call) {
    integer_product_finish(call, NULL);
}

static bool can_fuse(const node *n) {
    return output_type(n, 0)->dtype == TRGA_F32 && chain_can_follow(n);
}

const cpu_kernel cpu_integer_product = {sizeof(integer_plan), prepare, launch, can_fuse};
