/* Finds GELUs and layer norms that an exporter has spelled out. */
#include <math.h>

#include "formats/onnx/importer.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

/* ---- GELU, which is known by its values, in whatever order its factors come ---- */

enum { MOST_NODES = 24 };

static bool is_smooth(const op *operation) {
    return operation == &op_add || operation == &op_mul || operation == &op_div ||
           operation == &op_pow || operation == &op_square || operation == &op_erf ||
           operation == &op_tanh;
}

/* `y` where `x` is `at`; NaN if it depends on anything else, or takes too many nodes. */
static float evaluate(const value *y, const value *x, float at, int *budget) {
    const node *n = y->producer;
    if (y == x) {
        return at;
    }
    if (n != NULL && n->op == &op_fill && y->type.shape.rank == 0) {
        return *(const float *)n->attributes;
    }
    if (n == NULL || !is_smooth(n->op) || --*budget < 0) {
        return NAN;
    }
    float a = evaluate(n->inputs[0], x, at, budget);
    float b = n->input_count > 1 ? evaluate(n->inputs[1], x, at, budget) : 0;
    return isnan(a) || isnan(b) ? NAN : n->op->scalar(a, b, n->attributes);
}

static value *gelu_of(const value *y, value *x) {
    static const float samples[] = {-30, -2.7F, -1.5F, -0.3F, 0.1F, 0.7F, 2, 3.1F, 30};
    static const op *const gelus[] = {&op_gelu, &op_gelu_tanh};
    for (int i = 0; i < COUNT_OF(gelus); i++) {
        bool same = true;
        for (int j = 0; same && j < COUNT_OF(samples); j++) {
            float found = evaluate(y, x, samples[j], &(int){MOST_NODES});
            same =
                fabsf(found - gelus[i]->scalar(samples[j], 0, NULL)) <= 1e-6F * fabsf(samples[j]);
        }
        if (same) {
            return emit_unary(gelus[i], x);
        }
    }
    return NULL;
}

/* Its argument is one of its factors. */
value *as_gelu(value *y) {
    const node *n = usable(y) ? y->producer : NULL;
    value *found = NULL;
    for (int i = 0; n != NULL && found == NULL && i < n->input_count; i++) {
        const node *inner = n->inputs[i]->producer;
        found = gelu_of(y, n->inputs[i]);
        for (int j = 0;
             inner != NULL && is_smooth(inner->op) && found == NULL && j < inner->input_count;
             j++) {
            found = gelu_of(y, inner->inputs[j]);
        }
    }
    return found;
}

/* ---- Layer norm: (x - mean) / sqrt(mean of its squares + epsilon) * weight + bias ---- */

static const step *step_behind(const term *t, const char *op_type) {
    return t != NULL && step_is(t->producer, op_type) ? t->producer : NULL;
}

/* What it is the mean of along the last axis, or NULL. */
static const term *averaged(const term *t) {
    const step *mean = step_behind(t, "ReduceMean");
    trga_shape axes;
    return mean != NULL && t->value != NULL && read_list(&axes, mean, 1, "axes", 0) == TRGA_OK &&
                   axes.rank == 1 && onnx_integer(mean->node, "keepdims", 1) != 0 &&
                   (axes.dims[0] == -1 || axes.dims[0] == t->value->type.shape.rank - 1)
               ? mean->in[0]
               : NULL;
}

/* The `x` of x - mean, or NULL. */
static term *centred(const term *t) {
    const step *difference = step_behind(t, "Sub");
    return difference != NULL && averaged(difference->in[1]) == difference->in[0]
               ? difference->in[0]
               : NULL;
}

static const term *squared(const term *t) {
    const step *power = step_behind(t, "Pow");
    const step *product = step_behind(t, "Mul");
    double exponent = 0;
    return power != NULL && is_scalar(&exponent, power->in[1]) && exponent == 2 ? power->in[0]
           : product != NULL && product->in[0] == product->in[1]                ? product->in[0]
                                                                                : NULL;
}

value *as_layer_norm(step *division) {
    term *x = centred(division->in[0]);
    const step *root = step_behind(division->in[1], "Sqrt");
    const step *sum = root != NULL ? step_behind(root->in[0], "Add") : NULL;
    double epsilon = 0;
    if (x == NULL || x->value == NULL || sum == NULL || !is_scalar(&epsilon, sum->in[1]) ||
        centred(squared(averaged(sum->in[0]))) != x) {
        return NULL;
    }
    step *last = division;
    term *weight = take_next_vector(&last, "Mul");
    term *bias = weight != NULL ? take_next_vector(&last, "Add") : NULL;
    return weight != NULL
               ? finish_at(division, last,
                           layer_norm_of(division->im, x->value, x->value->type.shape.rank - 1,
                                         weight, bias, epsilon))
               : NULL;
}
