#include "ops/reduce.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rules.h"

static bool reduces(const node *n, int axis) {
    return (*(const axis_set *)n->attributes >> axis & 1U) != 0;
}

value *emit_reduce(const op *operation, value *x, axis_set axes) {
    return axes == 0 ? x : APPLY(operation, &axes, NULL, x);
}

value *emit_sum_to(value *x, const trga_shape *shape) {
    if (x == NULL) {
        return NULL;
    }
    int added = x->type.shape.rank - shape->rank;
    axis_set axes = 0;
    for (int axis = 0; axis < x->type.shape.rank; axis++) {
        int64_t wanted = axis < added ? 1 : shape->dims[axis - added];
        axes |= (axis_set)(x->type.shape.dims[axis] != wanted) << axis;
    }
    return emit_reshape(emit_reduce(&op_sum, x, axes), shape);
}

static trga_status reduce_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    for (int axis = 0; axis < type->shape.rank; axis++) {
        type->shape.dims[axis] = reduces(n, axis) ? 1 : type->shape.dims[axis];
    }
    return require_floats(n);
}

static void reduce(const kernel_call *call, double start, double (*fold)(double, double)) {
    const node *n = call->node;
    const trga_shape *kept = output_shape(n, 0);
    trga_shape folded = *input_shape(n, 0);
    for (int axis = 0; axis < folded.rank; axis++) {
        folded.dims[axis] = reduces(n, axis) ? folded.dims[axis] : 1;
    }
    strides x_walk = type_strides(input_type(n, 0));
    strides y_walk = type_strides(output_type(n, 0));
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(kept); i < count; i++) {
        int64_t first = strides_offset(kept, &x_walk, i);
        double result = start;
        for (int64_t j = 0, length = shape_elements(&folded); j < length; j++) {
            result = fold(result, x[first + strides_offset(&folded, &x_walk, j)]);
        }
        y[strides_offset(kept, &y_walk, i)] = (float)result;
    }
}

/* ---- sum ---- */

static value *sum_gradient(const node *n, value *dy, int index) {
    return emit_expand(dy, input_shape(n, index));
}

static int sum_label(const node *n, int operand, int axis) {
    return operand == 1 && reduces(n, axis) ? LABEL_WHOLE : axis;
}

static double plus(double a, double b) {
    return a + b;
}

static void sum_reference(const kernel_call *call) {
    reduce(call, 0, plus);
}

const op op_sum = {.name = "sum",
                   .attributes_size = sizeof(axis_set),
                   .infer = reduce_infer,
                   .precision = PRECISION_SUM,
                   .gradient = sum_gradient,
                   .label = sum_label,
                   .additive = true,
                   .layout = NEEDS_ONE_LAYOUT,
                   .reference = sum_reference};

/* ---- amax ---- */

static value *amax_gradient(const node *n, value *dy, int index) {
    value *winners = emit_binary(&op_equal, n->inputs[index], n->outputs[0]);
    value *ties = emit_reduce(&op_sum, winners, *(const axis_set *)n->attributes);
    return emit_binary(&op_mul, emit_binary(&op_div, dy, ties), winners);
}

static int amax_label(const node *n, int operand, int axis) {
    (void)operand;
    return reduces(n, axis) ? LABEL_WHOLE : axis;
}

static double greatest(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static void amax_reference(const kernel_call *call) {
    reduce(call, -INFINITY, greatest);
}

const op op_amax = {.name = "amax",
                    .attributes_size = sizeof(axis_set),
                    .infer = reduce_infer,
                    .gradient = amax_gradient,
                    .label = amax_label,
                    .layout = NEEDS_ONE_LAYOUT,
                    .reference = amax_reference};

/* ---- argmax ---- */

static trga_status argmax_infer(tensor_type *type, const node *n, int index) {
    const trga_shape *shape = input_shape(n, index);
    *type = (tensor_type){.dtype = TRGA_I64, .shape = shape_without(shape, shape->rank - 1)};
    return require_floats(n);
}

static void argmax_reference(const kernel_call *call) {
    const trga_shape *shape = input_shape(call->node, 0);
    int64_t length = shape->dims[shape->rank - 1];
    int64_t *places = call->outputs[0];
    for (int64_t row = 0, rows = shape_product(shape, 0, shape->rank - 1); row < rows; row++) {
        const float *x = (const float *)call->inputs[0] + row * length;
        places[row] = 0;
        for (int64_t i = 1; i < length; i++) {
            places[row] = x[i] > x[places[row]] ? i : places[row];
        }
    }
}

const op op_argmax = {
    .name = "argmax", .infer = argmax_infer, .label = label_rows, .reference = argmax_reference};
