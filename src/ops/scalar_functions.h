/* What each elementwise op computes, for the reference kernel and for those of GPUs. */
#ifndef TRIGA_OPS_SCALAR_FUNCTIONS_H
#define TRIGA_OPS_SCALAR_FUNCTIONS_H

#include <math.h>

#include "base/everywhere.h"

EVERYWHERE float greatest(float a, float b) {
    return a > b || isnan(a) ? a : b;
}

EVERYWHERE float least(float a, float b) {
    return a < b || isnan(a) ? a : b;
}

/* FUNCTION(name, expression), of the floats `a` and `b`, the op's `attributes`, and the same as the
 * scalar_pair `p`. Whoever expands it defines rounded(), normal_gate(), tanh_gate() and
 * gated_slope(), in the precision that it can afford. */
/* clang-format off */
#define SCALAR_FUNCTIONS(FUNCTION) \
    FUNCTION(pow, powf(a, p->a)) \
    FUNCTION(clamp, least(greatest(a, p->a), p->b)) \
    FUNCTION(abs, fabsf(a)) \
    FUNCTION(square, a * a) \
    FUNCTION(sqrt, sqrtf(a)) \
    FUNCTION(exp, expf(a)) \
    FUNCTION(log, logf(a)) \
    FUNCTION(sin, sinf(a)) \
    FUNCTION(cos, cosf(a)) \
    FUNCTION(tanh, tanhf(a)) \
    FUNCTION(erf, erff(a)) \
    FUNCTION(sigmoid, 1 / (1 + expf(-a))) \
    FUNCTION(relu, greatest(a, 0)) \
    FUNCTION(gelu, (float)(a * normal_gate(a).value)) \
    FUNCTION(gelu_tanh, (float)(a * tanh_gate(a).value)) \
    FUNCTION(sign, (float)((a > 0) - (a < 0))) \
    FUNCTION(inverse, a != 0 ? 1 / a : 0) \
    FUNCTION(cast, a) \
    FUNCTION(round, rounded(a, (const trga_dtype *)attributes)) \
    FUNCTION(add, a + b) \
    FUNCTION(sub, a - b) \
    FUNCTION(mul, a * b) \
    FUNCTION(div, a / b) \
    FUNCTION(maximum, greatest(a, b)) \
    FUNCTION(minimum, least(a, b)) \
    FUNCTION(equal, (float)(a == b)) \
    FUNCTION(greater, (float)(a > b)) \
    FUNCTION(fake_quantize, least(greatest(rintf(a * (1 / b)), p->a), p->b) * b) \
    FUNCTION(unclipped, (float)(rintf(a * (1 / b)) >= p->a && rintf(a * (1 / b)) <= p->b)) \
    FUNCTION(relu_backward, b <= 0 ? 0 : a) \
    FUNCTION(clamp_backward, b <= p->a || b >= p->b ? 0 : a) \
    FUNCTION(gelu_backward, a * gated_slope(normal_gate(b), b)) \
    FUNCTION(gelu_tanh_backward, a * gated_slope(tanh_gate(b), b))
/* clang-format on */

#endif
