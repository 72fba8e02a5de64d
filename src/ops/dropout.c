#include "ops/dropout.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/parts.h"
#include "ops/rules.h"

value *emit_sample_numbers(graph *g) {
    return APPLY(&op_count_up, NULL, &TRGA_SHAPE(TRGA_BATCH),
                 PIECE_FIELD(g, first_sample, TRGA_I64));
}

/* The batch goes first and the sequence next, so that padding moves no element within its sample.
 */
value *emit_dropout(value *x, const dropout_attributes *attributes) {
    if (x == NULL) {
        return NULL;
    }
    value *key = PIECE_FIELD(x->graph, random_key, TRGA_I64);
    int batch = shape_batch_axis(&x->type.shape);
    if (batch < 0) {
        return APPLY(&op_dropout, attributes, NULL, x, key, key);
    }
    value *samples = emit_sample_numbers(x->graph);
    x = emit_transpose(x, 0, batch);
    int sequence = x != NULL ? shape_sequence_axis(&x->type.shape) : 0;
    sequence = sequence > 1 ? sequence : 1;
    x = APPLY(&op_dropout, attributes, NULL, emit_transpose(x, 1, sequence), key, samples);
    return emit_transpose(emit_transpose(x, 1, sequence), 0, batch);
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

static bool dropout_carry(axis_cut *cuts, const node *n, int operand) {
    cuts[0] = cuts[n->input_count] = cuts[operand];
    return operand == 0 || operand == n->input_count;
}

/* Every rank draws the whole mask, which needs no exchange, and takes its own part of that. */
static value *dropout_part(const node *n, value *const *parts, const axis_cut *cuts,
                           cut_rank rank) {
    value *ones = emit_fill(parts[0]->graph, input_shape(n, 0), 1);
    value *mask = APPLY(&op_dropout, n->attributes, NULL, ones, parts[1], parts[2]);
    return emit_binary(&op_mul, parts[0], emit_take_part(mask, cuts[0], rank));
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
        int64_t at = strides_offset(shape, &walk, i);
        y[at] = x[at] * dropout_factor(d, key, sample, i % per_sample);
    }
}

const op op_dropout = {.name = "dropout",
                       .attributes_size = sizeof(dropout_attributes),
                       .infer = dropout_infer,
                       .gradient = dropout_gradient,
                       .label = dropout_label,
                       .cut = {.carry = dropout_carry, .emit = dropout_part},
                       .linear_in = FIRST_INPUT,
                       .layout = NEEDS_ONE_LAYOUT,
                       .training_only = true,
                       .in_place = true,
                       .reference = dropout_reference};

static trga_status count_up_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_I64, .shape = n->shape};
    return require_dtype(n, index, TRGA_I64);
}

static void count_up_reference(const kernel_call *call) {
    int64_t *numbers = call->outputs[0];
    for (int64_t i = 0; i < output_shape(call->node, 0)->dims[0]; i++) {
        numbers[i] = *(const int64_t *)call->inputs[0] + i;
    }
}

const op op_count_up = {.name = "count_up",
                        .infer = count_up_infer,
                        .label = label_broadcast,
                        .reference = count_up_reference};
