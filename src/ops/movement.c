#include "ops/movement.h"

#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "graph/placement.h"
#include "ops/reduce.h"
#include "ops/rules.h"

/* Narrows one side of a copy to a slice of it. */
static void narrow(strides *walk, int64_t *offset, const slice_attributes *slice) {
    *offset = slice->start * walk->of[slice->axis];
    walk->of[slice->axis] *= slice->step;
}

/* The part of a concat's output that input `index` fills. */
static slice_attributes concat_part(const node *n, int index) {
    slice_attributes part = {.axis = *(const int *)n->attributes, .step = 1};
    for (int i = 0; i <= index; i++) {
        part.start += part.count;
        part.count = input_shape(n, i)->dims[part.axis];
    }
    return part;
}

strided_copy movement_of(const node *n, int index) {
    const tensor_type *from = input_type(n, index);
    const tensor_type *to = output_type(n, 0);
    strided_copy copy = {.shape = to->shape, .from = type_strides(from), .to = type_strides(to)};
    if (n->op == &op_reshape) {
        copy.from = copy.to;
    } else if (n->op == &op_expand) {
        copy.from = type_broadcast_strides(from, &to->shape);
    } else if (n->op == &op_permute) {
        const permutation *order = n->attributes;
        strides own = copy.from;
        for (int axis = 0; axis < to->shape.rank; axis++) {
            copy.from.of[axis] = own.of[order->from[axis]];
        }
    } else if (n->op == &op_slice) {
        narrow(&copy.from, &copy.from_offset, n->attributes);
    } else if (n->op == &op_slice_backward) {
        copy.shape = from->shape;
        narrow(&copy.to, &copy.to_offset, n->attributes);
    } else if (n->op == &op_concat) {
        slice_attributes part = concat_part(n, index);
        copy.shape = from->shape;
        narrow(&copy.to, &copy.to_offset, &part);
    }
    return copy;
}

static bool moves_nothing(const node *n) {
    strided_copy copy = movement_of(n, 0);
    return type_bytes(input_type(n, 0)) == type_bytes(output_type(n, 0)) &&
           strides_equal(&copy.shape, &copy.from, &copy.to);
}

static void move(const kernel_call *call) {
    int64_t size = (int64_t)dtype_size(output_type(call->node, 0)->dtype);
    for (int input = 0; input < call->node->own_input_count; input++) {
        strided_copy copy = movement_of(call->node, input);
        for (int64_t i = 0, count = shape_elements(&copy.shape); i < count; i++) {
            int64_t from = copy.from_offset + strides_offset(&copy.shape, &copy.from, i);
            int64_t to = copy.to_offset + strides_offset(&copy.shape, &copy.to, i);
            memcpy((char *)call->outputs[0] + to * size,
                   (const char *)call->inputs[input] + from * size, (size_t)size);
        }
    }
}

/* ---- copy, detach, fill ---- */

static value *copy_gradient(const node *n, value *dy, int index) {
    (void)n;
    (void)index;
    return dy;
}

const op op_copy = {.name = "copy",
                    .infer = infer_like_input,
                    .precision = PRECISION_MOVE,
                    .gradient = copy_gradient,
                    .label = label_broadcast,
                    .additive = true,
                    .layout = NEEDS_NOTHING,
                    .is_view = moves_nothing,
                    .reference = move};

const op op_detach = {.name = "detach",
                      .infer = infer_like_input,
                      .precision = PRECISION_MOVE,
                      .label = label_broadcast,
                      .additive = true,
                      .layout = NEEDS_ONE_LAYOUT,
                      .is_view = moves_nothing,
                      .reference = move};

value *emit_store(value *x, layout order, home at) {
    value *stored = APPLY(&op_copy, NULL, NULL, x);
    if (stored != NULL) {
        stored->type.layout = order;
        stored->home = at;
    }
    return stored;
}

static void fill(const kernel_call *call) {
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        y[i] = *(const float *)call->node->attributes;
    }
}

const op op_fill = {.name = "fill",
                    .attributes_size = sizeof(float),
                    .infer = infer_given_shape,
                    .label = label_broadcast,
                    .reference = fill};

