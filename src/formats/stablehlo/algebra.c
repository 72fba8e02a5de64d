#include "formats/stablehlo/algebra.h"

#include <inttypes.h>
#include <math.h>

/* ---- Shapes and types ---- */

hlo hlo_convert(hlo x, hlo_element element) {
    return x.element == element
               ? x
               : hlo_emit_plain((hlo_op){"convert", HLO_INPUTS(x)}, element, x.shape);
}

hlo hlo_reshape(hlo x, trga_shape shape) {
    return shape_equal(&x.shape, &shape)
               ? x
               : hlo_emit_plain((hlo_op){"reshape", HLO_INPUTS(x)}, x.element, shape);
}

hlo hlo_broadcast(hlo x, trga_shape shape) {
    if (shape_equal(&x.shape, &shape)) {
        return x;
    }
    int64_t axes[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        axes[axis] = axis + shape.rank - x.shape.rank;
    }
    return hlo_emit((hlo_op){"broadcast_in_dim", HLO_INPUTS(x)}, x.element, shape,
                    "broadcast_dimensions = %s", hlo_array(axes, x.shape.rank).chars);
}

hlo hlo_transpose(hlo x, permutation order) {
    trga_shape shape = x.shape;
    int64_t axes[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        axes[axis] = order.from[axis];
        shape.dims[axis] = x.shape.dims[order.from[axis]];
    }
    return hlo_emit((hlo_op){"transpose", HLO_INPUTS(x)}, x.element, shape, "permutation = %s",
                    hlo_array(axes, shape.rank).chars);
}

hlo hlo_slice(hlo x, slice_attributes slice) {
    trga_shape shape = x.shape;
    trga_shape ends = x.shape;
    int64_t starts[TRGA_MAX_RANK] = {0};
    int64_t steps[TRGA_MAX_RANK];
    for (int axis = 0; axis < TRGA_MAX_RANK; axis++) {
        steps[axis] = axis == slice.axis && slice.count > 1 ? slice.step : 1;
    }
    shape.dims[slice.axis] = slice.count;
    starts[slice.axis] = slice.start;
    ends.dims[slice.axis] = slice.start + (slice.count - 1) * steps[slice.axis] + 1;
    return hlo_emit((hlo_op){"slice", HLO_INPUTS(x)}, x.element, shape,
                    "start_indices = %s, limit_indices = %s, strides = %s",
                    hlo_array(starts, shape.rank).chars, hlo_array(ends.dims, shape.rank).chars,
                    hlo_array(steps, shape.rank).chars);
}

hlo hlo_concat(const hlo *parts, int count, int axis) {
    trga_shape shape = parts[0].shape;
    for (int i = 1; i < count; i++) {
        shape.dims[axis] += parts[i].shape.dims[axis];
    }
    return hlo_emit((hlo_op){"concatenate", .inputs = parts, .input_count = count},
                    parts[0].element, shape, "dimension = %d : i64", axis);
}

hlo hlo_row(hlo matrix, int index) {
    hlo row = hlo_slice(matrix, (slice_attributes){.start = index, .step = 1, .count = 1});
    return hlo_reshape(row, TRGA_SHAPE(matrix.shape.dims[1]));
}

hlo hlo_stack(hlo *rows, int count) {
    for (int i = 0; i < count; i++) {
        rows[i] = hlo_reshape(rows[i], TRGA_SHAPE(1, shape_elements(&rows[i].shape)));
    }
    return hlo_concat(rows, count, 0);
}

hlo hlo_pad(hlo x, double number, const hlo_padding *padding) {
    trga_shape shape = x.shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t gaps = max_i64(shape.dims[axis] - 1, 0);
        shape.dims[axis] +=
            padding->low[axis] + gaps * padding->between[axis] + padding->high[axis];
    }
    hlo filling = hlo_number(x, number);
    return hlo_emit((hlo_op){"pad", HLO_INPUTS(x, filling)}, x.element, shape,
                    "edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s",
                    hlo_array(padding->low, shape.rank).chars,
                    hlo_array(padding->high, shape.rank).chars,
                    hlo_array(padding->between, shape.rank).chars);
}

/* ---- Elementwise ---- */

hlo hlo_number(hlo like, double number) {
    hlo_element wide = like.element == HLO_BF16 ? HLO_F32 : like.element;
    return hlo_convert(hlo_scalar(like.writer, wide, number), like.element);
}

hlo hlo_unary(const char *name, hlo x) {
    return hlo_emit_plain((hlo_op){name, HLO_INPUTS(x)}, x.element, x.shape);
}

