/* An INT8 model in QDQ form: products of floats whose operands come from DequantizeLinear.
 *
 * Weights are unsigned, around SIGNED_ZERO. With signed ones, ONNX Runtime's sums saturate on the
 * x86 processors that lack VNNI. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "formats/onnx_export/rules.h"
#include "ops/elementwise.h"
#include "ops/integer.h"
#include "ops/movement.h"
#include "ops/packed.h"
#include "ops/pool.h"

static const variable *parameter_of(const translator *t, int value_id) {
    const definition *d = t->model->definition;
    return &d->parameters[d->graph->values[value_id]->variable - 1];
}

static const variable *scales_of(const translator *t, const variable *weight) {
    return &t->model->definition->parameters[weight->scales - 1];
}

static int64_t channels_of(const variable *weight) {
    return weight->info.shape.dims[weight->scaled_axis - 1];
}

static wire *zero_point(net *n, int zero) {
    return net_constant(n, TRGA_U8, TRGA_SCALAR, &(uint8_t){(uint8_t)zero});
}

/* ---- Weights ---- */

wire *translate_parameter(net *n, const definition *d, int index) {
    trga_tensor_info info = d->parameters[index].info;
    info.dtype = info.dtype == TRGA_I8 ? TRGA_U8 : info.dtype;
    if (d->parameters[index].is_scale && info.shape.rank > 0) {
        info.shape = TRGA_SHAPE(shape_elements(&info.shape));
    }
    return net_initializer(n, &info, NULL, index);
}

const variable *integer_weight(const translator *t, const value *v) {
    const node *scaling = made_by(v, &op_mul);
    const node *cast = scaling != NULL ? made_by(scaling->inputs[0], &op_to_float) : NULL;
    return cast != NULL ? parameter_of(t, cast->inputs[0]->id) : NULL;
}

static wire *dequantized(const translator *t, const variable *weight, wire *scales,
                         bool transposed) {
    int axis = weight->scaled_axis - 1;
    wire *bytes = t->wires[weight->value];
    uint8_t *zeros = net_allocate(t->net, (size_t)channels_of(weight), 1);
    if (zeros == NULL) {
        return NULL;
    }
    memset(zeros, SIGNED_ZERO, (size_t)channels_of(weight));
    bytes = transposed ? net_transpose(t->net, bytes, (const int64_t[]){1, 0}, 2) : bytes;
    wire *y = NODE(t->net, "DequantizeLinear", bytes, scales,
                   net_constant(t->net, TRGA_U8, TRGA_SHAPE(channels_of(weight)), zeros));
    return with_integer(t->net, y, "axis", transposed ? 1 - axis : axis);
}

wire *translate_integer_weight(const translator *t, const variable *weight, bool transposed) {
    return dequantized(t, weight, t->wires[scales_of(t, weight)->value], transposed);
}

/* Only the rows that are looked up become floats. */
wire *translate_integer_lookup(const translator *t, wire *ids, const variable *table) {
    wire *rows = NODE(t->net, "Gather", t->wires[table->value], ids);
    wire *one = net_float(t->net, 1);
    rows = NODE(t->net, "DequantizeLinear", rows, one, zero_point(t->net, SIGNED_ZERO));
    wire *scales = NODE(t->net, "Gather", t->wires[scales_of(t, table)->value], ids);
    return NODE(t->net, "Mul", rows, NODE(t->net, "Unsqueeze", scales, INTEGERS(t->net, -1)));
}

/* ---- Activations ---- */

static bool is_static(const node *quantizer) {
    return input_shape(quantizer, 1)->rank == 0;
}

static wire *rounded(net *n, wire *x, wire *scale, int zero) {
    wire *point = zero_point(n, zero);
    return NODE(n, "DequantizeLinear", NODE(n, "QuantizeLinear", x, scale, point), scale, point);
}

wire *translate_row_scales(const translator *t, const node *n) {
    const trga_shape *shape = input_shape(n, 0);
    unsigned axes = (1U << shape->rank) - (1U << first_row_axis(shape));
    wire *magnitudes = NODE(t->net, "Abs", input_wire(t, n, 0));
    wire *y = translate_reduction(t->net, "ReduceMax", magnitudes, axes);
    y = NODE(t->net, "Div", y, net_float(t->net, byte_levels(*(const int *)n->attributes)));
    return NODE(t->net, "Max", y, net_float(t->net, FLT_MIN));
}

/* Rows with scales of their own are rounded in steps of 1, and then scaled: a product can then take
 * the steps, as bytes with one scale, and leave the rows' scales for its result. */
wire *translate_fake_quantize(const translator *t, const node *n) {
    wire *scale = input_wire(t, n, 1);
    if (is_static(n)) {
        return rounded(t->net, input_wire(t, n, 0), scale, fake_quantize_zero(n));
    }
    wire *steps = NODE(t->net, "Mul", input_wire(t, n, 0), NODE(t->net, "Reciprocal", scale));
    steps = rounded(t->net, steps, net_float(t->net, 1), fake_quantize_zero(n));
    return NODE(t->net, "Mul", steps, scale);
}

