/* Layer norm, a row at a time. */
#include "ops/layer_norm.h"

#include <string.h>

#include "backends/cpu/kernel.h"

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

static void forward_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    row_norm_job job = job_for(call->node);
    job.weight = call->inputs[1];
    job.bias = call->inputs[2];
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        job.x = (const float *)call->inputs[0] + row * job.length;
        job.to = (float *)call->outputs[0] + row * job.length;
        call->isa->normalize_row(&job);
    }
}

static void launch_forward(const cpu_call *call) {
    workers_run(call->workers, row_count(call->node),
                grain_of(ELEMENT_COST * row_length(call->node)), forward_rows, call);
}

const cpu_kernel cpu_layer_norm = {.launch = launch_forward};

static int64_t piece_count(const node *n) {
    return ceil_div(row_count(n), PIECE_ROWS);
}

/* The workspace is [pieces][weight, bias][whole lines]. */
static trga_status prepare_backward(cpu_planning *p) {
    p->workspace_floats = max_i64(piece_count(p->node), 1) * 2 * whole_lines(row_length(p->node));
    return TRGA_OK;
}

static void backward_pieces(const void *context, range pieces, int worker) {
    (void)worker;
    const cpu_call *call = context;
    row_norm_job job = job_for(call->node);
    job.weight = call->inputs[2];
    int64_t stride = whole_lines(job.length);
    for (int64_t piece = pieces.first; piece < pieces.first + pieces.count; piece++) {
        job.dweight = (float *)call->workspace + piece * 2 * stride;
        job.dbias = job.dweight + stride;
        memset(job.dweight, 0, 2 * (size_t)stride * sizeof(float));
        int64_t end = min_i64((piece + 1) * PIECE_ROWS, row_count(call->node));
        for (int64_t row = piece * PIECE_ROWS; row < end; row++) {
            job.dy = (const float *)call->inputs[0] + row * job.length;
            job.x = (const float *)call->inputs[1] + row * job.length;
            job.to = (float *)call->outputs[0] + row * job.length;
            call->isa->normalize_row_backward(&job);
        }
    }
}

static void add_pieces(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    range columns = line_elements(lines, row_length(call->node));
    int64_t stride = whole_lines(row_length(call->node));
    for (int64_t i = 0; i < 2; i++) {
        call->isa->fold_rows(FOLD_SUM, (float *)call->outputs[1 + i] + columns.first,
                             (const float *)call->workspace + i * stride + columns.first,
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

const cpu_kernel cpu_layer_norm_backward = {.prepare = prepare_backward, .launch = launch_backward};