/* Gives them all one shape. */
static hlo_op elementwise(const char *name, hlo *inputs, int count) {
    trga_shape shape = inputs[0].shape;
    for (int i = 1; i < count; i++) {
        (void)shape_broadcast(&shape, &shape, &inputs[i].shape);
    }
    for (int i = 0; i < count; i++) {
        inputs[i] = hlo_broadcast(inputs[i], shape);
    }
    return (hlo_op){name, .inputs = inputs, .input_count = count};
}

hlo hlo_binary(const char *name, hlo a, hlo b) {
    hlo inputs[] = {a, b};
    hlo_op operation = elementwise(name, inputs, COUNT_OF(inputs));
    return hlo_emit_plain(operation, a.element, inputs[0].shape);
}

hlo hlo_compare(hlo a, const char *direction, hlo b) {
    hlo inputs[] = {a, b};
    hlo_op operation = elementwise("compare", inputs, COUNT_OF(inputs));
    return hlo_emit(operation, HLO_BOOL, inputs[0].shape,
                    "comparison_direction = #stablehlo<comparison_direction %s>", direction);
}

hlo hlo_select(hlo condition, hlo yes, hlo no) {
    hlo inputs[] = {condition, yes, no};
    hlo_op operation = elementwise("select", inputs, COUNT_OF(inputs));
    return hlo_emit_plain(operation, yes.element, inputs[0].shape);
}

/* ---- Sums ---- */

static hlo reduce(hlo x, axis_set axes, const char *joiner, double start) {
    trga_shape kept = x.shape;
    trga_shape left = TRGA_SCALAR;
    int64_t reduced[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < x.shape.rank; axis++) {
        if ((axes >> axis & 1U) != 0) {
            reduced[axis - left.rank] = axis;
            kept.dims[axis] = 1;
        } else {
            left.dims[left.rank++] = x.shape.dims[axis];
        }
    }
    hlo first = hlo_number(x, start);
    hlo y = hlo_emit((hlo_op){"reduce", HLO_INPUTS(x, first), .joiner = joiner}, HLO_F32, left,
                     "dimensions = %s", hlo_array(reduced, x.shape.rank - left.rank).chars);
    return hlo_reshape(y, kept);
}

hlo hlo_sum(hlo x, axis_set axes) {
    return reduce(x, axes, "add", 0);
}

hlo hlo_mean(hlo x, axis_set axes) {
    hlo sum = hlo_sum(x, axes);
    double count = (double)shape_elements(&x.shape) / (double)shape_elements(&sum.shape);
    return hlo_div(sum, hlo_number(sum, count));
}

hlo hlo_max(hlo x, axis_set axes) {
    return reduce(x, axes, "maximum", -INFINITY);
}

const char *hlo_precision(hlo input) {
    return input.element == HLO_F32
               ? "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
               : "precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision "
                 "DEFAULT>]";
}

hlo hlo_matmul(hlo a, bool transpose_a, hlo b, bool transpose_b) {
    int rank = a.shape.rank;
    int own_rank = b.shape.rank;
    trga_shape shape = a.shape;
    shape.dims[rank - 2] = a.shape.dims[rank - (transpose_a ? 1 : 2)];
    shape.dims[rank - 1] = b.shape.dims[own_rank - (transpose_b ? 2 : 1)];
    short_text shared = {""};
    for (int axis = 0; axis < own_rank - 2; axis++) {
        text_append(shared.chars, sizeof shared.chars, "%s%d", axis > 0 ? ", " : "", axis);
    }
    return hlo_emit((hlo_op){"dot_general", HLO_INPUTS(a, b)}, HLO_F32, shape,
                    "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [%s], "
                    "rhs_batching_dimensions = [%s], lhs_contracting_dimensions = [%d], "
                    "rhs_contracting_dimensions = [%d]>, %s",
                    shared.chars, shared.chars, rank - (transpose_a ? 2 : 1),
                    own_rank - (transpose_b ? 1 : 2), hlo_precision(a));
}

hlo hlo_look_up(hlo table, hlo ids) {
    int rank = ids.shape.rank;
    int64_t columns = table.shape.dims[1];
    return hlo_emit((hlo_op){"gather", HLO_INPUTS(table, ids)}, table.element,
                    shape_with(&ids.shape, rank, columns),
                    "dimension_numbers = #stablehlo.gather<offset_dims = [%d], "
                    "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = %d>, "
                    "slice_sizes = array<i64: 1, %" PRId64 ">",
                    rank, rank, columns);
}
