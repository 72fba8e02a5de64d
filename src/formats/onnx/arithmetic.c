/* The rules of elementwise ops, reductions and softmax. */
#include <math.h>

#include "base/dtype.h"
#include "formats/onnx/importer.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"

/* ---- On the host ---- */

static trga_status make_broadcast(numbers *y, const step *s, int count, int probe) {
    trga_shape shape = TRGA_SCALAR;
    for (int i = 0; i < count; i++) {
        if (!shape_broadcast(&shape, &shape, &s->in[i]->at[probe].shape)) {
            return FAIL(TRGA_ERROR_INVALID, "its inputs do not broadcast to one shape");
        }
    }
    return numbers_make(y, s->im, shape);
}

/* An op of one input has 0 for `b`, unless it takes a list. */
static trga_status fold_scalar(numbers *y, const step *s, int probe) {
    TRY(make_broadcast(y, s, s->in_count, probe));
    bool is_unary = s->rule->least_inputs == 1 && s->rule->binary == NULL;
    for (int64_t i = 0, count = shape_elements(&y->shape); i < count; i++) {
        double x = number_at(&s->in[0]->at[probe], &y->shape, i);
        for (int j = 1; j < s->in_count; j++) {
            x = s->rule->scalar(x, number_at(&s->in[j]->at[probe], &y->shape, i));
        }
        y->data[i] = is_unary ? s->rule->scalar(x, 0) : x;
    }
    return TRGA_OK;
}

static trga_status fold_copy(numbers *y, const step *s, int probe) {
    TRY(make_broadcast(y, s, 1, probe));
    for (int64_t i = 0, count = shape_elements(&y->shape); i < count; i++) {
        y->data[i] = s->in[0]->at[probe].data[i];
    }
    return TRGA_OK;
}

static trga_status fold_where(numbers *y, const step *s, int probe) {
    TRY(make_broadcast(y, s, 3, probe));
    for (int64_t i = 0, count = shape_elements(&y->shape); i < count; i++) {
        bool holds = number_at(&s->in[0]->at[probe], &y->shape, i) != 0;
        y->data[i] = number_at(&s->in[holds ? 1 : 2]->at[probe], &y->shape, i);
    }
    return TRGA_OK;
}

#define SCALAR(name, expression)                                                                   \
    static double name(double a, double b) {                                                       \
        (void)b;                                                                                   \
        return (expression);                                                                       \
    }

SCALAR(sum, a + b)
SCALAR(difference, a - b)
SCALAR(product, a *b)
SCALAR(quotient, a / b)
SCALAR(negative, -a)
SCALAR(magnitude, fabs(a))
SCALAR(root, sqrt(a))
SCALAR(below, floor(a))
SCALAR(above, ceil(a))
SCALAR(equal, a == b)
SCALAR(less, a < b)
SCALAR(at_most, a <= b)
SCALAR(greater, a > b)
SCALAR(at_least, a >= b)
SCALAR(both, a != 0 && b != 0)
SCALAR(either, a != 0 || b != 0)
SCALAR(opposite, a == 0)
SCALAR(not_a_number, isnan(a) != 0)

static trga_status fold_remainder(numbers *y, const step *s, int probe) {
    TRY(make_broadcast(y, s, 2, probe));
    for (int64_t i = 0, count = shape_elements(&y->shape); i < count; i++) {
        double divisor = number_at(&s->in[1]->at[probe], &y->shape, i);
        double rest = fmod(number_at(&s->in[0]->at[probe], &y->shape, i), divisor);
        bool as_divisor = onnx_integer(s->node, "fmod", 0) == 0;
        y->data[i] = as_divisor && rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
    }
    return TRGA_OK;
}

/* ---- Elementwise ---- */

static value *input(step *s, int index) {
    return value_of(s->im, s->in[index]);
}

static value *scalar(const step *s, double number) {
    return emit_scalar(s->im->graph, number);
}

static value *build_unary(step *s) {
    return s->rule->unary(input(s, 0));
}

/* Skips an expansion that broadcasting against `other` would make anyway. */
static value *unexpanded(value *x, const value *other) {
    trga_shape with;
    trga_shape without;
    if (!usable(x) || other == NULL || x->producer == NULL || x->producer->op != &op_expand) {
        return x;
    }
    value *small = x->producer->inputs[0];
    return shape_broadcast(&with, &x->type.shape, &other->type.shape) &&
                   shape_broadcast(&without, &small->type.shape, &other->type.shape) &&
                   shape_equal(&with, &without)
               ? small
               : x;
}

static value *build_binary(step *s) {
    value *y = input(s, 0);
    for (int i = 1; i < s->in_count; i++) {
        value *b = unexpanded(input(s, i), y);
        y = s->rule->binary(unexpanded(y, b), b);
    }
    return y;
}

static value *build_product(step *s) {
    value *y = build_binary(s);
    value *gelu = as_gelu(y);
    return gelu != NULL ? gelu : y;
}

static value *build_division(step *s) {
    value *normalized = as_layer_norm(s);
    return normalized != NULL ? normalized : build_product(s);
}

