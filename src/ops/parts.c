#include "ops/parts.h"

#include "base/dtype.h"
#include "graph/partition.h"
#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rules.h"

static const exchange_attributes among_parts = {.group = GROUP_TENSOR};

/* ---- lend and sum_parts ---- */

value *emit_sum_parts(value *x) {
    return APPLY(&op_sum_parts, &among_parts, NULL, x);
}

static value *sum_gradient(const node *n, value *dy, int index) {
    (void)index;
    return n->op == &op_lend ? emit_sum_parts(dy) : dy;
}

#define WHOLE_SIZED                                                                                \
    .infer = infer_like_input, .precision = PRECISION_MOVE, .gradient = sum_gradient,              \
    .label = label_broadcast, .additive = true

const op op_lend = {.name = "lend", WHOLE_SIZED, .training_only = true};

const op op_sum_parts = {.name = "sum_parts",
                         .attributes_size = sizeof(exchange_attributes),
                         WHOLE_SIZED,
                         .exchange = EXCHANGE_ALL_REDUCE};

/* ---- join_parts and take_part ---- */

value *emit_join_parts(value *x, axis_cut cut, cut_rank rank) {
    return APPLY(&op_join_parts, (&(part_attributes){among_parts, cut, rank}), NULL, x);
}

value *emit_take_part(value *x, axis_cut cut, cut_rank rank) {
    return APPLY(&op_take_part, (&(part_attributes){among_parts, cut, rank}), NULL, x);
}

static trga_status part_infer(tensor_type *type, const node *n, int index) {
    const part_attributes *a = n->attributes;
    *type = *input_type(n, index);
    type->shape.dims[a->cut.axis] = a->cut.outer * a->cut.units * a->cut.inner;
    type->shape = n->op == &op_take_part ? cut_shape(&type->shape, a->cut, a->rank) : type->shape;
    return TRGA_OK;
}

static value *part_gradient(const node *n, value *dy, int index) {
    (void)index;
    return APPLY(n->op == &op_take_part ? &op_join_parts : &op_take_part, n->attributes, NULL, dy);
}

static int part_label(const node *n, int operand, int axis) {
    (void)operand;
    return axis == ((const part_attributes *)n->attributes)->cut.axis ? LABEL_WHOLE : axis;
}

#define RESIZING                                                                                   \
    .attributes_size = sizeof(part_attributes), .infer = part_infer, .precision = PRECISION_MOVE,  \
    .gradient = part_gradient, .label = part_label, .additive = true

const op op_join_parts = {.name = "join_parts", RESIZING, .exchange = EXCHANGE_ALL_GATHER};
const op op_take_part = {.name = "take_part", RESIZING};

/* ---- Lowering ---- */

/* Collectives divide the first dimension. */
static value *joined(value *x, int axis, const part_attributes *a) {
    x = emit_transpose(x, 0, axis);
    if (x == NULL) {
        return NULL;
    }
    trga_shape whole = x->type.shape;
    whole.dims[0] = a->cut.units * a->cut.inner;
    exchange_attributes how = {.group = GROUP_TENSOR, .rows = a->cut.units};
    return emit_transpose(APPLY(&op_all_gather, &how, &whole, x), 0, axis);
}

static value *taken(value *x, int axis, const part_attributes *a) {
    range own = cut_units(a->cut, a->rank);
    slice_attributes slice = {axis, own.first * a->cut.inner, 1, own.count * a->cut.inner};
    return APPLY(&op_slice, &slice, NULL, x);
}

/* The blocks of a cut become rows of their own. */
static value *resized(const node *n) {
    const part_attributes *a = n->attributes;
    value *x = n->inputs[0];
    int axis = a->cut.axis;
    if (a->cut.outer > 1) {
        const trga_shape *shape = &x->type.shape;
        x = emit_reshape(x, &TRGA_SHAPE(shape_product(shape, 0, axis) * a->cut.outer,
                                        shape->dims[axis] / a->cut.outer,
                                        shape_product(shape, axis + 1, shape->rank)));
        axis = 1;
    }
    return emit_reshape((n->op == &op_join_parts ? joined : taken)(x, axis, a), output_shape(n, 0));
}

value *emit_lowered_parts(const node *n) {
    if (n->op == &op_sum_parts) {
        trga_dtype stored = output_type(n, 0)->dtype;
        value *wide = emit_cast(n->inputs[0], dtype_widened(stored));
        return emit_cast(APPLY(&op_all_reduce, &among_parts, NULL, wide), stored);
    }
    if (n->op == &op_join_parts || n->op == &op_take_part) {
        return resized(n);
    }
    return n->op == &op_lend ? n->inputs[0] : NULL;
}

/* ---- own_ids ---- */

value *emit_own_ids(value *ids, range own, int64_t otherwise) {
    return APPLY(&op_own_ids, (&(own_ids_attributes){own, otherwise}), NULL, ids);
}

static void own_ids_reference(const kernel_call *call) {
    const own_ids_attributes *a = call->node->attributes;
    const int64_t *ids = call->inputs[0];
    int64_t *places = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        bool is_own = ids[i] >= a->own.first && ids[i] < a->own.first + a->own.count;
        places[i] = is_own ? ids[i] - a->own.first : a->otherwise;
    }
}

const op op_own_ids = {.name = "own_ids",
                       .attributes_size = sizeof(own_ids_attributes),
                       .infer = infer_like_input,
                       .label = label_broadcast,
                       .reference = own_ids_reference};
