/* Elementwise ops over a run of floats. An op that is not here runs by its `scalar` function. */
#include "ops/elementwise.h"

/* `expression` is in terms of the vectors `a` and `b`, and the attributes `pair`. */
#define DEFINE_MAP(name, expression)                                                               \
    static void map_##name(float *to, const float *from_a, const float *from_b, int64_t count,     \
                           const void *attributes) {                                               \
        __attribute__((unused)) const scalar_pair *pair = attributes;                              \
        for (int64_t i = 0; i < count; i += LANES) {                                               \
            prefetch_beyond(from_b + i);                                                           \
            vec a = vec_load_upto(from_a + i, count - i);                                          \
            __attribute__((unused)) vec b = vec_load_upto(from_b + i, count - i);                  \
            vec_store_upto(to + i, expression, count - i);                                         \
        }                                                                                          \
    }

INLINE vec one_where(ivec condition) {
    return vec_select(condition, vec_splat(1), vec_splat(0));
}

INLINE vec vec_round(vec x, const trga_dtype *half) {
    return vec_from_half(*half, vec_to_half(*half, x));
}

/* The nearest whole number of scales, for any number that a byte can hold. */
INLINE vec vec_steps(vec x, vec scale) {
    return x * (1 / scale) + 0x1.8p23F - 0x1.8p23F;
}

DEFINE_MAP(clamp, vec_clamp(a, pair->a, pair->b))
DEFINE_MAP(abs, vec_abs(a))
DEFINE_MAP(square, (a * a))
DEFINE_MAP(sqrt, vec_sqrt(a))
DEFINE_MAP(exp, vec_exp(a))
DEFINE_MAP(log, vec_log(a))
DEFINE_MAP(tanh, vec_tanh(a))
DEFINE_MAP(erf, vec_erf(a))
DEFINE_MAP(sigmoid, vec_sigmoid(a))
DEFINE_MAP(relu, vec_relu(a))
DEFINE_MAP(gelu, (a * normal_gate(a).value))
DEFINE_MAP(gelu_tanh, (a * tanh_gate(a).value))
DEFINE_MAP(sign, one_where(a > 0) - one_where(a < 0))
DEFINE_MAP(inverse, vec_zero_where(a == 0, 1 / a))
DEFINE_MAP(round, vec_round(a, attributes))
DEFINE_MAP(add, a + b)
DEFINE_MAP(sub, a - b)
DEFINE_MAP(mul, (a * b))
DEFINE_MAP(div, a / b)
DEFINE_MAP(maximum, vec_maximum(a, b))
DEFINE_MAP(minimum, vec_minimum(a, b))
DEFINE_MAP(equal, one_where(a == b))
DEFINE_MAP(greater, one_where(a > b))
DEFINE_MAP(fake_quantize, (vec_clamp(vec_steps(a, b), pair->a, pair->b) * b))
DEFINE_MAP(unclipped, one_where((vec_steps(a, b) >= pair->a) & (vec_steps(a, b) <= pair->b)))
DEFINE_MAP(relu_backward, vec_relu_backward(a, b))
DEFINE_MAP(clamp_backward, vec_clamp_backward(a, b, pair->a, pair->b))
DEFINE_MAP(gelu_backward, (a * gated_slope(normal_gate(b), b)))
DEFINE_MAP(gelu_tanh_backward, (a * gated_slope(tanh_gate(b), b)))

static const map_routine maps[] = {
    {&op_clamp, map_clamp},
    {&op_abs, map_abs},
    {&op_square, map_square},
    {&op_sqrt, map_sqrt},
    {&op_exp, map_exp},
    {&op_log, map_log},
    {&op_tanh, map_tanh},
    {&op_erf, map_erf},
    {&op_sigmoid, map_sigmoid},
    {&op_relu, map_relu},
    {&op_gelu, map_gelu},
    {&op_gelu_tanh, map_gelu_tanh},
    {&op_sign, map_sign},
    {&op_inverse, map_inverse},
    {&op_round, map_round},
    {&op_add, map_add},
    {&op_sub, map_sub},
    {&op_mul, map_mul},
    {&op_div, map_div},
    {&op_maximum, map_maximum},
    {&op_minimum, map_minimum},
    {&op_equal, map_equal},
    {&op_greater, map_greater},
    {&op_fake_quantize, map_fake_quantize},
    {&op_unclipped, map_unclipped},
    {&op_relu_backward, map_relu_backward},
    {&op_clamp_backward, map_clamp_backward},
    {&op_gelu_backward, map_gelu_backward},
    {&op_gelu_tanh_backward, map_gelu_tanh_backward},
    {NULL, NULL},
};

INLINE void affine_as(trga_dtype dtype, void *to, const float *from, int64_t count, float scale,
                      float shift) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec_write_upto(dtype, to, i, vec_load_upto(from + i, count - i) * scale + shift, count - i);
    }
}

static void affine(floats to, const float *from, int64_t count, float scale, float shift) {
    SPECIALIZED(affine_as, to.dtype, to.data, from, count, scale, shift);
}
