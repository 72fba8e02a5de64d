/* The rules of products and norms. They make the nodes that the builder's layers do, so that every
 * pass knows them. */
#include "formats/onnx/importer.h"
#include "ops/elementwise.h"
#include "ops/layer_norm.h"
#include "ops/matmul.h"
#include "ops/movement.h"

/* ---- Products ---- */

static bool is_weight(const term *t, size_t rank) {
    return t->parameter != NULL && t->parameter->stored->n_dims == rank;
}

/* `transposed` is whether the product takes the transpose of `weight`. */
static value *linear(step *s, value *x, term *weight, bool transposed, term *bias) {
    if (!usable(x)) {
        return NULL;
    }
    layer l = layer_named(s->im, x, "linear", weight);
    term *matrix = weight->parameter != weight ? weight->producer->in[0] : weight;
    value *y = emit_matmul(x, false, layer_operand(&l, s->im, matrix, ROLE_LAYER_WEIGHT),
                           transposed != (matrix != weight));
    if (bias != NULL) {
        y = trga_add(y, layer_operand(&l, s->im, bias, ROLE_LAYER_BIAS));
    }
    return layer_finish(&l, y);
}

term *take_next_vector(step **s, const char *op_type) {
    step *next = sole_consumer(*s, op_type);
    term *vector = next != NULL && next->in_count == 2 && !next->is_postponed
                       ? other_operand(next, (*s)->out[0])
                       : NULL;
    if (vector == NULL || !is_weight(vector, 1)) {
        return NULL;
    }
    *s = next;
    return vector;
}

value *finish_at(step *first, step *last, value *y) {
    for (step *s = first; s != last;) {
        s = s->out[0]->consumer;
        s->is_done = true;
        s->out[0]->value = y;
    }
    return y;
}

/* A vector is a matrix of one row on the left, and of one column on the right. */
static value *any_product(value *a, value *b) {
    if (!usable(a) || !usable(b)) {
        return NULL;
    }
    bool row = a->type.shape.rank == 1;
    bool column = b->type.shape.rank == 1;
    value *y = trga_matmul(row ? reshaped(a, shape_with(&a->type.shape, 0, 1)) : a,
                           column ? reshaped(b, shape_with(&b->type.shape, 1, 1)) : b);
    trga_shape shape = trga_value_shape(y);
    shape = y != NULL && row ? shape_without(&shape, shape.rank - 2) : shape;
    shape = y != NULL && column ? shape_without(&shape, shape.rank - 1) : shape;
    return reshaped(y, shape);
}

static value *build_matmul(step *s) {
    value *attended = build_attention(s);
    value *x = attended != NULL ? attended : value_of(s->im, s->in[0]);
    if (attended != NULL || !usable(x)) {
        return attended;
    }
    if (!is_weight(s->in[1], 2) || x->type.shape.rank < 2) {
        return any_product(x, value_of(s->im, s->in[1]));
    }
    step *last = s;
    term *bias = take_next_vector(&last, "Add");
    return finish_at(s, last, linear(s, x, s->in[1], false, bias));
}

static value *general_product(step *s, value *x) {
    bool transposed = onnx_integer(s->node, "transB", 0) != 0;
    double alpha = onnx_float(s->node, "alpha", 1);
    double beta = onnx_float(s->node, "beta", 1);
    term *bias = operand(s, 2);
    if (is_weight(s->in[1], 2) && alpha == 1 && beta == 1) {
        return linear(s, x, s->in[1], transposed, bias);
    }
    value *y = emit_scale(emit_matmul(x, false, value_of(s->im, s->in[1]), transposed), alpha);
    return bias != NULL ? trga_add(y, emit_scale(value_of(s->im, bias), beta)) : y;
}

static value *build_gemm(step *s) {
    value *x = value_of(s->im, s->in[0]);
    trga_shape other;
    if (!usable(x) || !step_check(s, shape_at(&other, s->in[1], 0))) {
        return NULL;
    }
    int rank = x->type.shape.rank;
    if (rank == 0 || other.rank != 2) {
        return GRAPH_FAIL(x->graph, "it multiplies rows by a matrix");
    }
    if (rank == 1) {
        value *y = general_product(s, reshaped(x, shape_with(&x->type.shape, 0, 1)));
        return reshaped(y, TRGA_SHAPE(trga_value_shape(y).dims[1]));
    }
    bool transposed = onnx_integer(s->node, "transA", 0) != 0;
    return general_product(s, transposed ? emit_transpose(x, rank - 2, rank - 1) : x);
}

