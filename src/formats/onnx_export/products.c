/* The rules of convolutions and matmuls, and of the bias and batch norm that may follow one. Each
 * writes the whole layer so far, in the form that runtimes fuse. */
#include "formats/onnx_export/rules.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"

static wire *transposed(net *n, wire *x, int rank) {
    int64_t order[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    }
    return net_transpose(n, x, order, rank);
}

static bool is_gemm(const node *product) {
    return product->op == &op_matmul && input_shape(product, 0)->rank == 2;
}

static wire *convolve(net *n, const window *w, wire *const *inputs, int count) {
    const int64_t pads[] = {w->padding[0], w->padding[1], w->padding[0], w->padding[1]};
    wire *y = with_integers(n, net_node(n, "Conv", inputs, count), "kernel_shape", w->kernel, 2);
    y = with_integers(n, with_integers(n, y, "strides", w->stride, 2), "pads", pads, 4);
    return with_integer(n, with_integers(n, y, "dilations", w->dilation, 2), "group", w->groups);
}

/* `bias` may be NULL. The weight of a MatMul has been transposed already. */
static wire *multiply(net *n, const node *product, wire *x, wire *weight, wire *bias) {
    wire *const inputs[] = {x, weight, bias};
    int count = bias != NULL ? 3 : 2;
    if (product->op == &op_conv2d) {
        return convolve(n, product->attributes, inputs, count);
    }
    const matmul_attributes *a = product->attributes;
    if (is_gemm(product)) {
        wire *y = with_integer(n, net_node(n, "Gemm", inputs, count), "transA", a->transpose_a);
        return with_integer(n, y, "transB", a->transpose_b);
    }
    x = a->transpose_a ? transposed(n, x, input_shape(product, 0)->rank) : x;
    wire *y = NODE(n, "MatMul", x, weight);
    return bias != NULL ? NODE(n, "Add", y, bias) : y;
}

static wire *translate_layer(const translator *t, const layer_nodes *layer) {
    const node *product = layer->product;
    bool transposes = product->op == &op_matmul && !is_gemm(product) &&
                      ((const matmul_attributes *)product->attributes)->transpose_b;
    if (!is_integer_product(t, product)) {
        wire *weight = input_wire(t, product, 1);
        weight = transposes ? transposed(t->net, weight, input_shape(product, 1)->rank) : weight;
        return multiply(t->net, product, float_product_input(t, product), weight,
                        layer->bias != NULL ? t->wires[layer->bias->id] : NULL);
    }
    layer_wires w = integer_layer_wires(t, layer, transposes);
    if (w.row_scales == NULL) {
        return multiply(t->net, product, w.x, w.weight, w.bias);
    }
    wire *y = NODE(t->net, "Mul", multiply(t->net, product, w.x, w.weight, NULL), w.row_scales);
    if (w.bias != NULL && product->op == &op_conv2d) {
        w.bias = NODE(t->net, "Reshape", w.bias, INTEGERS(t->net, -1, 1, 1));
    }
    return w.bias != NULL ? NODE(t->net, "Add", y, w.bias) : y;
}

wire *translate_product(const translator *t, const node *n) {
    return translate_layer(t, &(layer_nodes){.product = n});
}

/* ---- What follows a product ---- */

static bool is_parameter(const translator *t, const value *v) {
    return v->variable > 0 && v->variable <= t->model->definition->parameter_count;
}

/* The parameter that `term` is a view of, if it adds one value to each of the product's channels.
 */
static const value *bias_in(const translator *t, const value *term, const node *product) {
    const trga_shape *y = output_shape(product, 0);
    bool convolves = product->op == &op_conv2d;
    int64_t channels = y->dims[convolves ? 1 : y->rank - 1];
    const node *view = made_by(term, &op_reshape);
    const value *bias = convolves && view != NULL ? view->inputs[0] : term;
    bool fits = shape_equal(&bias->type.shape, &TRGA_SHAPE(channels)) &&
                (!convolves || shape_equal(&term->type.shape, &TRGA_SHAPE(channels, 1, 1)));
    return fits && is_parameter(t, bias) ? bias : NULL;
}

static const node *sole_product(const value *v) {
    const node *product = made_by(v, &op_conv2d) != NULL ? v->producer : made_by(v, &op_matmul);
    return v->use_count == 1 ? product : NULL;
}

/* The product is NULL unless the sum is of one and its bias. */
static layer_nodes biased_layer(const translator *t, const node *sum) {
    const node *product = sole_product(sum->inputs[0]);
    const value *bias = product != NULL ? bias_in(t, sum->inputs[1], product) : NULL;
    return (layer_nodes){.product = bias != NULL ? product : NULL, .bias = bias};
}

wire *translate_add(const translator *t, const node *n) {
    layer_nodes layer = biased_layer(t, n);
    return layer.product != NULL ? translate_layer(t, &layer)
                                 : NODE(t->net, "Add", input_wire(t, n, 0), input_wire(t, n, 1));
}

const batch_norm *norm_of(const translator *t, const node *n, double *epsilon) {
    const definition *d = t->model->definition;
    const batch_norm *norm = d->norms;
    while (norm->fixed_statistics != n->inputs[1]->id) {
        norm++;
    }
    *epsilon = *(const double *)d->graph->values[norm->batch_statistics]->producer->attributes;
    return norm;
}

/* A runtime folds a norm into a convolution of floats by itself, but not into one of bytes. */
wire *translate_normalize(const translator *t, const node *n) {
    const value *x = n->inputs[0];
    const node *sum = x->use_count == 1 ? made_by(x, &op_add) : NULL;
    layer_nodes layer =
        sum != NULL ? biased_layer(t, sum) : (layer_nodes){.product = sole_product(x)};
    if (layer.product != NULL && layer.product->op == &op_conv2d &&
        is_integer_product(t, layer.product)) {
        layer.norm = n;
        return translate_layer(t, &layer);
    }
    double epsilon = 0;
    const batch_norm *norm = norm_of(t, n, &epsilon);
    wire *y =
        NODE(t->net, "BatchNormalization", input_wire(t, n, 0), input_wire(t, n, 2),
             input_wire(t, n, 3), t->wires[norm->running_mean], t->wires[norm->running_variance]);
    return with_float(t->net, with_float(t->net, y, "epsilon", epsilon), "momentum",
                      1 - norm->momentum);
}
