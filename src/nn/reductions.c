/* The builder's reductions and softmax. */
#include "nn/builder.h"
#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

static axis_set all_axes(const value *x) {
    return (1U << x->type.shape.rank) - 1;
}

static trga_shape select_dims(const value *x, axis_set axes) {
    trga_shape shape = {0};
    for (int axis = 0; axis < x->type.shape.rank; axis++) {
        if ((axes >> axis & 1U) != 0) {
            shape.dims[shape.rank++] = x->type.shape.dims[axis];
        }
    }
    return shape;
}

static bool read_axes(axis_set *axes, const value *x, int axis, const char *what) {
    if (!usable(x) || (axis != TRGA_ALL_AXES && !builder_axis(&axis, x, what))) {
        return false;
    }
    *axes = axis == TRGA_ALL_AXES ? all_axes(x) : 1U << axis;
    return true;
}

static value *reduce(const op *operation, value *x, axis_set axes, bool keep) {
    value *y = emit_reduce(operation, x, axes);
    trga_shape rest = select_dims(x, ~axes);
    return keep ? y : emit_reshape(y, &rest);
}

value *builder_weighted_mean(value *sum, value *weights) {
    if (weights == NULL) {
        return NULL;
    }
    value *count = reduce(&op_sum, weights, all_axes(weights), false);
    if (shape_batch_axis(&weights->type.shape) >= 0) {
        count = APPLY(&op_batch_total, NULL, NULL, count);
    }
    return emit_binary(&op_mul, sum, emit_unary(&op_inverse, count));
}

trga_value *trga_sum(trga_value *x, int axis, bool keep) {
    axis_set axes = 0;
    return read_axes(&axes, x, axis, "sum") ? reduce(&op_sum, x, axes, keep) : NULL;
}

trga_value *trga_mean(trga_value *x, int axis, bool keep) {
    axis_set axes = 0;
    if (!read_axes(&axes, x, axis, "mean")) {
        return NULL;
    }
    value *sum = reduce(&op_sum, x, axes, keep);

    /* Only the batch has to be counted; the other dimensions are known. */
    trga_shape reduced = select_dims(x, axes);
    trga_shape counted = {0};
    double known = 1;
    for (int i = 0; i < reduced.rank; i++) {
        if (dim_is_symbolic(reduced.dims[i])) {
            counted.dims[counted.rank++] = reduced.dims[i];
        } else {
            known *= (double)reduced.dims[i];
        }
    }
    if (counted.rank > 0) {
        sum = builder_weighted_mean(sum, emit_fill(x->graph, &counted, 1));
    }
    return known != 1 ? emit_binary(&op_div, sum, emit_scalar(x->graph, known)) : sum;
}

static value *greatest(value *x, int axis, bool keep, const char *what) {
    axis_set axes = 0;
    if (!read_axes(&axes, x, axis, what)) {
        return NULL;
    }
    trga_shape reduced = select_dims(x, axes);
    for (int i = 0; i < reduced.rank; i++) {
        if (reduced.dims[i] == 0) {
            return GRAPH_FAIL(x->graph, "%s: %s has no elements to choose from", what,
                              shape_text(&x->type.shape).chars);
        }
    }
    return reduce(&op_amax, x, axes, keep);
}

trga_value *trga_amax(trga_value *x, int axis, bool keep) {
    return greatest(x, axis, keep, "amax");
}

trga_value *trga_amin(trga_value *x, int axis, bool keep) {
    return trga_neg(greatest(trga_neg(x), axis, keep, "amin"));
}

static value *along_axis(const op *operation, value *x, int axis) {
    if (!usable(x) || !builder_axis(&axis, x, operation->name)) {
        return NULL;
    }
    int last = x->type.shape.rank - 1;
    return emit_transpose(emit_unary(operation, emit_transpose(x, axis, last)), axis, last);
}

trga_value *trga_softmax(trga_value *x, int axis) {
    return along_axis(&op_softmax, x, axis);
}

trga_value *trga_log_softmax(trga_value *x, int axis) {
    return along_axis(&op_log_softmax, x, axis);
}
