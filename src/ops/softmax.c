#include "ops/softmax.h"

#include <math.h>

#include "ops/class_terms.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/rules.h"
#include "triga/graph.h"

typedef struct matrix {
    int64_t rows, length;
} matrix;

static matrix matrix_of(const trga_shape *shape) {
    return (matrix){shape_product(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]};
}

double log_sum_exp(const float *x, int64_t length) {
    float greatest = -INFINITY; /* GCC 12 for Arm crashes vectorizing this in double */
    for (int64_t i = 0; i < length; i++) {
        greatest = fmaxf(greatest, x[i]);
    }
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        sum += exp((double)x[i] - greatest);
    }
    return greatest + log(sum);
}

/* ---- softmax and log_softmax ---- */

static trga_status softmax_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    return require_floats(n);
}

static value *sum_rows(value *x) {
    return x != NULL ? emit_reduce(&op_sum, x, 1U << (x->type.shape.rank - 1)) : NULL;
}

static value *softmax_gradient(const node *n, value *dy, int index) {
    value *y = n->outputs[index];
    value *mean = sum_rows(emit_binary(&op_mul, dy, y));
    return emit_binary(&op_mul, emit_binary(&op_sub, dy, mean), y);
}

static value *log_softmax_gradient(const node *n, value *dy, int index) {
    value *total = sum_rows(dy);
    value *probabilities = emit_unary(&op_exp, n->outputs[index]);
    return emit_binary(&op_sub, dy, emit_binary(&op_mul, probabilities, total));
}

static void softmax_reference(const kernel_call *call) {
    matrix m = matrix_of(input_shape(call->node, 0));
    for (int64_t row = 0; row < m.rows; row++) {
        const float *x = (const float *)call->inputs[0] + row * m.length;
        float *y = (float *)call->outputs[0] + row * m.length;
        double shift = log_sum_exp(x, m.length);
        for (int64_t i = 0; i < m.length; i++) {
            y[i] = (float)(call->node->op == &op_softmax ? exp(x[i] - shift) : x[i] - shift);
        }
    }
}

const op op_softmax = {.name = "softmax",
                       .infer = softmax_infer,
                       .precision = PRECISION_WIDE,
                       .gradient = softmax_gradient,
                       .label = label_rows,
                       .reference = softmax_reference};

const op op_log_softmax = {.name = "log_softmax",
                           .infer = softmax_infer,
                           .precision = PRECISION_WIDE,
                           .gradient = log_softmax_gradient,
                           .label = label_rows,
                           .reference = softmax_reference};

/* ---- cross_entropy ---- */

static trga_status cross_entropy_infer(tensor_type *type, const node *n, int index) {
    const trga_shape *logits = input_shape(n, index);
    *type = (tensor_type){.dtype = TRGA_F32, .shape = shape_without(logits, logits->rank - 1)};
    if (logits->rank < 1 || logits->dims[logits->rank - 1] == 0 ||
        !shape_equal(&type->shape, input_shape(n, 1))) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "the labels are %s but the logits %s; logits have one more dimension, the classes",
            shape_text(input_shape(n, 1)).chars, shape_text(logits).chars);
    }
    TRY(require_dtype(n, 0, TRGA_F32));
    return require_dtype(n, 1, TRGA_I64);
}

static value *cross_entropy_gradient(const node *n, value *dy, int index) {
    return APPLY(&op_cross_entropy_backward, n->attributes, NULL, n->inputs[index], n->inputs[1],
                 dy);
}

/* The probability that a smoothed label gives to a class. */
static double wanted(const node *n, int64_t classes, int64_t label, int64_t class) {
    double smoothing = *(const float *)n->attributes;
    if (label < 0 || label >= classes) {
        return NAN;
    }
    return smoothing / (double)classes + (class == label ? 1 - smoothing : 0);
}

static void cross_entropy_reference(const kernel_call *call) {
    matrix m = matrix_of(input_shape(call->node, 0));
    const int64_t *labels = call->inputs[1];
    for (int64_t row = 0; row < m.rows; row++) {
        const float *x = (const float *)call->inputs[0] + row * m.length;
        double shift = log_sum_exp(x, m.length);
        double loss = 0;
        for (int64_t i = 0; labels[row] != TRGA_IGNORE_LABEL && i < m.length; i++) {
            double p = wanted(call->node, m.length, labels[row], i);
            loss += p != 0 ? p * (shift - x[i]) : 0; /* a logit may be minus infinity */
        }
        ((float *)call->outputs[0])[row] = (float)loss;
    }
}

static bool carry_classes(axis_cut *cuts, const node *n, int operand) {
    if (operand != 0 || cuts[0].axis != input_shape(n, 0)->rank - 1) {
        return false;
    }
    if (cuts[0].outer > 1) {
        cuts[0] = cut_finely(input_shape(n, 0), cuts[0].axis);
    }
    return true;
}

const op op_cross_entropy = {.name = "cross_entropy",
                             .attributes_size = sizeof(float),
                             .infer = cross_entropy_infer,
                             .precision = PRECISION_SUM,
                             .gradient = cross_entropy_gradient,
                             .label = label_rows,
                             .cut = {carry_classes, emit_cut_cross_entropy, .joins = true},
                             .reference = cross_entropy_reference};

static void cross_entropy_backward_reference(const kernel_call *call) {
    matrix m = matrix_of(input_shape(call->node, 0));
    const int64_t *labels = call->inputs[1];
    const float *dloss = call->inputs[2];
    for (int64_t row = 0; row < m.rows; row++) {
        const float *x = (const float *)call->inputs[0] + row * m.length;
        float *dx = (float *)call->outputs[0] + row * m.length;
        double shift = log_sum_exp(x, m.length);
        for (int64_t i = 0; i < m.length; i++) {
            double excess = exp(x[i] - shift) - wanted(call->node, m.length, labels[row], i);
            dx[i] = labels[row] != TRGA_IGNORE_LABEL ? (float)(dloss[row] * excess) : 0;
        }
    }
}

const op op_cross_entropy_backward = {.name = "cross_entropy_backward",
                                      .attributes_size = sizeof(float),
                                      .infer = infer_like_input,
                                      .label = label_rows,
                                      .linear_in = 1U << 2,
                                      .in_place = true,
                                      .reference = cross_entropy_backward_reference};

/* ---- label_weight ---- */

static trga_status label_weight_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = *input_shape(n, index)};
    return require_dtype(n, 0, TRGA_I64);
}

static int label_weight_label(const node *n, int operand, int axis) {
    return operand == 1 && n->input_count == 2 ? LABEL_WHOLE : axis;
}

static void label_weight_reference(const kernel_call *call) {
    const int64_t *labels = call->inputs[0];
    int64_t classes = call->node->own_input_count == 2 ? input_shape(call->node, 1)->dims[0] : 0;
    float *weights = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        bool weighted = labels[i] >= 0 && labels[i] < classes;
        weights[i] = weighted ? ((const float *)call->inputs[1])[labels[i]]
                              : (float)(labels[i] != TRGA_IGNORE_LABEL);
    }
}

const op op_label_weight = {.name = "label_weight",
                            .infer = label_weight_infer,
                            .label = label_weight_label,
                            .reference = label_weight_reference};
