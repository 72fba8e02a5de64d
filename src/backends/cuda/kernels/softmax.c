/* Softmax and cross-entropy. */
#include "backends/cuda/kernels/softmax.h"

#include "backends/cuda/kernel_list.h"
#include "ops/parts.h"
#include "triga/graph.h"

static trga_status softmax(const cuda_call *call) {
    softmax_job job = {cuda_input(call, 0), cuda_output(call, 0),
                       tile_last_axis(input_shape(call->node, 0)),
                       op_is(call->node->op, "log_softmax")};
    return cuda_launched(call, launch_softmax(&job, call->stream->queue));
}

const cuda_kernel cuda_softmax = {.ops = "softmax log_softmax", .launch = softmax};

static trga_status cross_entropy(const cuda_call *call) {
    cross_entropy_job job = {.logits = cuda_input(call, 0),
                             .labels = call->inputs[1],
                             .y = cuda_output(call, 0),
                             .tiles = tile_last_axis(input_shape(call->node, 0)),
                             .ignored_label = TRGA_IGNORE_LABEL,
                             .smoothing = *(const float *)call->node->attributes};
    if (op_is(call->node->op, "cross_entropy_backward")) {
        job.dloss = cuda_input(call, 2);
    }
    return cuda_launched(call, launch_cross_entropy(&job, call->stream->queue));
}

const cuda_kernel cuda_cross_entropy = {.ops = "cross_entropy cross_entropy_backward",
                                        .launch = cross_entropy};

static trga_status label_weight(const cuda_call *call) {
    label_weight_job job = {.labels = call->inputs[0],
                            .y = cuda_output(call, 0),
                            .count = shape_elements(output_shape(call->node, 0)),
                            .ignored_label = TRGA_IGNORE_LABEL};
    if (call->node->own_input_count == 2) {
        job.of_classes = cuda_input(call, 1);
        job.classes = input_shape(call->node, 1)->dims[0];
    }
    return cuda_launched(call, launch_label_weight(&job, call->stream->queue));
}

const cuda_kernel cuda_label_weight = {.ops = "label_weight", .launch = label_weight};

static trga_status class_terms(const cuda_call *call) {
    bool backward = op_is(call->node->op, "class_terms_backward");
    class_terms_job job = {.logits = cuda_input(call, 0),
                           .labels = call->inputs[1],
                           .terms = backward ? call->inputs[2] : call->outputs[0],
                           .dterms = backward ? call->inputs[3] : NULL,
                           .dlogits = cuda_output(call, 0),
                           .tiles = tile_last_axis(input_shape(call->node, 0))};
    return cuda_launched(call, launch_class_terms(&job, call->stream->queue));
}

const cuda_kernel cuda_class_terms = {.ops = "class_terms class_terms_backward",
                                      .launch = class_terms};

static trga_status own_ids(const cuda_call *call) {
    const own_ids_attributes *a = call->node->attributes;
    own_ids_job job = {call->inputs[0], call->outputs[0],
                       shape_elements(output_shape(call->node, 0)), a->otherwise, a->own};
    return cuda_launched(call, launch_own_ids(&job, call->stream->queue));
}

const cuda_kernel cuda_own_ids = {.ops = "own_ids", .launch = own_ids};
