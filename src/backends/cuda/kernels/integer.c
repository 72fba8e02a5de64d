#include "backends/cuda/kernels/integer.h"

#include "backends/cuda/kernel_list.h"
#include "ops/integer.h"

static trga_status convert(const cuda_call *call) {
    const node *n = call->node;
    bytes_job job = {.count = shape_elements(input_shape(n, 0)),
                     .zero = *(const int *)n->attributes};
    if (op_is(n->op, "to_float")) {
        job.floats = cuda_output(call, 0);
        job.bytes = call->inputs[0];
        job.is_signed = input_type(n, 0)->dtype == TRGA_I8;
        return cuda_launched(call, launch_to_float(&job, call->stream->queue));
    }
    job.floats = cuda_input(call, 0);
    if (op_is(n->op, "row_scales")) {
        job.scales = call->outputs[0];
        job.rows = shape_elements(output_shape(n, 0));
        return cuda_launched(call, launch_row_scales(&job, call->stream->queue));
    }
    job.bytes = call->outputs[0];
    job.scales = call->inputs[1];
    job.rows = shape_elements(input_shape(n, 1));
    return cuda_launched(call, launch_quantize(&job, call->stream->queue));
}

const cuda_kernel cuda_bytes = {.ops = "row_scales quantize to_float", .launch = convert};

static trga_status pool(const cuda_call *call) {
    const node *n = call->node;
    const integer_pool_attributes *a = n->attributes;
    const int64_t *from = input_shape(n, 0)->dims;
    const int64_t *to = output_shape(n, 0)->dims;
    integer_pool_job job = {.y = call->outputs[0],
                            .x = call->inputs[0],
                            .ratio = n->input_count > 1 ? call->inputs[1] : NULL,
                            .count = shape_elements(output_shape(n, 0)),
                            .channels = to[1],
                            .down = sliding_axis_of(&a->window, 0, from[2], to[2]),
                            .across = sliding_axis_of(&a->window, 1, from[3], to[3]),
                            .zero = a->zero};
    return cuda_launched(call, launch_integer_pool(&job, call->stream->queue));
}

const cuda_kernel cuda_integer_pool = {.ops = "integer_pool", .launch = pool};
