/* Layer norm, a row at a time. */
#include "ops/layer_norm.h"

#include <string.h>

#include "backends/cpu/staging.h"

/* Going backward, each piece of this many rows has its own sums for the weight and the bias, so
 * that the threads have no effect on their order. */
enum { PIECE_ROWS = 32 };

enum { ELEMENT_COST = 2 }; /* roughly, against copying it */

static int64_t row_length(const node *n) {
    return input_shape(n, 2)->dims[0];
}

static int64_t row_count(const node *n) {
    return shape_product(input_shape(n, 0), 0, input_shape(n, 0)->rank - 1);
}

static row_norm_job job_for(const node *n) {
    return (row_norm_job){.length = row_length(n),
                          .epsilon = (float)*(const double *)n->attributes};
}

/* For a row of x and one of dy. The results overwrite the last that is read. */
typedef struct norm_plan {
    scratch x, dy;
} norm_plan;

static scratch row_scratch(cpu_planning *p, int input) {
    bool all_f32 =
        input_type(p->node, input)->dtype == TRGA_F32 && output_type(p->node, 0)->dtype == TRGA_F32;
    return scratch_plan(p, all_f32 ? 0 : row_length(p->node));
}

static const float *input_row(const cpu_call *call, int input, int64_t row, float *buffer) {
    int64_t length = row_length(call->node);
    return staged_input(call->isa, floats_at(input_floats(call, input), row * length), length,
                        buffer);
}

static trga_status prepare_forward(cpu_planning *p) {
    ((norm_plan *)p->plan)->x = row_scratch(p, 0);
    return TRGA_OK;
}

static void forward_rows(const void *context, range rows, int worker) {
    const cpu_call *call = context;
    const norm_plan *plan = call->plan;
    float *buffer = scratch_of(call, plan->x, worker);
    row_norm_job job = job_for(call->node);
    job.weight = call->inputs[1];
    job.bias = call->inputs[2];
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        floats y = floats_at(output_floats(call, 0), row * job.length);
        job.x = input_row(call, 0, row, buffer);
        job.to = staged_output(y, buffer);
        call->isa->normalize_row(&job);
        store_staged(call->isa, y, job.to, job.length);
    }
}

static void launch_forward(const cpu_call *call) {
    workers_run(call->workers, row_count(call->node),
                grain_of(ELEMENT_COST * row_length(call->node)), forward_rows, call);
}

const cpu_kernel cpu_layer_norm = {sizeof(norm_plan), prepare_forward, launch_forward, NULL};

static int64_t piece_count(const node *n) {
    return ceil_div(row_count(n), PIECE_ROWS);
}

/* The workspace starts with [pieces][weight, bias][whole lines]. */
static trga_status prepare_backward(cpu_planning *p) {
    p->workspace_floats = max_i64(piece_count(p->node), 1) * 2 * whole_lines(row_length(p->node));
    norm_plan *plan = p->plan;
    plan->dy = row_scratch(p, 0);
    plan->x = scratch_for(p, input_type(p->node, 1), row_length(p->node));
    return TRGA_OK;
}

static void backward_pieces(const void *context, range pieces, int worker) {
    const cpu_call *call = context;
    const norm_plan *plan = call->plan;
    float *buffer = scratch_of(call, plan->dy, worker);
    row_norm_job job = job_for(call->node);
    job.weight = call->inputs[2];
    int64_t stride = whole_lines(job.length);
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
        job.dweight = (float *)call->workspace + piece * 2 * stride;
        job.dbias = job.dweight + stride;
        memset(job.dweight, 0, 2 * (size_t)stride * sizeof(float));
        int64_t end = min_i64((piece + 1) * PIECE_ROWS, row_count(call->node));
        for (int64_t row = piece * PIECE_ROWS; row < end; row++) {
            floats dx = floats_at(output_floats(call, 0), row * job.length);
            job.dy = input_row(call, 0, row, buffer);
            job.x = input_row(call, 1, row, scratch_of(call, plan->x, worker));
            job.to = staged_output(dx, buffer);
            call->isa->normalize_row_backward(&job);
            store_staged(call->isa, dx, job.to, job.length);
        }
    }
}

static void add_pieces(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    range columns = line_elements(lines, row_length(call->node));
    int64_t stride = whole_lines(row_length(call->node));
    for (int i = 0; i < 2; i++) {
        call->isa->fold_rows(FOLD_SUM, floats_at(output_floats(call, 1 + i), columns.first),
                             f32_floats((float *)call->workspace + i * stride + columns.first),
                             piece_count(call->node), 2 * stride, columns.count);
    }
}

static void launch_backward(const cpu_call *call) {
    int64_t length = row_length(call->node);
    int64_t pieces = piece_count(call->node);
    workers_run(call->workers, pieces, grain_of(length * PIECE_ROWS * 2 * ELEMENT_COST),
                backward_pieces, call);
    workers_run(call->workers, ceil_div(length, LINE_FLOATS), grain_of(2 * pieces * LINE_FLOATS),
                add_pieces, call);
}

const cpu_kernel cpu_layer_norm_backward = {sizeof(norm_plan), prepare_backward, launch_backward,
                                            NULL};
