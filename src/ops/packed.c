#include "ops/packed.h"

#include <string.h>

#include "base/dtype.h"
#include "graph/cost.h"
#include "ops/matmul.h"
#include "ops/rules.h"

bool node_can_be_packed(const node *n) {
    bool by_rows = n->op == &op_matmul && input_shape(n, 1)->rank == 2 &&
                   input_shape(n, 0)->rank != 4 &&
                   !((const matmul_attributes *)n->attributes)->transpose_a;
    return (by_rows || n->op == &op_conv2d) && !shape_has_symbols(input_shape(n, 1), 0) &&
           shape_elements(input_shape(n, 1)) > 0;
}

int weight_column_axis(const node *n) {
    return n->op == &op_matmul && !((const matmul_attributes *)n->attributes)->transpose_b;
}

packed_attributes packed_attributes_for(const node *n, packing order) {
    packed_attributes made;
    memset(&made, 0, sizeof made); /* attributes are compared as bytes */
    made.window = n->op == &op_conv2d ? *(const window *)n->attributes
                                      : (window){{1, 1}, {1, 1}, {0, 0}, {1, 1}, 1, false};
    made.columns_last = weight_column_axis(n) == 1;
    const window *w = &made.window;
    int64_t outputs = input_shape(n, 1)->dims[weight_column_axis(n)];
    packed_sizes *s = &made.sizes;
    s->order = order;
    bool joined = order.joins_depthwise && weight_is_depthwise(input_shape(n, 1), w);
    s->groups = joined ? 1 : w->groups;
    s->columns = outputs / s->groups;
    s->padded_columns = round_up(s->columns, (int64_t)order.panel * order.column_multiple);
    s->runs = w->kernel[0] * (w->dilation[1] > 1 && !joined ? w->kernel[1] : 1);
    s->run_length = shape_elements(input_shape(n, 1)) / outputs / s->runs;
    s->padded_run = round_up(s->run_length, order.step);
    return made;
}

static const packed_sizes *sizes_of(const node *n) {
    return &((const packed_attributes *)n->attributes)->sizes;
}

/* ---- Packing ---- */

value *emit_pack(value *weight, const packed_attributes *attributes) {
    return weight == NULL
               ? NULL
               : graph_add(weight->graph, &(node_spec){&op_pack, attributes, NULL, &weight, 1,
                                                       weight->type.dtype == TRGA_I8 ? 2 : 1});
}

static trga_status pack_infer(tensor_type *type, const node *n, int index) {
    const packed_sizes *s = sizes_of(n);
    *type = index == 0
                ? (tensor_type){.dtype = input_type(n, 0)->dtype,
                                .shape = TRGA_SHAPE(s->groups * s->padded_columns, packed_depth(s))}
                : (tensor_type){.dtype = TRGA_I32, .shape = TRGA_SHAPE(s->groups * s->columns)};
    return TRGA_OK;
}

static void pack_reference(const kernel_call *call) {
    const node *n = call->node;
    const packed_sizes *s = sizes_of(n);
    bool columns_last = ((const packed_attributes *)n->attributes)->columns_last;
    int64_t size = (int64_t)dtype_size(input_type(n, 0)->dtype);
    int64_t depth = s->runs * s->run_length;
    char *packed = memset(call->outputs[0], 0, type_bytes(output_type(n, 0)));
    for (int64_t out = 0; out < s->groups * s->columns; out++) {
        int32_t sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            int64_t from = columns_last ? k * s->columns + out : out * depth + k;
            int64_t to = packed_offset(s, out / s->columns, out % s->columns,
                                       k / s->run_length * s->padded_run + k % s->run_length);
            memcpy(packed + to * size, (const char *)call->inputs[0] + from * size, (size_t)size);
            sum += n->output_count > 1 ? ((const int8_t *)call->inputs[0])[from] : 0;
        }
        if (n->output_count > 1) {
            ((int32_t *)call->outputs[1])[out] = sum;
        }
    }
}

const op op_pack = {.name = "pack",
                    .attributes_size = sizeof(packed_attributes),
                    .infer = pack_infer,
                    .layout = NEEDS_CHANNELS_LAST,
                    .reference = pack_reference};

/* ---- Products ---- */

static trga_status product_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = *input_shape(n, index)};
    TRY(type->shape.rank == 4 ? window_slide(&type->shape, n->attributes) : TRGA_OK);
    type->shape.dims[first_row_axis(&type->shape)] = sizes_of(n)->groups * sizes_of(n)->columns;
    if (n->op == &op_packed_product) {
        return require_floats(n);
    }
    bool gives_floats = ((const integer_attributes *)n->attributes)->result_zero == FLOAT_RESULT;
    type->dtype = gives_floats ? TRGA_F32 : TRGA_U8;
    TRY(require_dtype(n, INTEGER_X, TRGA_U8));
    return require_dtype(n, INTEGER_WEIGHT, TRGA_I8);
}

