#include <math.h>

#include "formats/stablehlo/rules.h"
#include "ops/elementwise.h"

/* ---- The error function, which StableHLO lacks ---- */

/* Of |x|, to 1.5e-7: Abramowitz and Stegun, formula 7.1.26. */
static hlo erfc_of_size(hlo x) {
    static const double terms[] = {0.254829592, -0.284496736, 1.421413741, -1.453152027,
                                   1.061405429};
    hlo t = hlo_div(hlo_number(x, 1), hlo_plus(hlo_times(hlo_unary("abs", x), 0.3275911), 1));
    hlo sum = hlo_times(t, terms[COUNT_OF(terms) - 1]);
    for (int i = COUNT_OF(terms) - 2; i >= 0; i--) {
        sum = hlo_mul(hlo_plus(sum, terms[i]), t);
    }
    return hlo_mul(sum, hlo_exp(hlo_unary("negate", hlo_mul(x, x))));
}

/* Near 0, where that would cancel, it is seven terms of its Taylor series. */
static hlo lower_erf(const site *s) {
    hlo x = s->x[0];
    hlo square = hlo_mul(x, x);
    hlo series = hlo_number(x, 1);
    for (int n = 6; n > 0; n--) {
        double ratio = (2.0 * n - 1) / (n * (2.0 * n + 1));
        series = hlo_one_minus(hlo_mul(hlo_times(square, ratio), series));
    }
    hlo far = hlo_mul(hlo_unary("sign", x), hlo_one_minus(erfc_of_size(x)));
    return hlo_select(hlo_is(square, "LT", 0.25), hlo_mul(hlo_times(x, M_2_SQRTPI), series), far);
}

/* ---- GELU, which is x times a gate that rises from 0 to 1 ---- */

static hlo normal_gate(hlo x) {
    hlo tail = hlo_times(erfc_of_size(hlo_times(x, M_SQRT1_2)), 0.5);
    return hlo_select(hlo_is(x, "LT", 0), tail, hlo_one_minus(tail));
}

static hlo lower_gelu(const site *s) {
    return hlo_mul(s->x[0], normal_gate(s->x[0]));
}

static hlo lower_gelu_backward(const site *s) {
    hlo x = s->x[1];
    hlo slope = hlo_times(hlo_exp(hlo_times(hlo_mul(x, x), -0.5)), 1 / sqrt(2 * M_PI));
    return hlo_mul(s->x[0], hlo_add(normal_gate(x), hlo_mul(x, slope)));
}

/* What the tanh gate is the sigmoid of, over x; or with a `weight` of 3, the slope of that. */
static hlo tanh_gain(hlo x, double weight) {
    return hlo_times(hlo_plus(hlo_times(hlo_mul(x, x), weight * 0.044715), 1), 2 * sqrt(2 / M_PI));
}

static hlo tanh_gate(hlo x) {
    return hlo_unary("logistic", hlo_mul(x, tanh_gain(x, 1)));
}

static hlo lower_gelu_tanh(const site *s) {
    return hlo_mul(s->x[0], tanh_gate(s->x[0]));
}

static hlo lower_gelu_tanh_backward(const site *s) {
    hlo x = s->x[1];
    hlo open = tanh_gate(x);
    hlo slope = hlo_mul(hlo_mul(open, hlo_one_minus(open)), tanh_gain(x, 3));
    return hlo_mul(s->x[0], hlo_add(open, hlo_mul(x, slope)));
}

/* ---- The rest ---- */

static hlo lower_pow(const site *s) {
    const scalar_pair *exponent = s->node->attributes;
    return hlo_binary("power", s->x[0], hlo_number(s->x[0], exponent->a));
}

static hlo lower_clamp(const site *s) {
    const scalar_pair *bounds = s->node->attributes;
    hlo raised = hlo_binary("maximum", s->x[0], hlo_number(s->x[0], bounds->a));
    return hlo_binary("minimum", raised, hlo_number(raised, bounds->b));
}

static hlo lower_clamp_backward(const site *s) {
    const scalar_pair *bounds = s->node->attributes;
    hlo bites =
        hlo_binary("or", hlo_is(s->x[1], "LE", bounds->a), hlo_is(s->x[1], "GE", bounds->b));
    return hlo_select(bites, hlo_number(s->x[0], 0), s->x[0]);
}

static hlo lower_square(const site *s) {
    return hlo_mul(s->x[0], s->x[0]);
}

static hlo lower_relu(const site *s) {
    return hlo_binary("maximum", s->x[0], hlo_number(s->x[0], 0));
}

static hlo lower_relu_backward(const site *s) {
    return hlo_select(hlo_is(s->x[1], "LE", 0), hlo_number(s->x[0], 0), s->x[0]);
}

static hlo lower_inverse(const site *s) {
    hlo x = s->x[0];
    return hlo_where(hlo_is(x, "NE", 0), hlo_div(hlo_number(x, 1), x), 0);
}

static hlo lower_comparison(const site *s) {
    const char *direction = s->node->op == &op_equal ? "EQ" : "GT";
    return hlo_convert(hlo_compare(s->x[0], direction, s->x[1]), HLO_F32);
}

const hlo_rule hlo_elementwise_rules[] = {
    {&op_abs, .name = "abs"},
    {&op_sqrt, .name = "sqrt"},
    {&op_exp, .name = "exponential"},
    {&op_log, .name = "log"},
    {&op_sin, .name = "sine"},
    {&op_cos, .name = "cosine"},
    {&op_tanh, .name = "tanh"},
    {&op_sigmoid, .name = "logistic"},
    {&op_sign, .name = "sign"},
    {&op_add, .name = "add"},
    {&op_sub, .name = "subtract"},
    {&op_mul, .name = "multiply"},
    {&op_div, .name = "divide"},
    {&op_maximum, .name = "maximum"},
    {&op_minimum, .name = "minimum"},
    {&op_pow, .lower = lower_pow},
    {&op_clamp, .lower = lower_clamp},
    {&op_clamp_backward, .lower = lower_clamp_backward},
    {&op_erf, .lower = lower_erf},
    {&op_square, .lower = lower_square},
    {&op_inverse, .lower = lower_inverse},
    {&op_equal, .lower = lower_comparison},
    {&op_greater, .lower = lower_comparison},
    {&op_relu, .lower = lower_relu},
    {&op_relu_backward, .lower = lower_relu_backward},
    {&op_gelu, .lower = lower_gelu},
    {&op_gelu_backward, .lower = lower_gelu_backward},
    {&op_gelu_tanh, .lower = lower_gelu_tanh},
    {&op_gelu_tanh_backward, .lower = lower_gelu_tanh_backward},
    {0},
};