static value *build_mean(step *s) {
    return emit_scale(build_binary(s), 1.0 / s->in_count);
}

static value *build_power(step *s) {
    double exponent = 0;
    if (!is_scalar(&exponent, s->in[1]) ||
        s->in[1]->at[0].shape.rank > trga_value_shape(input(s, 0)).rank) {
        return REFUSE_STEP(s, "the exponent must be one constant");
    }
    return exponent == 2 ? trga_square(input(s, 0)) : trga_pow(input(s, 0), exponent);
}

static value *build_reciprocal(step *s) {
    return trga_div(scalar(s, 1), input(s, 0));
}

/* Every float is F32 in the graph. The precision is for the model's user to choose. */
static value *build_same(step *s) {
    trga_dtype to = step_is(s, "Cast")       ? onnx_dtype(onnx_integer(s->node, "to", 0))
                    : step_is(s, "CastLike") ? s->in[1]->dtype
                                             : TRGA_F32;
    return dtype_is_float(to) ? input(s, 0)
                              : REFUSE_STEP(s, "an activation can be cast only to floats");
}

static value *build_clip(step *s) {
    double bounds[] = {-INFINITY, INFINITY};
    for (int i = 0; i < 2; i++) {
        if (operand(s, 1 + i) != NULL && !is_scalar(&bounds[i], s->in[1 + i])) {
            return REFUSE_STEP(s, "the bounds must be constants");
        }
    }
    return trga_clamp(input(s, 0), fmin(bounds[0], bounds[1]), bounds[1]);
}

static value *build_gelu(step *s) {
    return (onnx_text_is(s->node, "approximate", "tanh") ? trga_gelu_tanh : trga_gelu)(input(s, 0));
}

static value *leaky(value *x, value *slope) {
    value *positive = trga_relu(x);
    return trga_add(positive, trga_mul(trga_sub(x, positive), slope));
}

static value *build_leaky_relu(step *s) {
    return leaky(input(s, 0), scalar(s, onnx_float(s->node, "alpha", 0.01)));
}

static value *build_prelu(step *s) {
    return leaky(input(s, 0), input(s, 1));
}

static value *build_elu(step *s) {
    value *positive = trga_relu(input(s, 0));
    value *curve = trga_sub(trga_exp(trga_sub(input(s, 0), positive)), scalar(s, 1));
    return trga_add(positive, emit_scale(curve, onnx_float(s->node, "alpha", 1)));
}

static value *build_softplus(step *s) {
    value *small = trga_exp(trga_neg(trga_abs(input(s, 0))));
    return trga_add(trga_maximum(input(s, 0), scalar(s, 0)),
                    trga_log(trga_add(small, scalar(s, 1))));
}

static value *ramp(step *s, double slope, double middle) {
    return trga_clamp(trga_add(emit_scale(input(s, 0), slope), scalar(s, middle)), 0, 1);
}

static value *build_hard_sigmoid(step *s) {
    return ramp(s, onnx_float(s->node, "alpha", 0.2), onnx_float(s->node, "beta", 0.5));
}

static value *build_hard_swish(step *s) {
    return trga_mul(ramp(s, 1.0 / 6, 0.5), input(s, 0));
}

static value *build_dropout(step *s) {
    double ratio = 0.5;
    if (operand(s, 1) != NULL && !is_scalar(&ratio, s->in[1])) {
        return REFUSE_STEP(s, "the ratio must be a constant");
    }
    return trga_dropout(input(s, 0), ratio);
}

/* ---- Along axes ---- */

static value *build_softmax(step *s) {
    int axis = 0;
    value *x = input(s, 0);
    if (!usable(x) ||
        !step_check(s, read_axis(&axis, onnx_integer(s->node, "axis", -1), x->type.shape.rank))) {
        return NULL;
    }
    return step_is(s, "Softmax") ? trga_softmax(x, axis) : trga_log_softmax(x, axis);
}

static trga_status read_axes(axis_set *axes, const step *s, int rank) {
    trga_shape list;
    TRY(read_list(&list, s, 1, "axes", 0));
    bool all = list.rank <= 0 && onnx_integer(s->node, "noop_with_empty_axes", 0) == 0;
    *axes = all ? (1U << rank) - 1 : 0;
    for (int i = 0; i < list.rank; i++) {
        int axis = 0;
        TRY(read_axis(&axis, list.dims[i], rank));
        *axes |= 1U << axis;
    }
    return TRGA_OK;
}

static value *reduce_kept(const step *s, value *x, axis_set axes) {
    const axis_set pixels = 3U << 2;
    bool averages = step_is(s, "ReduceMean");
    if (averages && x != NULL && axes == pixels && x->type.shape.rank == 4 &&
        !shape_has_symbols(&x->type.shape, 1)) {
        return trga_adaptive_avg_pool2d(x, 1, 1);
    }
    value *(*reduce)(value *, int, bool) = averages                  ? trga_mean
                                           : step_is(s, "ReduceMax") ? trga_amax
                                           : step_is(s, "ReduceMin") ? trga_amin
                                                                     : trga_sum;
    for (int axis = 0; axis < TRGA_MAX_RANK; axis++) {
        x = (axes >> axis & 1U) != 0 ? reduce(x, axis, true) : x;
    }
    return x;
}

