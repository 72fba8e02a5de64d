#include "ops/integer.h"

#include "ops/elementwise.h"
#include "ops/pool.h"
#include "ops/rules.h"
#include "ops/scalar_functions.h"

static int zero_of(const node *n) {
    return *(const int *)n->attributes;
}

value *emit_fake_quantize(value *x, value *scale, int zero) {
    scalar_pair steps = {(float)-zero, (float)byte_levels(zero)};
    return APPLY(&op_fake_quantize, &steps, NULL, x, scale);
}

int fake_quantize_zero(const node *n) {
    return (int)-((const scalar_pair *)n->attributes)->a;
}

/* ---- Floats to bytes ---- */

static trga_status scales_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    for (int axis = first_row_axis(&type->shape); axis < type->shape.rank; axis++) {
        type->shape.dims[axis] = 1;
    }
    return require_floats(n);
}

static int scales_label(const node *n, int operand, int axis) {
    (void)operand;
    return axis < first_row_axis(input_shape(n, 0)) ? axis : LABEL_WHOLE;
}

static void scales_reference(const kernel_call *call) {
    const node *n = call->node;
    int64_t length = scaled_row_length(input_shape(n, 0));
    const float *x = call->inputs[0];
    float *scales = call->outputs[0];
    for (int64_t row = 0; row < shape_elements(output_shape(n, 0)); row++) {
        float largest = 0;
        for (int64_t i = 0; i < length; i++) {
            largest = greatest(largest, fabsf(*x++));
        }
        scales[row] = scale_for(largest, byte_levels(zero_of(n)));
    }
}

const op op_row_scales = {.name = "row_scales",
                          .attributes_size = sizeof(int),
                          .infer = scales_infer,
                          .precision = PRECISION_SUM,
                          .label = scales_label,
                          .layout = NEEDS_NOTHING,
                          .reference = scales_reference};

static trga_status quantize_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_U8, .shape = *input_shape(n, index)};
    return require_floats(n);
}

static void quantize_reference(const kernel_call *call) {
    const node *n = call->node;
    int64_t count = shape_elements(output_shape(n, 0));
    int64_t per_scale = count / shape_elements(input_shape(n, 1));
    const float *x = call->inputs[0];
    const float *scales = call->inputs[1];
    uint8_t *bytes = call->outputs[0];
    for (int64_t i = 0; i < count; i++) {
        bytes[i] = quantized(x[i], scales[i / per_scale], zero_of(n));
    }
}

const op op_quantize = {.name = "quantize",
                        .attributes_size = sizeof(int),
                        .infer = quantize_infer,
                        .label = label_broadcast,
                        .layout = NEEDS_ONE_LAYOUT,
                        .reference = quantize_reference};

/* ---- Bytes to floats ---- */

static trga_status float_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = *input_shape(n, index)};
    return input_type(n, 0)->dtype == TRGA_I8 ? TRGA_OK : require_dtype(n, 0, TRGA_U8);
}

static void float_reference(const kernel_call *call) {
    const node *n = call->node;
    bool is_signed = input_type(n, 0)->dtype == TRGA_I8;
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(n, 0)); i < count; i++) {
        int whole = is_signed ? (int)((const int8_t *)call->inputs[0])[i]
                              : (int)((const uint8_t *)call->inputs[0])[i];
        y[i] = (float)(whole - zero_of(n));
    }
}

const op op_to_float = {.name = "to_float",
                        .attributes_size = sizeof(int),
                        .infer = float_infer,
                        .precision = PRECISION_SUM,
                        .label = label_broadcast,
                        .layout = NEEDS_ONE_LAYOUT,
                        .reference = float_reference};

/* ---- Pooling ---- */

static trga_status pool_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    TRY(window_slide(&type->shape, n->attributes));
    return require_dtype(n, 0, TRGA_U8);
}

static void pool_reference(const kernel_call *call) {
    const node *n = call->node;
    const integer_pool_attributes *pool = n->attributes;
    const int64_t *from = input_shape(n, 0)->dims;
    const int64_t *to = output_shape(n, 0)->dims;
    uint8_t *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(n, 0)); i < count; i++) {
        int64_t line = i / to[1] / to[3];
        pool_span rows = pool_span_at(&pool->window, 0, line % to[2], from[2]);
        pool_span columns = pool_span_at(&pool->window, 1, i / to[1] % to[3], from[3]);
        const uint8_t *x = (const uint8_t *)call->inputs[0] +
                           line / to[2] * from[2] * from[3] * from[1] + i % to[1];
        int64_t sum = 0;
        int64_t most = 0;
        for (int64_t row = rows.first; row < rows.end; row++) {
            for (int64_t column = columns.first; column < columns.end; column++) {
                uint8_t byte = x[(row * from[3] + column) * from[1]];
                sum += byte - pool->zero;
                most = max_i64(most, byte);
            }
        }
        y[i] = n->input_count == 1 ? (uint8_t)most
                                   : pooled_average(sum, rows.padded * columns.padded,
                                                    *(const float *)call->inputs[1], pool->zero);
    }
}

const op op_integer_pool = {.name = "integer_pool",
                            .attributes_size = sizeof(integer_pool_attributes),
                            .infer = pool_infer,
                            .label = label_batch,
                            .layout = NEEDS_CHANNELS_LAST,
                            .reference = pool_reference};
