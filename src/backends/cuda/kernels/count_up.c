/* Sample numbers and positions. */
#include "backends/cuda/kernels/count_up.h"

#include "backends/cuda/kernel_list.h"

static trga_status launch(const cuda_call *call) {
    count_up_job job = {call->outputs[0], call->inputs[0], output_shape(call->node, 0)->dims[0]};
    return cuda_launched(call, launch_count_up(&job, call->stream->queue));
}

const cuda_kernel cuda_count_up = {.ops = "count_up", .launch = launch};