static value *build_reduction(step *s) {
    axis_set axes = 0;
    value *x = input(s, 0);
    if (!usable(x) || !step_check(s, read_axes(&axes, s, x->type.shape.rank))) {
        return NULL;
    }
    value *y = step_is(s, "ReduceL2") ? trga_sqrt(reduce_kept(s, trga_square(x), axes))
                                      : reduce_kept(s, x, axes);
    trga_shape rest = trga_value_shape(y);
    for (int axis = rest.rank - 1; axis >= 0 && onnx_integer(s->node, "keepdims", 1) == 0; axis--) {
        rest = (axes >> axis & 1U) != 0 ? shape_without(&rest, axis) : rest;
    }
    return reshaped(y, rest);
}

/* clang-format off */
const rule arithmetic_rules[] = {
    {"Add", 2, fold_scalar, build_binary, sum, .binary = trga_add},
    {"Sum", 1, fold_scalar, build_binary, sum, .binary = trga_add},
    {"Mean", 1, NULL, build_mean, .binary = trga_add},
    {"Sub", 2, fold_scalar, build_binary, difference, .binary = trga_sub},
    {"Mul", 2, fold_scalar, build_product, product, .binary = trga_mul},
    {"Div", 2, fold_scalar, build_division, quotient, .binary = trga_div},
    {"Max", 1, fold_scalar, build_binary, fmax, .binary = trga_maximum, .compares = true},
    {"Min", 1, fold_scalar, build_binary, fmin, .binary = trga_minimum, .compares = true},
    {"Pow", 2, fold_scalar, build_power, .scalar = pow},
    {"Neg", 1, fold_scalar, build_unary, negative, .unary = trga_neg},
    {"Abs", 1, fold_scalar, build_unary, magnitude, .unary = trga_abs},
    {"Sqrt", 1, fold_scalar, build_unary, root, .unary = trga_sqrt},
    {"Exp", 1, NULL, build_unary, .unary = trga_exp},
    {"Log", 1, NULL, build_unary, .unary = trga_log},
    {"Sin", 1, NULL, build_unary, .unary = trga_sin},
    {"Cos", 1, NULL, build_unary, .unary = trga_cos},
    {"Erf", 1, NULL, build_unary, .unary = trga_erf},
    {"Tanh", 1, NULL, build_unary, .unary = trga_tanh},
    {"Sigmoid", 1, NULL, build_unary, .unary = trga_sigmoid},
    {"Relu", 1, NULL, build_unary, .unary = trga_relu},
    {"Reciprocal", 1, .build = build_reciprocal},
    {"Clip", 1, .build = build_clip},
    {"Gelu", 1, .build = build_gelu},
    {"LeakyRelu", 1, .build = build_leaky_relu},
    {"PRelu", 2, .build = build_prelu},
    {"Elu", 1, .build = build_elu},
    {"Softplus", 1, .build = build_softplus},
    {"HardSigmoid", 1, .build = build_hard_sigmoid},
    {"HardSwish", 1, .build = build_hard_swish},
    {"Dropout", 1, .build = build_dropout},
    {"Identity", 1, fold_copy, .build = build_same},
    {"Cast", 1, fold_copy, .build = build_same},
    {"CastLike", 2, fold_copy, .build = build_same},
    {"Softmax", 1, .build = build_softmax},
    {"LogSoftmax", 1, .build = build_softmax},
    {"ReduceMean", 1, .build = build_reduction},
    {"ReduceSum", 1, .build = build_reduction},
    {"ReduceL2", 1, .build = build_reduction},
    {"ReduceMax", 1, .build = build_reduction},
    {"ReduceMin", 1, .build = build_reduction},

    {"Mod", 2, fold_remainder, .scalar = fmod},
    {"Floor", 1, fold_scalar, .scalar = below},
    {"Ceil", 1, fold_scalar, .scalar = above},
    {"Equal", 2, fold_scalar, .scalar = equal, .gives_truth = true, .compares = true},
    {"Less", 2, fold_scalar, .scalar = less, .gives_truth = true, .compares = true},
    {"LessOrEqual", 2, fold_scalar, .scalar = at_most, .gives_truth = true, .compares = true},
    {"Greater", 2, fold_scalar, .scalar = greater, .gives_truth = true, .compares = true},
    {"GreaterOrEqual", 2, fold_scalar, .scalar = at_least, .gives_truth = true, .compares = true},
    {"And", 2, fold_scalar, .scalar = both, .gives_truth = true},
    {"Or", 2, fold_scalar, .scalar = either, .gives_truth = true},
    {"Not", 1, fold_scalar, .scalar = opposite, .gives_truth = true},
    {"IsNaN", 1, fold_scalar, .scalar = not_a_number, .gives_truth = true},
    {"Where", 3, .fold = fold_where},
    {0},
};
/* clang-format on */
