#include "ops/layer_norm.h"

#include <math.h>
#include <string.h>

#include "ops/rules.h"

typedef struct standardizer {
    double mean, scale;
} standardizer;

static standardizer standardizer_of(const node *n, const float *x, int64_t length) {
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < length; i++) {
        sum += x[i];
    }
    double mean = sum / (double)length;
    for (int64_t i = 0; i < length; i++) {
        squares += (x[i] - mean) * (x[i] - mean);
    }
    return (standardizer){mean,
                          1 / sqrt(squares / (double)length + *(const double *)n->attributes)};
}

static int label(const node *n, int operand, int axis) {
    return axis < node_operand(n, operand)->type.shape.rank - 1 ? axis : LABEL_WHOLE;
}

static trga_status forward_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    return require_floats(n);
}

static value *backward(const node *n, value *dy) {
    value *inputs[] = {dy, n->inputs[0], n->inputs[1]};
    return graph_add(dy->graph,
                     &(node_spec){&op_layer_norm_backward, n->attributes, NULL, inputs, 3, 3});
}

static void forward_reference(const kernel_call *call) {
    int64_t length = input_shape(call->node, 1)->dims[0];
    const float *weight = call->inputs[1];
    const float *bias = call->inputs[2];
    for (int64_t at = 0, end = shape_elements(input_shape(call->node, 0)); at < end; at += length) {
        const float *x = (const float *)call->inputs[0] + at;
        float *y = (float *)call->outputs[0] + at;
        standardizer s = standardizer_of(call->node, x, length);
        for (int64_t i = 0; i < length; i++) {
            y[i] = (float)((x[i] - s.mean) * s.scale * weight[i] + bias[i]);
        }
    }
}

const op op_layer_norm = {.name = "layer_norm",
                          .attributes_size = sizeof(double),
                          .infer = forward_infer,
                          .precision = PRECISION_NORM,
                          .joint_gradient = backward,
                          .gradient = gradient_from_joint,
                          .label = label,
                          .reference = forward_reference};

static trga_status backward_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index == 0 ? 0 : 2);
    return require_floats(n);
}

static void backward_reference(const kernel_call *call) {
    int64_t length = input_shape(call->node, 2)->dims[0];
    const float *weight = call->inputs[2];
    float *dweight = memset(call->outputs[1], 0, (size_t)length * sizeof(float));
    float *dbias = memset(call->outputs[2], 0, (size_t)length * sizeof(float));
    for (int64_t at = 0, end = shape_elements(input_shape(call->node, 0)); at < end; at += length) {
        const float *dy = (const float *)call->inputs[0] + at;
        const float *x = (const float *)call->inputs[1] + at;
        float *dx = (float *)call->outputs[0] + at;
        standardizer s = standardizer_of(call->node, x, length);
        double mean = 0;
        double slope = 0;
        for (int64_t i = 0; i < length; i++) {
            double standard = (x[i] - s.mean) * s.scale;
            mean += (double)dy[i] * weight[i] / (double)length;
            slope += (double)dy[i] * weight[i] * standard / (double)length;
            dweight[i] += (float)(dy[i] * standard);
            dbias[i] += dy[i];
        }
        for (int64_t i = 0; i < length; i++) {
            double standard = (x[i] - s.mean) * s.scale;
            dx[i] = (float)(((double)dy[i] * weight[i] - mean - standard * slope) * s.scale);
        }
    }
}

const op op_layer_norm_backward = {.name = "layer_norm_backward",
                                   .attributes_size = sizeof(double),
                                   .infer = backward_infer,
                                   .precision = PRECISION_NORM,
                                   .label = label,
                                   .linear_in = FIRST_INPUT,
                                   .in_place = true,
                                   .reference = backward_reference};
