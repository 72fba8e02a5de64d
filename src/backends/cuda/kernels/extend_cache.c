/* Writes new keys or values into attention's cache, at a place that only the device knows. */
#include "backends/cuda/kernels/extend_cache.h"

#include "backends/cuda/kernel_list.h"

static trga_status launch(const cuda_call *call) {
    const int64_t *cache = output_shape(call->node, 0)->dims;
    cache_job job = {cuda_output(call, 0),
                     cuda_input(call, 1),
                     call->inputs[2],
                     cache[0],
                     cache[1],
                     input_shape(call->node, 1)->dims[1],
                     cache[2]};
    return cuda_launched(call, launch_extend_cache(&job, call->stream->queue));
}

const cuda_kernel cuda_extend_cache = {.ops = "extend_cache", .launch = launch};
