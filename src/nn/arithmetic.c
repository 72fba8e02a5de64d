/* The builder's elementwise functions and matrix product. */
#include "nn/builder.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"

#define UNARY(name)                                                                                \
    trga_value *(trga_##name)(trga_value * x) {                                                    \
        return emit_unary(&op_##name, x);                                                          \
    }

#define BINARY(name)                                                                               \
    trga_value *(trga_##name)(trga_value * a, trga_value * b) {                                    \
        return emit_binary(&op_##name, a, b);                                                      \
    }

UNARY(abs)
UNARY(square)
UNARY(sqrt)
UNARY(exp)
UNARY(log)
UNARY(sin)
UNARY(cos)
UNARY(tanh)
UNARY(erf)
UNARY(sigmoid)
UNARY(relu)
UNARY(detach)
BINARY(add)
BINARY(sub)
BINARY(mul)
BINARY(div)
BINARY(maximum)
BINARY(minimum)

trga_value *trga_neg(trga_value *x) {
    return emit_scale(x, -1);
}

trga_value *trga_pow(trga_value *x, double exponent) {
    scalar_pair attributes = {(float)exponent, 0};
    return APPLY(&op_pow, &attributes, NULL, x);
}

trga_value *trga_clamp(trga_value *x, double low, double high) {
    if (usable(x) && !(low <= high)) {
        return GRAPH_FAIL(x->graph, "clamp: the range from %g to %g is empty", low, high);
    }
    scalar_pair attributes = {(float)low, (float)high};
    return APPLY(&op_clamp, &attributes, NULL, x);
}

/* `x` with the dimensions before its matrices broadcast to `stack`. */
static value *stacked_as(value *x, trga_shape stack) {
    const trga_shape *shape = &x->type.shape;
    stack.dims[stack.rank++] = shape->dims[shape->rank - 2];
    stack.dims[stack.rank++] = shape->dims[shape->rank - 1];
    return emit_expand(x, &stack);
}

trga_value *trga_matmul(trga_value *a, trga_value *b) {
    if (usable(a) && usable(b) && a->type.shape.rank >= 2 && b->type.shape.rank > 2) {
        trga_shape a_stack = a->type.shape;
        trga_shape b_stack = b->type.shape;
        a_stack.rank -= 2;
        b_stack.rank -= 2;
        if (shape_broadcast(&a_stack, &a_stack, &b_stack)) {
            a = stacked_as(a, a_stack);
            b = stacked_as(b, a_stack);
        }
    }
    return emit_matmul(a, false, b, false);
}

trga_value *trga_gelu(trga_value *x) {
    return emit_unary(&op_gelu, x);
}

trga_value *trga_gelu_tanh(trga_value *x) {
    return emit_unary(&op_gelu_tanh, x);
}
