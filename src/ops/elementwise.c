#include "ops/elementwise.h"

#include <math.h>

#include "base/half.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/rules.h"
#include "ops/scalar_functions.h"

value *emit_unary(const op *operation, value *x) {
    return APPLY(operation, NULL, NULL, x);
}

value *emit_binary(const op *operation, value *a, value *b) {
    return APPLY(operation, NULL, NULL, a, b);
}

static value *times(value *a, value *b) {
    return emit_binary(&op_mul, a, b);
}

value *emit_cast(value *x, trga_dtype dtype) {
    if (x == NULL || x->type.dtype == dtype) {
        return x;
    }
    value *y = emit_unary(&op_cast, x);
    if (y != NULL) {
        y->type.dtype = dtype;
        y->placement = x->placement;
    }
    return y;
}

value *emit_scale(value *x, double factor) {
    return x != NULL ? times(x, emit_scalar(x->graph, factor)) : NULL;
}

static trga_status infer(tensor_type *type, const node *n, int index) {
    (void)index;
    *type = *input_type(n, 0);
    if (n->own_input_count == 2 &&
        !shape_broadcast(&type->shape, input_shape(n, 0), input_shape(n, 1))) {
        return FAIL(TRGA_ERROR_INVALID, "shapes %s and %s do not broadcast",
                    shape_text(input_shape(n, 0)).chars, shape_text(input_shape(n, 1)).chars);
    }
    return require_floats(n);
}

static void reference(const kernel_call *call) {
    const node *n = call->node;
    const trga_shape *shape = output_shape(n, 0);
    int last = n->own_input_count - 1;
    strides a_walk = type_broadcast_strides(input_type(n, 0), shape);
    strides b_walk = type_broadcast_strides(input_type(n, last), shape);
    strides y_walk = type_strides(output_type(n, 0));
    const float *a = call->inputs[0];
    const float *b = call->inputs[last];
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++) {
        float second = last > 0 ? b[strides_offset(shape, &b_walk, i)] : 0;
        y[strides_offset(shape, &y_walk, i)] =
            n->op->scalar(a[strides_offset(shape, &a_walk, i)], second, n->attributes);
    }
}

/* Defines NAME_gradient to be `expression`, of dy, the input x whose gradient it is, the other
 * input, the output y and the graph g. A broadcast is summed away afterwards. */
#define GRADIENT(NAME, expression)                                                                 \
    static value *NAME##_gradient(const node *n, value *dy, int index) {                           \
        value *x = n->inputs[index];                                                               \
        value *other = n->inputs[n->own_input_count - 1 - index];                                  \
        value *y = n->outputs[0];                                                                  \
        graph *g = y->graph;                                                                       \
        (void)other;                                                                               \
        (void)g;                                                                                   \
        return emit_sum_to((expression), &x->type.shape);                                          \
    }

static value *one_minus(graph *g, value *x) {
    return emit_binary(&op_sub, emit_scalar(g, 1), x);
}

static value *power_slope(const node *n) {
    float exponent = ((const scalar_pair *)n->attributes)->a;
    scalar_pair lower = {exponent != 0 ? exponent - 1 : 0, 0};
    return emit_scale(APPLY(&op_pow, &lower, NULL, n->inputs[0]), exponent);
}

static value *erf_slope(value *x) {
    return emit_scale(emit_unary(&op_exp, emit_scale(emit_unary(&op_square, x), -1)), M_2_SQRTPI);
}

/* 1 where a > b, a half where they are equal. */
static value *wins(value *a, value *b) {
    value *tie = emit_scale(emit_binary(&op_equal, a, b), 0.5);
    return emit_binary(&op_add, emit_binary(&op_greater, a, b), tie);
}

static float rounded(float x, const trga_dtype *half) {
    return *half == TRGA_F16 ? f16_to_float(f16_from_float(x)) : bf16_to_float(bf16_from_float(x));
}

static bool is_exact_in_halves(float x) {
    return rounded(x, &(trga_dtype){TRGA_F16}) == x && rounded(x, &(trga_dtype){TRGA_BF16}) == x;
}

/* What shows where a clamp has bitten: its output, which the next layer keeps anyway, unless
 * storing that could move it off a bound. On a bound the gradient is 0, as in PyTorch 2.16. */
static value *clamp_witness(const node *n) {
    const scalar_pair *bounds = n->attributes;
    return is_exact_in_halves(bounds->a) && is_exact_in_halves(bounds->b) ? n->outputs[0]
                                                                          : n->inputs[0];
}

/* Both GELUs are x times a function that rises from 0 to 1: here, its value and its slope. */
typedef struct gate {
    double value, slope;
} gate;

static gate normal_gate(double x) {
    return (gate){erfc(-x * M_SQRT1_2) / 2, exp(-x * x / 2) / sqrt(2 * M_PI)};
}

static gate tanh_gate(double x) {
    const double cubic = 0.044715;
    double gain = 2 * sqrt(2 / M_PI);
    double open = 1 / (1 + exp(-gain * (x + cubic * x * x * x)));
    return (gate){open, open * (1 - open) * gain * (1 + 3 * cubic * x * x)};
}

static float gated_slope(gate at, double x) {
    return (float)(at.value + x * at.slope);
}

#define DEFINE_SCALAR(NAME, expression)                                                            \
    static float NAME##_scalar(float a, float b, const void *attributes) {                         \
        const scalar_pair *p = attributes;                                                         \
        (void)b;                                                                                   \
        (void)p;                                                                                   \
        return (expression);                                                                       \
    }