value *emit_fill(graph *g, const trga_shape *shape, double number) {
    float rounded = (float)number;
    return graph_add(g, &(node_spec){.op = &op_fill, .attributes = &rounded, .shape = shape});
}

value *emit_scalar(graph *g, double number) {
    return emit_fill(g, &TRGA_SCALAR, number);
}

/* ---- reshape ---- */

/* The product of the dimensions before `end`: `factor` times powers of the two symbols. */
typedef struct extent {
    int64_t factor;
    int batches, sequences;
} extent;

static extent extent_before(const trga_shape *shape, int end) {
    extent product = {1, 0, 0};
    for (int axis = 0; axis < end; axis++) {
        product.factor *= dim_resolve(shape->dims[axis], (batch_dims){1, 1});
        product.batches += dim_has_batch(shape->dims[axis]);
        product.sequences += dim_has_sequence(shape->dims[axis]);
    }
    return product;
}

static bool extents_equal(extent a, extent b) {
    return a.factor == b.factor &&
           ((a.batches == b.batches && a.sequences == b.sequences) || a.factor == 0);
}

static trga_status reshape_infer(tensor_type *type, const node *n, int index) {
    const trga_shape *from = input_shape(n, index);
    if (!extents_equal(extent_before(from, from->rank), extent_before(&n->shape, n->shape.rank))) {
        return FAIL(TRGA_ERROR_INVALID, "%s cannot be made %s at every batch size",
                    shape_text(from).chars, shape_text(&n->shape).chars);
    }
    *type = (tensor_type){.dtype = input_type(n, 0)->dtype, .shape = n->shape};
    return TRGA_OK;
}

static value *reshape_gradient(const node *n, value *dy, int index) {
    return emit_reshape(dy, input_shape(n, index));
}

/* Rows of the batch stay rows if as many elements come before that dimension on both sides. */
static int reshape_label(const node *n, int operand, int axis) {
    const trga_shape *own = &node_operand(n, operand)->type.shape;
    const trga_shape *other = &node_operand(n, 1 - operand)->type.shape;
    extent before = extent_before(own, axis);
    for (int twin = 0; dim_has_batch(own->dims[axis]) && twin < other->rank; twin++) {
        extent theirs = extent_before(other, twin);
        if (dim_has_batch(other->dims[twin]) && theirs.batches == before.batches &&
            extents_equal(theirs, before)) {
            return before.batches;
        }
    }
    return LABEL_WHOLE;
}

/* The units stay together if one dimension of the other side has them all. If it ends among them,
 * as when features become heads, they are made as large as what follows it. */
static bool reshape_carry(axis_cut *cuts, const node *n, int operand) {
    const trga_shape *other = &node_operand(n, 1 - operand)->type.shape;
    axis_cut *own = &cuts[operand];
    extent before = extent_before(&node_operand(n, operand)->type.shape, own->axis);
    before.factor *= own->outer;
    for (int axis = 0; axis < other->rank; axis++) {
        extent start = extent_before(other, axis);
        int64_t outer = start.factor > 0 ? before.factor / start.factor : 0;
        start.factor *= outer;
        if (outer == 0 || !extents_equal(start, before) || other->dims[axis] <= outer ||
            other->dims[axis] % outer != 0) {
            continue;
        }
        int64_t room = other->dims[axis] / outer;
        if (room < own->units && own->units * own->inner % room == 0) {
            *own = (axis_cut){own->axis, own->outer, room, own->units * own->inner / room};
        }
        cuts[1 - operand] = (axis_cut){axis, outer, own->units, room / own->units};
        return room % own->units == 0;
    }
    return false;
}

const op op_reshape = {.name = "reshape",
                       .infer = reshape_infer,
                       .precision = PRECISION_MOVE,
                       .gradient = reshape_gradient,
                       .label = reshape_label,
                       .cut = {.carry = reshape_carry},
                       .additive = true,
                       .is_view = moves_nothing,
                       .reference = move};

value *emit_reshape(value *x, const trga_shape *shape) {
    return x == NULL || shape_equal(&x->type.shape, shape) ? x : APPLY(&op_reshape, NULL, shape, x);
}

/* ---- expand ---- */

