#include "ops/rules.h"

#include "base/dtype.h"

trga_status require_dtype(const node *n, int input, trga_dtype dtype) {
    const tensor_type *type = input_type(n, input);
    if (dtype_widened(type->dtype) != dtype_widened(dtype)) {
        return FAIL(TRGA_ERROR_INVALID, "operand %d, of shape %s, is %s but must be %s", input + 1,
                    shape_text(&type->shape).chars, trga_dtype_name(type->dtype),
                    trga_dtype_name(dtype));
    }
    return TRGA_OK;
}

trga_status require_floats(const node *n) {
    for (int i = 0; i < n->own_input_count; i++) {
        TRY(require_dtype(n, i, TRGA_F32));
    }
    return TRGA_OK;
}

trga_status infer_like_input(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    return TRGA_OK;
}

trga_status infer_given_shape(tensor_type *type, const node *n, int index) {
    (void)index;
    *type = (tensor_type){.dtype = TRGA_F32, .shape = n->shape};
    return require_floats(n);
}

value *gradient_from_joint(const node *n, value *joint, int index) {
    (void)n;
    return joint->producer->outputs[index];
}

int label_broadcast(const node *n, int operand, int axis) {
    const trga_shape *shape = &node_operand(n, operand)->type.shape;
    const trga_shape *result = output_shape(n, 0);
    int label = axis + result->rank - shape->rank;
    return shape->dims[axis] == result->dims[label] ? label : LABEL_WHOLE;
}

int label_rows(const node *n, int operand, int axis) {
    int rank = 0;
    for (int i = 0; i < n->input_count; i++) {
        rank = input_shape(n, i)->rank > rank ? input_shape(n, i)->rank : rank;
    }
    (void)operand;
    return axis < rank - 1 ? axis : LABEL_WHOLE;
}

int label_batch(const node *n, int operand, int axis) {
    (void)n;
    (void)operand;
    return axis == 0 ? 0 : LABEL_WHOLE;
}
