/* The table of rules, and those of arithmetic and reductions. */
#include "formats/onnx_export/rules.h"

#include <math.h>
#include <string.h>

#include "ops/attention.h"
#include "ops/batch_norm.h"
#include "ops/collective.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/integer.h"
#include "ops/layer_norm.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

static wire *same(const translator *t, const node *n) {
    return input_wire(t, n, 0);
}

static wire *multiply(const translator *t, const node *n) {
    const variable *weight = integer_weight(t, n->outputs[0]);
    return weight != NULL ? translate_integer_weight(t, weight, false)
                          : NODE(t->net, "Mul", input_wire(t, n, 0), input_wire(t, n, 1));
}

static wire *square(const translator *t, const node *n) {
    return NODE(t->net, "Mul", same(t, n), same(t, n));
}

static wire *power(const translator *t, const node *n) {
    const scalar_pair *exponent = n->attributes;
    return NODE(t->net, "Pow", same(t, n), net_float(t->net, exponent->a));
}

static wire *clamp(const translator *t, const node *n) {
    const scalar_pair *bounds = n->attributes;
    wire *low = net_float(t->net, bounds->a);
    return NODE(t->net, "Clip", same(t, n), low, net_float(t->net, bounds->b));
}

static wire *inverse(const translator *t, const node *n) {
    wire *zero = net_float(t->net, 0);
    wire *is_zero = NODE(t->net, "Equal", same(t, n), zero);
    return NODE(t->net, "Where", is_zero, zero, NODE(t->net, "Reciprocal", same(t, n)));
}

static wire *compare(const translator *t, const node *n) {
    const char *type = n->op == &op_equal ? "Equal" : "Greater";
    return net_to_float(t->net, NODE(t->net, type, input_wire(t, n, 0), input_wire(t, n, 1)));
}

/* Both GELUs are spelt as PyTorch exports them, which is what runtimes recognize. */
static wire *gated(net *n, wire *x, wire *odd_gate) {
    wire *y = NODE(n, "Mul", x, NODE(n, "Add", odd_gate, net_float(n, 1)));
    return NODE(n, "Mul", y, net_float(n, 0.5));
}

static wire *gelu(const translator *t, const node *n) {
    wire *scaled = NODE(t->net, "Div", same(t, n), net_float(t->net, sqrt(2)));
    return gated(t->net, same(t, n), NODE(t->net, "Erf", scaled));
}

static wire *gelu_tanh(const translator *t, const node *n) {
    const double root_of_two_over_pi = 0.7978845608028654;
    wire *y = NODE(t->net, "Pow", same(t, n), net_float(t->net, 3));
    y = NODE(t->net, "Add", same(t, n), NODE(t->net, "Mul", y, net_float(t->net, 0.044715)));
    y = NODE(t->net, "Mul", y, net_float(t->net, root_of_two_over_pi));
    return gated(t->net, same(t, n), NODE(t->net, "Tanh", y));
}

wire *translate_reduction(net *n, const char *type, wire *x, unsigned axes) {
    int64_t listed[TRGA_MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < TRGA_MAX_RANK; axis++) {
        if ((axes >> axis & 1U) != 0) {
            listed[count++] = axis;
        }
    }
    if (count == 0) {
        return x;
    }
    return strcmp(type, "ReduceSum") == 0 /* the only one whose axes are an input in this opset */
               ? NODE(n, type, x, net_integers(n, listed, count))
               : with_integers(n, NODE(n, type, x), "axes", listed, count);
}

static wire *reduce(const translator *t, const node *n) {
    return translate_reduction(t->net, n->op == &op_sum ? "ReduceSum" : "ReduceMax", same(t, n),
                               *(const axis_set *)n->attributes);
}

typedef struct rule {
    const op *op;
    const char *type; /* of the ONNX op that means the same without attributes; or else: */
    wire *(*translate)(const translator *t, const node *n);
} rule;

static const rule rules[] = {
    {&op_abs, "Abs", NULL},
    {&op_sqrt, "Sqrt", NULL},
    {&op_exp, "Exp", NULL},
    {&op_log, "Log", NULL},
    {&op_sin, "Sin", NULL},
    {&op_cos, "Cos", NULL},
    {&op_tanh, "Tanh", NULL},
    {&op_erf, "Erf", NULL},
    {&op_sigmoid, "Sigmoid", NULL},
    {&op_relu, "Relu", NULL},
    {&op_sign, "Sign", NULL},
    {&op_sub, "Sub", NULL},
    {&op_div, "Div", NULL},
    {&op_maximum, "Max", NULL},
    {&op_minimum, "Min", NULL},
    {&op_softmax, "Softmax", NULL},
    {&op_log_softmax, "LogSoftmax", NULL},
    {&op_add, NULL, translate_add},
    {&op_mul, NULL, multiply},
    {&op_square, NULL, square},
    {&op_pow, NULL, power},
    {&op_clamp, NULL, clamp},
    {&op_inverse, NULL, inverse},
    {&op_equal, NULL, compare},
    {&op_greater, NULL, compare},
    {&op_gelu, NULL, gelu},
    {&op_gelu_tanh, NULL, gelu_tanh},
    {&op_sum, NULL, reduce},
    {&op_amax, NULL, reduce},

    {&op_copy, NULL, same},
    {&op_detach, NULL, same},
    {&op_batch_total, NULL, same},
    {&op_reshape, NULL, translate_reshape},
    {&op_expand, NULL, translate_expand},
    {&op_fill, NULL, translate_fill},
    {&op_permute, NULL, translate_permute},
    {&op_slice, NULL, translate_slice},
    {&op_concat, NULL, translate_concat},
    {&op_count_up, NULL, translate_count_up},

    {&op_matmul, NULL, translate_product},
    {&op_conv2d, NULL, translate_product},
    {&op_normalize, NULL, translate_normalize},
    {&op_max_pool2d, NULL, translate_pool},
    {&op_avg_pool2d, NULL, translate_pool},
    {&op_layer_norm, NULL, translate_layer_norm},
    {&op_embedding, NULL, translate_embedding},
    {&op_attention, NULL, translate_attention},
    {&op_cross_entropy, NULL, translate_cross_entropy},
    {&op_label_weight, NULL, translate_label_weight},

    {&op_to_float, NULL, same}, /* left to the op_mul by its scales, which follows */
    {&op_row_scales, NULL, translate_row_scales},
    {&op_fake_quantize, NULL, translate_fake_quantize},
};

wire *translate_node(const translator *t, const node *n) {
    for (const rule *r = rules; r < rules + COUNT_OF(rules); r++) {
        if (r->op == n->op && r->type == NULL) {
            return r->translate(t, n);
        }
        if (r->op == n->op) {
            return n->input_count == 1
                       ? NODE(t->net, r->type, input_wire(t, n, 0))
                       : NODE(t->net, r->type, input_wire(t, n, 0), input_wire(t, n, 1));
        }
    }
    return net_fail(t->net,
                    FAIL(TRGA_ERROR_UNSUPPORTED,
                         "the model has the op %s, which cannot be exported as ONNX", n->op->name));
}
