#include "backends/cuda/kernels/outlet.h"

static bool lies_as_output(const node *n, int input) {
    strides own = type_broadcast_strides(input_type(n, input), output_shape(n, 0));
    strides output = type_strides(output_type(n, 0));
    return strides_equal(output_shape(n, 0), &own, &output);
}

bool outlet_can_fuse(const node *n, const gpu *g) {
    (void)g;
    for (int i = 0; i < n->step_count; i++) {
        const fused_step *step = &n->steps[i];
        bool adds = op_is(step->op, "add");
        bool rectifies =
            op_is(step->op, "relu") || (op_is(step->op, "relu_backward") && !step->operand_first);
        bool in_order = adds ? i == 0 : rectifies && i == n->step_count - 1;
        if (!in_order || (step->operand >= 0 && !lies_as_output(n, step->operand))) {
            return false;
        }
    }
    return true;
}

outlet outlet_of(const cuda_call *call) {
    outlet to = {.y = cuda_output(call, 0)};
    for (int i = 0; i < call->node->step_count; i++) {
        const fused_step *step = &call->node->steps[i];
        if (op_is(step->op, "add")) {
            to.addend = cuda_input(call, step->operand);
        } else if (op_is(step->op, "relu")) {
            to.relu = true;
        } else {
            to.gate = cuda_input(call, step->operand);
        }
    }
    return to;
}
