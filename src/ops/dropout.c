#include "ops/dropout.h"

#include "ops/movement.h"
#include "ops/rules.h"

value *emit_dropout(value *x, const dropout_attributes *attributes) {
    if (x == NULL) {
        return NULL;
    }
    value *key = PIECE_FIELD(x->graph, random_key, TRGA_I64);
    int axis = shape_batch_axis(&x->type.shape);
    if (axis < 0) {
        return APPLY(&op_dropout, attributes, NULL, x, key, key);
    }
    value *first = PIECE_FIELD(x->graph, first_sample, TRGA_I64);
    value *samples = APPLY(&op_sample_numbers, NULL, &TRGA_SHAPE(TRGA_BATCH), first);
    x = emit_transpose(x, 0, axis);
    return emit_transpose(APPLY(&op_dropout, attributes, NULL, x, key, samples), 0, axis);
}

static bool has_samples(const node *n) {
    return input_shape(n, 2)->rank == 1;
}

static trga_status dropout_infer(tensor_type *type, const node *n, int index) {
    *type = *input_type(n, index);
    return require_dtype(n, 0, TRGA_F32);
}

static value *dropout_gradient(const node *n, value *dy, int index) {
    (void)index;
    return APPLY(&op_dropout, n->attributes, NULL, dy, n->inputs[1], n->inputs[2]);
}

static int dropout_label(const node *n, int operand, int axis) {
    (void)operand;
    return axis == 0 && has_samples(n) ? 0 : LABEL_WHOLE;
}

static void dropout_reference(const kernel_call *call) {
    const node *n = call->node;
    const dropout_attributes *d = n->attributes;
    const trga_shape *shape = output_shape(n, 0);
    strides walk = type_strides(output_type(n, 0));
    const float *x = call->inputs[0];
    uint64_t key = *(const uint64_t *)call->inputs[1];
    const int64_t *samples = call->inputs[2];
    float *y = call->outputs[0];
    int64_t count = shape_elements(shape);
    int64_t per_sample = count / shape_elements(input_shape(n, 2));
    for (int64_t i = 0; i < count; i++) {
        int64_t sample = has_samples(n) ? samples[i / per_sample] : 0;
        int64_t element = i % per_sample;
        uint32_t word = philox(key, dropout_counter(d, sample, element)).words[element % 4];
        int64_t at = strides_offset(shape, &walk, i);
        y[at] = x[at] * (word >= dropout_threshold(d) ? dropout_scale(d) : 0);
    }
}

const op op_dropout = {.name = "dropout",
                       .attributes_size = sizeof(dropout_attributes),
                       .infer = dropout_infer,
                       .gradient = dropout_gradient,
                       .label = dropout_label,
                       .linear_in = FIRST_INPUT,
                       .layout = NEEDS_ONE_LAYOUT,
                       .training_only = true,
                       .in_place = true,
                       .reference = dropout_reference};

static trga_status sample_numbers_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_I64, .shape = n->shape};
    return require_dtype(n, index, TRGA_I64);
}

static void sample_numbers_reference(const kernel_call *call) {
    int64_t *numbers = call->outputs[0];
    for (int64_t i = 0; i < output_shape(call->node, 0)->dims[0]; i++) {
        numbers[i] = *(const int64_t *)call->inputs[0] + i;
    }
}

const op op_sample_numbers = {.name = "sample_numbers",
                              .infer = sample_numbers_infer,
                              .label = label_broadcast,
                              .reference = sample_numbers_reference};
