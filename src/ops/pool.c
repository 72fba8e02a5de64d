#include "ops/pool.h"

#include <math.h>
#include <string.h>

#include "ops/rules.h"

static trga_status infer(tensor_type *type, const node *n, int index) {
    const window *w = n->attributes;
    *type = *input_type(n, index);
    TRY(window_slide(&type->shape, w));
    if (2 * w->padding[0] > w->kernel[0] || 2 * w->padding[1] > w->kernel[1]) {
        return FAIL(TRGA_ERROR_INVALID, "the padding must be at most half the kernel");
    }
    return require_floats(n);
}

static trga_status infer_like_image(tensor_type *type, const node *n, int index) {
    return infer_like_input(type, n, index + 1);
}

static int label(const node *n, int operand, int axis) {
    (void)n;
    (void)operand;
    return axis < 2 ? axis : LABEL_WHOLE;
}

/* The window of one element of y, in one channel of x. */
typedef struct patch {
    pool_span rows, columns;
    int64_t origin, row_stride, column_stride; /* in x */
} patch;

static patch patch_of(const window *w, const trga_shape *x, const trga_shape *y, int64_t element) {
    int64_t channels = x->dims[1];
    int64_t pixel = element / channels;
    int64_t image = pixel / (y->dims[2] * y->dims[3]);
    return (patch){.rows = pool_span_at(w, 0, pixel / y->dims[3] % y->dims[2], x->dims[2]),
                   .columns = pool_span_at(w, 1, pixel % y->dims[3], x->dims[3]),
                   .origin = image * shape_product(x, 1, 4) + element % channels,
                   .row_stride = x->dims[3] * channels,
                   .column_stride = channels};
}

static int64_t patch_size(const patch *p) {
    return (p->rows.end - p->rows.first) * (p->columns.end - p->columns.first);
}

static int64_t patch_at(const patch *p, int64_t index) {
    int64_t width = p->columns.end - p->columns.first;
    return p->origin + (p->rows.first + index / width) * p->row_stride +
           (p->columns.first + index % width) * p->column_stride;
}

static int64_t patch_winner(const patch *p, const float *x) {
    int64_t winner = patch_at(p, 0);
    for (int64_t i = 1; i < patch_size(p); i++) {
        int64_t at = patch_at(p, i);
        winner = x[at] > x[winner] || isnan(x[at]) ? at : winner;
    }
    return winner;
}

static void max_forward(const kernel_call *call) {
    const node *n = call->node;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(n, 0)); i < count; i++) {
        patch p = patch_of(n->attributes, input_shape(n, 0), output_shape(n, 0), i);
        y[i] = x[patch_winner(&p, x)];
    }
}

static void max_backward(const kernel_call *call) {
    const node *n = call->node;
    const float *dy = call->inputs[0];
    float *dx = memset(call->outputs[0], 0, type_bytes(output_type(n, 0)));
    for (int64_t i = 0, count = shape_elements(input_shape(n, 0)); i < count; i++) {
        patch p = patch_of(n->attributes, output_shape(n, 0), input_shape(n, 0), i);
        dx[patch_winner(&p, call->inputs[1])] += dy[i];
    }
}

static void average_forward(const kernel_call *call) {
    const node *n = call->node;
    const float *x = call->inputs[0];
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(n, 0)); i < count; i++) {
        patch p = patch_of(n->attributes, input_shape(n, 0), output_shape(n, 0), i);
        double sum = 0;
        for (int64_t j = 0; j < patch_size(&p); j++) {
            sum += x[patch_at(&p, j)];
        }
        y[i] = (float)(sum / (double)(p.rows.padded * p.columns.padded));
    }
}

static void average_backward(const kernel_call *call) {
    const node *n = call->node;
    const float *dy = call->inputs[0];
    float *dx = memset(call->outputs[0], 0, type_bytes(output_type(n, 0)));
    for (int64_t i = 0, count = shape_elements(input_shape(n, 0)); i < count; i++) {
        patch p = patch_of(n->attributes, output_shape(n, 0), input_shape(n, 0), i);
        for (int64_t j = 0; j < patch_size(&p); j++) {
            dx[patch_at(&p, j)] += dy[i] / (float)(p.rows.padded * p.columns.padded);
        }
    }
}

static value *max_gradient(const node *n, value *dy, int index) {
    return APPLY(&op_max_pool2d_backward, n->attributes, NULL, dy, n->inputs[index]);
}

static value *average_gradient(const node *n, value *dy, int index) {
    return APPLY(&op_avg_pool2d_backward, n->attributes, input_shape(n, index), dy);
}

#define POOLING .attributes_size = sizeof(window), .label = label, .layout = NEEDS_CHANNELS_LAST

const op op_max_pool2d = {.name = "max_pool2d",
                          POOLING,
                          .infer = infer,
                          .gradient = max_gradient,
                          .reference = max_forward};

const op op_max_pool2d_backward = {.name = "max_pool2d_backward",
                                   POOLING,
                                   .infer = infer_like_image,
                                   .linear_in = FIRST_INPUT,
                                   .reference = max_backward};

const op op_avg_pool2d = {.name = "avg_pool2d",
                          POOLING,
                          .infer = infer,
                          .gradient = average_gradient,
                          .additive = true,
                          .reference = average_forward};

const op op_avg_pool2d_backward = {.name = "avg_pool2d_backward",
                                   POOLING,
                                   .infer = infer_given_shape,
                                   .additive = true,
                                   .reference = average_backward};