static trga_status expand_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    if (!shape_broadcast(&type->shape, &type->shape, &n->shape) ||
        !shape_equal(&type->shape, &n->shape)) {
        return FAIL(TRGA_ERROR_INVALID, "%s does not broadcast to %s",
                    shape_text(input_shape(n, 0)).chars, shape_text(&n->shape).chars);
    }
    return TRGA_OK;
}

static value *expand_gradient(const node *n, value *dy, int index) {
    return emit_sum_to(dy, input_shape(n, index));
}

const op op_expand = {.name = "expand",
                      .infer = expand_infer,
                      .precision = PRECISION_MOVE,
                      .gradient = expand_gradient,
                      .label = label_broadcast,
                      .additive = true,
                      .layout = NEEDS_ONE_LAYOUT,
                      .is_view = moves_nothing,
                      .reference = move};

value *emit_expand(value *x, const trga_shape *shape) {
    return x == NULL || shape_equal(&x->type.shape, shape) ? x : APPLY(&op_expand, NULL, shape, x);
}

/* ---- permute ---- */

static trga_status permute_infer(tensor_type *type, const node *n, int index) {
    const permutation *order = n->attributes;
    *type = *input_type(n, index);
    for (int axis = 0; axis < type->shape.rank; axis++) {
        type->shape.dims[axis] = input_shape(n, 0)->dims[order->from[axis]];
    }
    return TRGA_OK;
}

static value *permute_gradient(const node *n, value *dy, int index) {
    const permutation *order = n->attributes;
    permutation inverse = {{0}};
    for (int axis = 0; axis < input_shape(n, index)->rank; axis++) {
        inverse.from[order->from[axis]] = axis;
    }
    return APPLY(&op_permute, &inverse, NULL, dy);
}

static int permute_label(const node *n, int operand, int axis) {
    return operand == 0 ? axis : ((const permutation *)n->attributes)->from[axis];
}

const op op_permute = {.name = "permute",
                       .attributes_size = sizeof(permutation),
                       .infer = permute_infer,
                       .precision = PRECISION_MOVE,
                       .gradient = permute_gradient,
                       .label = permute_label,
                       .additive = true,
                       .layout = NEEDS_NOTHING,
                       .is_view = moves_nothing,
                       .reference = move};

value *emit_transpose(value *x, int axis, int other_axis) {
    permutation order;
    for (int i = 0; i < TRGA_MAX_RANK; i++) {
        order.from[i] = i;
    }
    order.from[axis] = other_axis;
    order.from[other_axis] = axis;
    return axis == other_axis ? x : APPLY(&op_permute, &order, NULL, x);
}

/* ---- slice and concat, whose attributes both begin with the axis ---- */

static int label_other_axes(const node *n, int operand, int axis) {
    (void)operand;
    return axis == *(const int *)n->attributes ? LABEL_WHOLE : axis;
}

static trga_status slice_infer(tensor_type *type, const node *n, int index) {
    const slice_attributes *slice = n->attributes;
    *type = *input_type(n, index);
    type->shape.dims[slice->axis] = slice->count;
    return TRGA_OK;
}

static value *slice_gradient(const node *n, value *dy, int index) {
    return APPLY(&op_slice_backward, n->attributes, input_shape(n, index), dy);
}

/* A slice that is one of several equal blocks, such as a packed query, takes one block of the cut.
 */
static bool slice_carry(axis_cut *cuts, const node *n, int operand) {
    const slice_attributes *slice = n->attributes;
    axis_cut given = cuts[operand];
    if (given.axis != slice->axis) {
        return carry_by_labels(cuts, n, operand);
    }
    int64_t length = input_shape(n, 0)->dims[slice->axis];
    if (slice->step != 1 || slice->count < 1 || length < 1 || length % slice->count != 0 ||
        slice->start % slice->count != 0) {
        return false;
    }
    if (given.units * given.inner != slice->count) {
        given = cut_finely(output_shape(n, 0), slice->axis);
    }
    cuts[0] = cuts[1] = given;
    cuts[0].outer = length / slice->count;
    cuts[1].outer = 1;
    return true;
}

