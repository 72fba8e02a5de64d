/* Looking up rows of a table, and adding their gradients back. */
#include "backends/cuda/kernels/embedding.h"

#include "backends/cuda/kernel_list.h"

static trga_status forward(const cuda_call *call) {
    const trga_shape *table = input_shape(call->node, 1);
    embedding_job job = {.ids = call->inputs[0],
                         .table = cuda_input(call, 1),
                         .to = outlet_of(call),
                         .count = shape_elements(input_shape(call->node, 0)),
                         .rows = table->dims[0],
                         .features = table->dims[1]};
    return cuda_launched(call, launch_embedding(&job, call->stream->queue));
}

const cuda_kernel cuda_embedding = {
    .ops = "embedding", .launch = forward, .can_fuse = outlet_can_fuse};

typedef struct backward_plan {
    size_t keys, spare_keys, starts, nodes; /* offsets in the workspace */
} backward_plan;

static trga_status prepare_backward(cuda_planning *p) {
    const trga_shape *table = output_shape(p->node, 0);
    int64_t count = shape_elements(input_shape(p->node, 1));
    if (max_i64(count, table->dims[0]) > UINT32_MAX) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "cuda cannot train a table %s with ids %s: the rows and the ids must each be "
                    "fewer than 2^32",
                    shape_text(table).chars, shape_text(input_shape(p->node, 1)).chars);
    }
    backward_plan *plan = p->plan;
    plan->keys = cuda_reserve(p, count * (int64_t)sizeof(uint64_t));
    plan->spare_keys = cuda_reserve(p, count * (int64_t)sizeof(uint64_t));
    plan->starts = cuda_reserve(p, (table->dims[0] + 1) * (int64_t)sizeof(uint32_t));
    plan->nodes =
        cuda_reserve(p, nodes_up_to(count, TREE_LEVELS) * table->dims[1] * (int64_t)sizeof(float));
    return TRGA_OK;
}

static trga_status backward(const cuda_call *call) {
    const backward_plan *plan = call->plan;
    const trga_shape *table = output_shape(call->node, 0);
    embedding_backward_job job = {.ids = call->inputs[1],
                                  .dy = cuda_input(call, 0),
                                  .to = outlet_of(call),
                                  .count = shape_elements(input_shape(call->node, 1)),
                                  .rows = table->dims[0],
                                  .features = table->dims[1],
                                  .padding_id = *(const int64_t *)call->node->attributes,
                                  .keys = cuda_reserved(call, plan->keys),
                                  .spare_keys = cuda_reserved(call, plan->spare_keys),
                                  .starts = cuda_reserved(call, plan->starts),
                                  .nodes = cuda_reserved(call, plan->nodes)};
    return cuda_launched(call, launch_embedding_backward(&job, call->stream->queue));
}

const cuda_kernel cuda_embedding_backward = {"embedding_backward", sizeof(backward_plan),
                                             prepare_backward, backward, outlet_can_fuse};