static int product_label(const node *n, int operand, int axis) {
    bool is_weights =
        operand >= INTEGER_WEIGHT && operand <= INTEGER_OFFSETS && operand < n->input_count;
    return !is_weights && axis < first_row_axis(input_shape(n, 0)) ? axis : LABEL_WHOLE;
}

static double product_flops(const node *n, batch_dims size) {
    return 2 * shape_volume(output_shape(n, 0), size) *
           (double)(sizes_of(n)->runs * sizes_of(n)->run_length);
}

/* A double holds every sum of bytes exactly. */
static double sum_at(const kernel_call *call, const conv_sizes *c, int64_t element, int zero) {
    const window *w = call->node->attributes;
    const packed_sizes *s = sizes_of(call->node);
    bool whole = call->node->op == &op_integer_product;
    int64_t channels = c->in_channels / w->groups;
    int64_t out = element % c->out_channels;
    int64_t pixel = element / c->out_channels;
    int64_t line = pixel / c->out_width;
    double sum = 0;
    for (int64_t tap = 0; tap < w->kernel[0] * w->kernel[1]; tap++) {
        int64_t y = window_source(w, 0, line % c->out_height, tap / w->kernel[1]);
        int64_t x = window_source(w, 1, pixel % c->out_width, tap % w->kernel[1]);
        if (y < 0 || y >= c->in_height || x < 0 || x >= c->in_width) {
            continue;
        }
        int64_t a = ((line / c->out_height * c->in_height + y) * c->in_width + x) * c->in_channels +
                    out / (c->out_channels / w->groups) * channels;
        int64_t depth =
            tap * channels / s->run_length * s->padded_run + tap * channels % s->run_length;
        for (int64_t i = 0; i < channels; i++) {
            int64_t b = packed_offset(s, out / s->columns, out % s->columns, depth + i);
            sum += whole ? (double)(((const uint8_t *)call->inputs[0])[a + i] - zero) *
                               ((const int8_t *)call->inputs[1])[b]
                         : (double)((const float *)call->inputs[0])[a + i] *
                               ((const float *)call->inputs[1])[b];
        }
    }
    return sum;
}

static void float_reference(const kernel_call *call) {
    conv_sizes c = packed_product_sizes(call->node);
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        ((float *)call->outputs[0])[i] = (float)sum_at(call, &c, i, 0);
    }
}

static float float_input(const kernel_call *call, int input, int64_t index) {
    return ((const float *)call->inputs[input])[index];
}

static void integer_reference(const kernel_call *call) {
    const integer_attributes *a = call->node->attributes;
    conv_sizes c = packed_product_sizes(call->node);
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        int64_t image = i / (c.out_channels * c.out_height * c.out_width);
        float y = rescaled((int32_t)sum_at(call, &c, i, a->zero),
                           float_input(call, INTEGER_MULTIPLIERS, i % c.out_channels),
                           a->has_row_scales ? float_input(call, INTEGER_ROW_SCALES, image) : 1,
                           float_input(call, INTEGER_OFFSETS, i % c.out_channels));
        if (a->has_residual) {
            int steps = ((const uint8_t *)call->inputs[INTEGER_RESIDUAL])[i] - a->residual_zero;
            y += (float)steps * float_input(call, INTEGER_RESIDUAL_MULTIPLIER, 0);
        }
        if (a->has_ceiling) {
            y = capped(y, float_input(call, integer_ceiling_input(call->node), 0));
        }
        if (a->result_zero == FLOAT_RESULT) {
            ((float *)call->outputs[0])[i] = y;
        } else {
            ((uint8_t *)call->outputs[0])[i] = nearest_byte(y, a->result_zero);
        }
    }
}

#define PACKED_PRODUCT                                                                             \
    .infer = product_infer, .label = product_label, .flops = product_flops,                        \
    .precision = PRECISION_SUM, .layout = NEEDS_CHANNELS_LAST

const op op_packed_product = {.name = "packed_product",
                              .attributes_size = sizeof(packed_attributes),
                              PACKED_PRODUCT,
                              .reference = float_reference};

const op op_integer_product = {.name = "integer_product",
                               .attributes_size = sizeof(integer_attributes),
                               PACKED_PRODUCT,
                               .reference = integer_reference};