/* ---- Norms ---- */

value *layer_norm_of(importer *im, value *x, int axis, term *weight, term *bias, double epsilon) {
    trga_shape shape = x->type.shape;
    if (shape_has_symbols(&shape, axis) || !(epsilon >= 0)) {
        return GRAPH_FAIL(im->graph, "the lengths that it normalizes must be fixed, and epsilon "
                                     "not be negative");
    }
    layer l = layer_named(im, x, "layer_norm", weight);
    trga_shape features = {shape.rank - axis, {0}};
    for (int i = 0; i < features.rank; i++) {
        features.dims[i] = shape.dims[axis + i];
    }
    trga_shape rows = shape;
    rows.dims[axis] = shape_elements(&features);
    rows.rank = axis + 1;
    value *both[] = {layer_operand(&l, im, weight, ROLE_OTHER),
                     bias != NULL ? layer_operand(&l, im, bias, ROLE_OTHER)
                                  : emit_scalar(im->graph, 0)};
    for (int i = 0; i < COUNT_OF(both); i++) {
        both[i] = reshaped(emit_expand(both[i], &features), TRGA_SHAPE(rows.dims[axis]));
    }
    value *y = APPLY(&op_layer_norm, &epsilon, NULL, reshaped(x, rows), both[0], both[1]);
    return layer_finish(&l, reshaped(y, shape));
}

static value *build_layer_norm(step *s) {
    int axis = 0;
    value *x = value_of(s->im, s->in[0]);
    return usable(x) && step_check(s, read_axis(&axis, onnx_integer(s->node, "axis", -1),
                                                x->type.shape.rank))
               ? layer_norm_of(s->im, x, axis, s->in[1], operand(s, 2),
                               onnx_float(s->node, "epsilon", 1e-5))
               : NULL;
}

/* PyTorch's group norm is one of these, on a reshaped image. */
static value *build_instance_norm(step *s) {
    value *x = value_of(s->im, s->in[0]);
    if (!usable(x) || x->type.shape.rank < 3) {
        return REFUSE_STEP(s, "its input must have the batch, channels and more");
    }
    trga_shape channels = {x->type.shape.rank - 1, {x->type.shape.dims[1], 1, 1, 1, 1, 1, 1, 1}};
    term one = {.name = "", .value = emit_scalar(x->graph, 1)};
    value *y = layer_norm_of(s->im, x, 2, &one, NULL, onnx_float(s->node, "epsilon", 1e-5));
    y = trga_mul(y, reshaped(value_of(s->im, s->in[1]), channels));
    return trga_add(y, reshaped(value_of(s->im, s->in[2]), channels));
}

/* Whether it uses the batch's statistics is for the trainer to say, and not `training_mode`. */
static value *build_batch_norm(step *s) {
    value *x = value_of(s->im, s->in[0]);
    const char *names[BATCH_NORM_TENSORS];
    for (int i = 0; i < BATCH_NORM_TENSORS; i++) {
        const term *t = s->in[1 + i];
        if (!is_weight(t, 1) || t->uses > 1) {
            return REFUSE_STEP(s, "its weights and statistics must be initializers of its own; a "
                                  "batch norm cannot be called twice");
        }
        names[i] = t->name;
    }
    if (!usable(x)) {
        return NULL;
    }
    layer l = layer_named(s->im, x, "batch_norm", s->in[1]);
    return layer_batch_norm(&l, x, names, onnx_float(s->node, "epsilon", 1e-5),
                            1 - onnx_float(s->node, "momentum", 0.9));
}

const rule layer_rules[] = {
    {"MatMul", 2, .build = build_matmul},
    {"Gemm", 2, .build = build_gemm},
    {"LayerNormalization", 2, .build = build_layer_norm},
    {"InstanceNormalization", 3, .build = build_instance_norm},
    {"BatchNormalization", 1 + BATCH_NORM_TENSORS, .build = build_batch_norm},
    {0},
};