/* ---- Layers ---- */

/* The node that has put `x` on its grid, or NULL. */
static const node *quantizer_of(const value *x) {
    while (made_by(x, &op_reshape) != NULL || made_by(x, &op_max_pool2d) != NULL) {
        x = x->producer->inputs[0];
    }
    return made_by(x, &op_fake_quantize);
}

bool is_integer_product(const translator *t, const node *product) {
    const variable *weight = integer_weight(t, product->inputs[1]);
    const node *quantizer = quantizer_of(product->inputs[0]);
    return weight != NULL && node_can_be_packed(product) &&
           weight->scaled_axis - 1 == weight_column_axis(product) && quantizer != NULL &&
           (is_static(quantizer) || quantizer == product->inputs[0]->producer);
}

/* ONNX Runtime quantizes the weights of whatever product it finds between DequantizeLinear and
 * QuantizeLinear. A sum of one term keeps it from a layer that was left in float. */
wire *float_product_input(const translator *t, const node *product) {
    wire *x = input_wire(t, product, 0);
    return quantizer_of(product->inputs[0]) != NULL ? NODE(t->net, "Sum", x) : x;
}

/* The values of a small parameter, or NULL after a failure. */
static float *read_parameter(const translator *t, int value_id) {
    const variable *v = parameter_of(t, value_id);
    float *data = net_allocate(t->net, (size_t)shape_elements(&v->info.shape), sizeof *data);
    if (data != NULL) {
        int index = (int)(v - t->model->definition->parameters);
        net_fail(t->net, model_read_parameter(t->model, index, data));
    }
    return t->net->error.status == TRGA_OK ? data : NULL;
}

/* A layer's result is its sums times `scales`, plus `biases`. */
typedef struct channels {
    int64_t count;
    float *scales, *biases;
} channels;

static void fold_norm(const translator *t, const channels *c, const node *normalize) {
    double epsilon = 0;
    const batch_norm *norm = norm_of(t, normalize, &epsilon);
    const float *weight = read_parameter(t, norm->weight);
    const float *bias = read_parameter(t, norm->bias);
    const float *mean = read_parameter(t, norm->running_mean);
    const float *variance = read_parameter(t, norm->running_variance);
    for (int64_t i = 0; variance != NULL && i < c->count; i++) {
        double factor = weight[i] / sqrt(variance[i] + epsilon);
        c->scales[i] = (float)(c->scales[i] * factor);
        c->biases[i] = (float)(bias[i] + (c->biases[i] - mean[i]) * factor);
    }
}

/* A runtime adds the bias to the 32-bit sums, in their units. Where a channel is all but dead, it
 * would not fit, so the scale is raised. Returns whether any was. */
static bool make_room_for_biases(const translator *t, const channels *c, const node *quantizer) {
    const float most_steps = 0x1p30F;
    const float *input_scale = read_parameter(t, quantizer->inputs[1]->id);
    bool raised = false;
    for (int64_t i = 0; input_scale != NULL && i < c->count; i++) {
        float least = fmaxf(fabsf(c->biases[i]) / most_steps, FLT_MIN) / *input_scale;
        if (fabsf(c->scales[i]) < least) {
            c->scales[i] = copysignf(least, c->scales[i]);
            raised = true;
        }
    }
    return raised;
}

static wire *derived(const translator *t, const variable *weight, const char *what,
                     const float *data) {
    char *name = memory_format("%s_folded_%s", weight->info.name, what);
    trga_tensor_info info = {name, TRGA_F32, TRGA_SHAPE(channels_of(weight)), false};
    wire *x = name != NULL ? net_initializer(t->net, &info, data, 0)
                           : net_fail(t->net, TRGA_ERROR_MEMORY);
    memory_free(name);
    return x;
}

layer_wires integer_layer_wires(const translator *t, const layer_nodes *layer, bool transposed) {
    const variable *weight = integer_weight(t, layer->product->inputs[1]);
    const node *quantizer = quantizer_of(layer->product->inputs[0]);
    channels c = {channels_of(weight), read_parameter(t, scales_of(t, weight)->value), NULL};
    c.biases = layer->bias != NULL ? read_parameter(t, layer->bias->id)
                                   : net_allocate(t->net, (size_t)c.count, sizeof(float));
    layer_wires w = {.x = input_wire(t, layer->product, 0),
                     .bias = layer->bias != NULL ? t->wires[layer->bias->id] : NULL};
    if (c.scales == NULL || c.biases == NULL) {
        return w;
    }
    if (layer->norm != NULL) {
        fold_norm(t, &c, layer->norm);
        w.bias = derived(t, weight, "bias", c.biases);
    }
    bool raised = is_static(quantizer) && w.bias != NULL && make_room_for_biases(t, &c, quantizer);
    w.weight = raised || layer->norm != NULL
                   ? dequantized(t, weight, derived(t, weight, "scale", c.scales), transposed)
                   : translate_integer_weight(t, weight, transposed);
    if (!is_static(quantizer)) {
        w.row_scales = w.x->inputs[1];
        w.x = w.x->inputs[0];
    }
    return w;
}
