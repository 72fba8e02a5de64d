/* Pooling and its gradients, a line of the output at a time. Fused steps follow while the line is
 * in the cache. */
#include "ops/pool.h"

#include <string.h>

#include "backends/cpu/chain.h"

/* The lines of dx that are finished together in max pooling. Windows that cross from one band to
 * the next are searched twice. */
enum { BAND_LINES = 8 };

typedef struct pool_plan {
    slide_kind kind;
    reach *windows[2]; /* per axis and pooled position, its positions in the image */
    reach *covers[2];  /* going backward, per position in the image, the windows that hold it */
    scratch merged;    /* the lines of a window, pooled into one */
    scratch results;   /* a line or a band of a half output */
    chain chain;
} pool_plan;

static trga_status plan_axis(cpu_planning *p, int axis, int64_t length, int64_t pooled_length) {
    pool_plan *plan = p->plan;
    reach *windows = arena_allocate(p->plans, (size_t)pooled_length, sizeof(reach));
    reach *covers = arena_allocate(p->plans, (size_t)length, sizeof(reach));
    if (windows == NULL || covers == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t i = 0; i < pooled_length; i++) {
        pool_span s = pool_span_at(p->node->attributes, axis, i, length);
        windows[i] = (reach){s.first, s.end, 1 / (float)s.padded};
    }
    reach cover = {0};
    for (int64_t position = 0; position < length; position++) {
        while (cover.end < pooled_length && windows[cover.end].first <= position) {
            cover.end++;
        }
        while (cover.first < cover.end && windows[cover.first].end <= position) {
            cover.first++;
        }
        covers[position] = cover;
    }
    plan->windows[axis] = windows;
    plan->covers[axis] = covers;
    return TRGA_OK;
}

static trga_status prepare(cpu_planning *p) {
    const node *n = p->node;
    pool_plan *plan = p->plan;
    bool backward = n->op == &op_avg_pool2d_backward || n->op == &op_max_pool2d_backward;
    const int64_t *from = input_shape(n, 0)->dims;
    const int64_t *image = backward ? output_shape(n, 0)->dims : from;
    const int64_t *pooled = backward ? from : output_shape(n, 0)->dims;
    for (int axis = 0; axis < 2; axis++) {
        TRY(plan_axis(p, axis, image[2 + axis], pooled[2 + axis]));
    }
    chain_plan(&plan->chain, p);
    if (n->op != &op_max_pool2d_backward) {
        plan->kind = n->op == &op_max_pool2d ? SLIDE_MAX
                     : backward              ? SLIDE_AVERAGE_BACKWARD
                                             : SLIDE_AVERAGE;
        plan->merged = scratch_plan(p, from[3] * from[1]);
    }
    const int64_t *to = output_shape(n, 0)->dims;
    int64_t lines = n->op == &op_max_pool2d_backward ? min_i64(BAND_LINES, to[2]) : 1;
    plan->results = scratch_for(p, output_type(n, 0), lines * to[3] * to[1]);
    return TRGA_OK;
}

static float *results_for(const cpu_call *call, range elements, int worker) {
    const pool_plan *plan = call->plan;
    return staged_output(floats_at(output_floats(call, 0), elements.first),
                         scratch_of(call, plan->results, worker));
}

/* A window is separable: its lines are pooled into one, and that is pooled across. */
static void slide_lines(const void *context, range lines, int worker) {
    const cpu_call *call = context;
    const pool_plan *plan = call->plan;
    const int64_t *from = input_shape(call->node, 0)->dims;
    const int64_t *to = output_shape(call->node, 0)->dims;
    reach *const *reaches = plan->kind == SLIDE_AVERAGE_BACKWARD ? plan->covers : plan->windows;
    float *merged = scratch_of(call, plan->merged, worker);
    slide_job down = {.kind = plan->kind,
                      .to = merged,
                      .rows = 1,
                      .columns = from[3] * from[1],
                      .windows = plan->windows[0]};
    slide_job across = {.kind = plan->kind,
                        .from = f32_floats(merged),
                        .rows = to[3],
                        .columns = to[1],
                        .reaches = reaches[1],
                        .windows = plan->windows[1]};
    for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
        range elements = {line * to[3] * to[1], to[3] * to[1]};
        down.from = floats_at(input_floats(call, 0), line / to[2] * from[2] * down.columns);
        down.reaches = &reaches[0][line % to[2]];
        across.to = results_for(call, elements, worker);
        call->isa->slide(&down);
        call->isa->slide(&across);
        chain_finish(&plan->chain, call, elements, across.to);
    }
}

static void launch(const cpu_call *call) {
    const int64_t *to = output_shape(call->node, 0)->dims;
    workers_run(call->workers, to[0] * to[2], grain_of(to[3] * to[1]), slide_lines, call);
}

const cpu_kernel cpu_pool = {sizeof(pool_plan), prepare, launch, chain_can_follow};

static void unpool_band(const cpu_call *call, int64_t image, range band, int worker) {
    const pool_plan *plan = call->plan;
    const int64_t *dy = input_shape(call->node, 0)->dims;
    const int64_t *dx = output_shape(call->node, 0)->dims;
    int64_t line_length = dx[3] * dx[1];
    int64_t corner = image * dx[2] * line_length;
    range elements = {corner + band.first * line_length, band.count * line_length};
    unpool_job job = {.dx = results_for(call, elements, worker),
                      .x = floats_at(input_floats(call, 1), corner),
                      .width = dx[3],
                      .channels = dx[1],
                      .dy_width = dy[3],
                      .columns = plan->windows[1],
                      .band = band};
    /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a half result has scratch */
    memset(job.dx, 0, (size_t)elements.count * sizeof(float));
    int64_t end = plan->covers[0][band.first + band.count - 1].end;
    for (int64_t y = plan->covers[0][band.first].first; y < end; y++) {
        job.dy = floats_at(input_floats(call, 0), (image * dy[2] + y) * dy[3] * dy[1]);
        job.rows = plan->windows[0][y];
        call->isa->unpool(&job);
    }
    chain_finish(&plan->chain, call, elements, job.dx);
}

static void unpool_bands(const void *context, range bands, int worker) {

    const cpu_call *call = context;
    int64_t height = output_shape(call->node, 0)->dims[2];
    int64_t per_image = ceil_div(height, BAND_LINES);
    for (int64_t i = bands.first; i < bands.first + bands.count; i++) {
        int64_t first = i % per_image * BAND_LINES;
        unpool_band(call, i / per_image, (range){first, min_i64(BAND_LINES, height - first)},
                    worker);
    }
}

static void launch_unpool(const cpu_call *call) {
    const int64_t *dx = output_shape(call->node, 0)->dims;
    workers_run(call->workers, dx[0] * ceil_div(dx[2], BAND_LINES),
                grain_of(BAND_LINES * dx[3] * dx[1]), unpool_bands, call);
}

const cpu_kernel cpu_max_pool_backward = {sizeof(pool_plan), prepare, launch_unpool,
                                          chain_can_follow};
