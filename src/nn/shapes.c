/* The builder's functions that rearrange a value. */
#include "base/numbers.h"
#include "nn/builder.h"
#include "ops/movement.h"

static trga_status fill_in(trga_shape *shape, const trga_shape *from) {
    trga_shape known = *shape;
    int open_axis = -1;
    for (int axis = 0; axis < shape->rank && axis < TRGA_MAX_RANK && open_axis < 0; axis++) {
        if (shape->dims[axis] == -1) {
            open_axis = axis;
            known.dims[axis] = 1;
        }
    }
    TRY(shape_check(&known, true));
    int64_t all = 0;
    int64_t others = 0;
    if (open_axis >= 0 && !(shape_symbolic_product(&all, from, 0, from->rank) &&
                            shape_symbolic_product(&others, &known, 0, known.rank) &&
                            dim_divide(&shape->dims[open_axis], all, others))) {
        return FAIL(TRGA_ERROR_INVALID, "%s cannot be made %s at every batch size",
                    shape_text(from).chars, shape_text(shape).chars);
    }
    return TRGA_OK;
}

trga_value *trga_reshape(trga_value *x, trga_shape shape) {
    if (!usable(x)) {
        return NULL;
    }
    trga_status status = fill_in(&shape, &x->type.shape);
    if (status != TRGA_OK) {
        error_prefix("reshape");
        return graph_fail(x->graph, status);
    }
    return emit_reshape(x, &shape);
}

trga_value *trga_flatten(trga_value *x, int axis) {
    if (!usable(x) || !builder_axis(&axis, x, "flatten")) {
        return NULL;
    }
    trga_shape shape = x->type.shape;
    if (!shape_symbolic_product(&shape.dims[axis], &x->type.shape, axis, shape.rank)) {
        return GRAPH_FAIL(x->graph, "flatten: %s has a symbol twice, which cannot be joined",
                          shape_text(&x->type.shape).chars);
    }
    shape.rank = axis + 1;
    return emit_reshape(x, &shape);
}

trga_value *trga_transpose(trga_value *x, int axis, int other_axis) {
    if (!usable(x) || !builder_axis(&axis, x, "transpose") ||
        !builder_axis(&other_axis, x, "transpose")) {
        return NULL;
    }
    return emit_transpose(x, axis, other_axis);
}

trga_value *trga_concat(trga_value *const *values, int count, int axis) {
    if (values == NULL || count < 1 ||
        (usable(values[0]) && !builder_axis(&axis, values[0], "concat"))) {
        return NULL;
    }
    return graph_apply(&op_concat, &axis, NULL, values, count);
}

/* As Python reads one end of a slice. */
static int64_t clip(int64_t index, int64_t length) {
    return index < 0 ? max_i64(index + length, 0) : min_i64(index, length);
}

trga_value *trga_slice(trga_value *x, int axis, int64_t start, int64_t end, int64_t step) {
    if (!usable(x) || !builder_axis(&axis, x, "slice")) {
        return NULL;
    }
    int64_t length = x->type.shape.dims[axis];
    if (length == TRGA_SEQUENCE && start >= 0 && end >= 0 && end <= SHAPE_MAX_ELEMENTS) {
        definition *d = x->graph->definition;
        d->shortest_sequence = max_i64(d->shortest_sequence, end);
        length = end;
    }
    if (dim_is_symbolic(length) || step < 1) {
        return GRAPH_FAIL(x->graph,
                          "slice of %s: the step must be positive, and axis %d not the batch; "
                          "along the sequence, both ends count from its start",
                          shape_text(&x->type.shape).chars, axis);
    }
    start = clip(start, length);
    step = min_i64(step, max_i64(length, 1));
    slice_attributes slice = {axis, start, step,
                              ceil_div(max_i64(clip(end, length) - start, 0), step)};
    return APPLY(&op_slice, &slice, NULL, x);
}
