/* exp, log, tanh, erf, sigmoid and GELU's gates, of a vector, to a few units in the last place. */
#include <float.h>
#include <math.h>

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F

enum { MANTISSA_BITS = 23, EXPONENT_BIAS = 127 };

INLINE vec power_of_two(ivec exponent) {
    return (vec)((exponent + EXPONENT_BIAS) << MANTISSA_BITS);
}

/* `coefficients` begin with the highest power's. */
INLINE vec polynomial(vec x, const float *coefficients, int count) {
    vec sum = vec_splat(coefficients[0]);
    UNROLL for (int i = 1; i < count; i++) {
        sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    }
    return sum;
}

/* Returns p, and sets `exponent` to n, such that exp(x) = 2^n (1 + p). For moderate x. */
INLINE vec exp_parts(ivec *exponent, vec x) {
    static const float series[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F};
    vec rounder = vec_splat(0x1.8p23F); /* a sum with it has no bits left for a fraction */
    vec shifted = vec_fma(x, vec_splat((float)M_LOG2E), rounder);
    *exponent = (ivec)vec_select(vec_is_nan(x), rounder, shifted) - (ivec)rounder;
    vec n = shifted - rounder;
    vec r = vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x));
    return vec_fma(polynomial(r, series, COUNT_OF(series)), r * r, r);
}

INLINE vec vec_exp(vec x) {
    /* Those that vanish are kept out of the arithmetic, since an underflow is slow. */
    ivec vanishes = x < -104;
    ivec n;
    vec p = exp_parts(&n, vec_zero_where(vanishes, vec_select(x > 89, vec_splat(89), x)));
    /* Two factors, so that each is a normal number when the result is not. */
    return vec_zero_where(vanishes, (p + 1) * power_of_two(n >> 1) * power_of_two(n - (n >> 1)));
}

/* exp of an x that is not above 0, as in a softmax. It is quicker, and gives 0 for a subnormal. */
INLINE vec vec_decay(vec x) {
    ivec vanishes = x < -87.33F;
    ivec n;
    vec p = exp_parts(&n, vec_zero_where(vanishes, x));
    return vec_zero_where(vanishes, vec_fma(p, power_of_two(n), power_of_two(n)));
}

INLINE vec vec_sigmoid(vec x) {
    return 1 / (1 + vec_exp(-x));
}

/* e / (e + 2), where e = exp(2|x|) - 1 is found without cancellation. */
INLINE vec vec_tanh(vec x) {
    vec size = vec_abs(x);
    ivec n;
    vec p = exp_parts(&n, 2 * vec_select(size > 10, vec_splat(10), size));
    vec e = vec_fma(p, power_of_two(n), power_of_two(n) - 1);
    return (vec)((ivec)(e / (e + 2)) | ((ivec)x & INT32_MIN));
}

/* With x = 2^n m and m near 1, n ln 2 + 2 atanh((m - 1) / (m + 1)). */
INLINE vec vec_log(vec x) {
    static const float series[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    ivec subnormal = x < FLT_MIN;
    ivec bits = (ivec)vec_abs(vec_select(subnormal, x * 0x1p23F, x));
    ivec exponent = (bits - (ivec)vec_splat((float)M_SQRT1_2)) >> MANTISSA_BITS;
    vec m = (vec)(bits - exponent * (1 << MANTISSA_BITS));
    vec n = __builtin_convertvector(exponent - (subnormal & 23), vec);
    vec s = (m - 1) / (m + 1);
    vec log_m = vec_fma(polynomial(s * s, series, COUNT_OF(series)), s * s * s, s + s);
    vec result = vec_fma(n, vec_splat(LN2_HIGH), vec_fma(n, vec_splat(LN2_LOW), log_m));
    result = vec_select(x == 0, vec_splat(-INFINITY), result);
    result = vec_select(x < 0, vec_splat(NAN), result);
    return vec_select(x < INFINITY, result, x);
}

/* Both GELUs are x times a function that rises from 0 to 1: here, its value and its slope. */
typedef struct vec_gate {
    vec value, slope;
} vec_gate;

/* The normal distribution. Its tail is exp(-x^2 / 2) t P(t - 1/2), with t = 4 / (4 + |x|) and P a
 * least-squares fit of the relative error up to |x| = 13.5, past which the tail is subnormal. */
INLINE vec_gate normal_gate(vec x) {
    static const float fit[] = {0.0165063292F, 0.0119366366F, -0.0503570922F, -0.05624054F,
                                0.0602204502F, 0.241615698F,  0.373046219F,   0.387136906F,
                                0.303948313F,  0.188821286F};
    vec t = 4 / (4 + vec_abs(x));
    vec bell = vec_exp(-0.5F * x * x);
    vec tail = bell * (t * polynomial(t - 0.5F, fit, COUNT_OF(fit)));
    return (vec_gate){vec_select(x < 0, tail, 1 - tail),
                      bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2)};
}

/* 1 less both tails of the normal distribution; or, where that would cancel, the Taylor series. */
INLINE vec vec_erf(vec x) {
    static const float series[] = {(float)(M_2_SQRTPI / 76204800), (float)(-M_2_SQRTPI / 6894720),
                                   (float)(M_2_SQRTPI / 685440),   (float)(-M_2_SQRTPI / 75600),
                                   (float)(M_2_SQRTPI / 9360),     (float)(-M_2_SQRTPI / 1320),
                                   (float)(M_2_SQRTPI / 216),      (float)(-M_2_SQRTPI / 42),
                                   (float)(M_2_SQRTPI / 10),       (float)(-M_2_SQRTPI / 3),
                                   (float)(M_2_SQRTPI - 1)};
    vec size = vec_abs(x);
    vec near = vec_fma(polynomial(size * size, series, COUNT_OF(series)), size, size);
    vec far = 1 - 2 * normal_gate(size * (float)-M_SQRT2).value;
    return (vec)((ivec)vec_select(size < 1, near, far) | ((ivec)x & INT32_MIN));
}

/* sigmoid(x (linear + cubic x^2)), which is flat beyond |x| = 11. */
INLINE vec_gate tanh_gate(vec x) {
    const float linear = (float)(M_2_SQRTPI * M_SQRT2);
    const float cubic = (float)(M_2_SQRTPI * M_SQRT2 * 0.044715);
    vec size = vec_select(vec_abs(x) > 11, vec_splat(11), vec_abs(x));
    vec square = size * size;
    vec odds = vec_exp(size * vec_fma(square, vec_splat(-cubic), vec_splat(-linear)));
    vec open = 1 / (1 + odds);
    vec shut = odds * open;
    return (vec_gate){vec_select(x < 0, shut, open),
                      open * shut * vec_fma(square, vec_splat(3 * cubic), vec_splat(linear))};
}

INLINE vec gated_slope(vec_gate at, vec x) {
    return vec_fma(x, at.slope, at.value);
}