SCALAR_FUNCTIONS(DEFINE_SCALAR)

/* Defines op_NAME to mean the scalar function of that name. */
#define ELEMENTWISE(NAME, ...)                                                                     \
    const op op_##NAME = {.name = #NAME,                                                           \
                          .infer = infer,                                                          \
                          .label = label_broadcast,                                                \
                          .layout = NEEDS_ONE_LAYOUT,                                              \
                          .in_place = true,                                                        \
                          .scalar = NAME##_scalar,                                                 \
                          .reference = reference,                                                  \
                          __VA_ARGS__}

/* clang-format off */
GRADIENT(pow, times(dy, power_slope(n)))
GRADIENT(clamp, APPLY(&op_clamp_backward, n->attributes, NULL, dy, clamp_witness(n)))
GRADIENT(abs, times(dy, emit_unary(&op_sign, x)))
GRADIENT(square, times(dy, emit_scale(x, 2)))
GRADIENT(sqrt, emit_binary(&op_div, dy, emit_scale(y, 2)))
GRADIENT(exp, times(dy, y))
GRADIENT(log, emit_binary(&op_div, dy, x))
GRADIENT(sin, times(dy, emit_unary(&op_cos, x)))
GRADIENT(cos, times(dy, emit_scale(emit_unary(&op_sin, x), -1)))
GRADIENT(tanh, times(dy, one_minus(g, emit_unary(&op_square, y))))
GRADIENT(erf, times(dy, erf_slope(x)))
GRADIENT(sigmoid, times(dy, times(one_minus(g, y), y)))
GRADIENT(relu, emit_binary(&op_relu_backward, dy, y))
GRADIENT(gelu, emit_binary(&op_gelu_backward, dy, x))
GRADIENT(gelu_tanh, emit_binary(&op_gelu_tanh_backward, dy, x))
GRADIENT(add, dy)
GRADIENT(sub, index == 0 ? dy : emit_scale(dy, -1))
GRADIENT(mul, times(dy, other))
GRADIENT(div, index == 0 ? emit_binary(&op_div, dy, other)
                         : times(dy, emit_scale(emit_binary(&op_div, y, x), -1)))
GRADIENT(maximum, times(dy, wins(x, other)))
GRADIENT(minimum, times(dy, wins(other, x)))
GRADIENT(fake_quantize, times(dy, APPLY(&op_unclipped, n->attributes, NULL, x, other)))

ELEMENTWISE(pow, .gradient = pow_gradient, .attributes_size = sizeof(scalar_pair),
            .precision = PRECISION_WIDE);
ELEMENTWISE(clamp, .gradient = clamp_gradient,
            .attributes_size = sizeof(scalar_pair));
ELEMENTWISE(abs, .gradient = abs_gradient);
ELEMENTWISE(square, .gradient = square_gradient, .precision = PRECISION_WIDE);
ELEMENTWISE(sqrt, .gradient = sqrt_gradient);
ELEMENTWISE(exp, .gradient = exp_gradient, .precision = PRECISION_WIDE);
ELEMENTWISE(log, .gradient = log_gradient, .precision = PRECISION_WIDE);
ELEMENTWISE(sin, .gradient = sin_gradient);
ELEMENTWISE(cos, .gradient = cos_gradient);
ELEMENTWISE(tanh, .gradient = tanh_gradient);
ELEMENTWISE(erf, .gradient = erf_gradient);
ELEMENTWISE(sigmoid, .gradient = sigmoid_gradient);
ELEMENTWISE(relu, .gradient = relu_gradient);
ELEMENTWISE(gelu, .gradient = gelu_gradient);
ELEMENTWISE(gelu_tanh, .gradient = gelu_tanh_gradient);
ELEMENTWISE(sign, .gradient = NULL);
ELEMENTWISE(inverse, .gradient = NULL);
ELEMENTWISE(cast, .gradient = add_gradient, .additive = true, .precision = PRECISION_NORM);
ELEMENTWISE(round, .attributes_size = sizeof(trga_dtype));

ELEMENTWISE(add, .gradient = add_gradient, .additive = true);
ELEMENTWISE(sub, .gradient = sub_gradient, .additive = true);
ELEMENTWISE(mul, .gradient = mul_gradient, .linear_in = EITHER_INPUT);
ELEMENTWISE(div, .gradient = div_gradient, .linear_in = FIRST_INPUT);
ELEMENTWISE(maximum, .gradient = maximum_gradient);
ELEMENTWISE(minimum, .gradient = minimum_gradient);
ELEMENTWISE(equal, .gradient = NULL);
ELEMENTWISE(greater, .gradient = NULL);
ELEMENTWISE(fake_quantize, .gradient = fake_quantize_gradient,
            .attributes_size = sizeof(scalar_pair));
ELEMENTWISE(unclipped, .attributes_size = sizeof(scalar_pair));
ELEMENTWISE(relu_backward, .linear_in = FIRST_INPUT);
ELEMENTWISE(clamp_backward, .linear_in = FIRST_INPUT, .attributes_size = sizeof(scalar_pair));
ELEMENTWISE(gelu_backward, .linear_in = FIRST_INPUT);
ELEMENTWISE(gelu_tanh_backward, .linear_in = FIRST_INPUT);
/* clang-format on */