static value *slice_part(const node *n, value *const *parts, const axis_cut *cuts, cut_rank rank) {
    slice_attributes slice = *(const slice_attributes *)n->attributes;
    if (cuts[1].axis == slice.axis) {
        int64_t block = slice.start / slice.count;
        slice.count = cut_units(cuts[1], rank).count * cuts[1].inner;
        slice.start = block * slice.count;
    }
    return APPLY(&op_slice, &slice, NULL, parts[0]);
}

const op op_slice = {.name = "slice",
                     .attributes_size = sizeof(slice_attributes),
                     .infer = slice_infer,
                     .precision = PRECISION_MOVE,
                     .gradient = slice_gradient,
                     .label = label_other_axes,
                     .cut = {.carry = slice_carry, .emit = slice_part},
                     .additive = true,
                     .layout = NEEDS_ONE_LAYOUT,
                     .reference = move};

static void zero_and_move(const kernel_call *call) {
    memset(call->outputs[0], 0, type_bytes(output_type(call->node, 0)));
    move(call);
}

const op op_slice_backward = {.name = "slice_backward",
                              .attributes_size = sizeof(slice_attributes),
                              .infer = infer_given_shape,
                              .precision = PRECISION_MOVE,
                              .label = label_other_axes,
                              .additive = true,
                              .layout = NEEDS_ONE_LAYOUT,
                              .reference = zero_and_move};

static trga_status concat_infer(tensor_type *type, const node *n, int index) {
    int axis = *(const int *)n->attributes;
    *type = *input_type(n, index);
    int64_t length = 0;
    for (int i = 0; i < n->own_input_count; i++) {
        const trga_shape *shape = input_shape(n, i);
        type->shape.dims[axis] = shape->dims[axis];
        if (!shape_equal(shape, &type->shape) || dim_is_symbolic(shape->dims[axis])) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s and %s must agree in all but axis %d, whose length must be known",
                        shape_text(input_shape(n, 0)).chars, shape_text(shape).chars, axis);
        }
        TRY(require_dtype(n, i, type->dtype));
        length = min_i64(length + shape->dims[axis], SHAPE_MAX_ELEMENTS + 1);
    }
    type->shape.dims[axis] = length;
    return TRGA_OK;
}

static value *concat_gradient(const node *n, value *dy, int index) {
    slice_attributes part = concat_part(n, index);
    return APPLY(&op_slice, &part, NULL, dy);
}

const op op_concat = {.name = "concat",
                      .attributes_size = sizeof(int),
                      .infer = concat_infer,
                      .precision = PRECISION_MOVE,
                      .gradient = concat_gradient,
                      .label = label_other_axes,
                      .additive = true,
                      .layout = NEEDS_ONE_LAYOUT,
                      .reference = move};

/* ---- The gradient of a value that is cut into parts ---- */

static const slice_attributes *plain_slice(const value *term) {
    bool is_slice =
        term != NULL && term->producer != NULL && term->producer->op == &op_slice_backward;
    const slice_attributes *slice = is_slice ? term->producer->attributes : NULL;
    return slice != NULL && slice->step == 1 ? slice : NULL;
}

value *emit_adjoining_slices(value *first, value *second) {
    enum { MOST_PARTS = 8 };
    const slice_attributes *a = plain_slice(first);
    const slice_attributes *b = plain_slice(second);
    if (a == NULL || b == NULL || a->axis != b->axis || a->start + a->count != b->start) {
        return NULL;
    }
    value *parts[MOST_PARTS] = {first->producer->inputs[0], second->producer->inputs[0]};
    int count = 2;
    const node *rest = parts[1]->producer;
    if (rest != NULL && rest->op == &op_concat && *(const int *)rest->attributes == a->axis &&
        rest->input_count < MOST_PARTS) {
        memcpy(parts + 1, rest->inputs, (size_t)rest->input_count * sizeof(value *));
        count = 1 + rest->input_count;
    }
    value *joined = graph_apply(&op_concat, &a->axis, NULL, parts, count);
    slice_attributes both = {a->axis, a->start, 1, a->count + b->count};
    bool whole = both.count == first->type.shape.dims[a->axis];
    return whole ? joined : APPLY(&op_slice_backward, &both, &first->type.shape, joined);
}
