#include "ops/embedding.h"

#include <math.h>
#include <string.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/parts.h"
#include "ops/rules.h"
#include "ops/softmax.h"
#include "triga/graph.h"

static trga_status embedding_infer(tensor_type *type, const node *n, int index) {
    const trga_shape *ids = input_shape(n, index);
    if (ids->rank == TRGA_MAX_RANK) {
        return FAIL(TRGA_ERROR_INVALID, "ids of shape %s leave no dimension for the features",
                    shape_text(ids).chars);
    }
    *type = (tensor_type){.dtype = TRGA_F32,
                          .shape = shape_with(ids, ids->rank, input_shape(n, 1)->dims[1])};
    return require_dtype(n, 0, TRGA_I64);
}

static value *embedding_gradient(const node *n, value *dy, int index) {
    return APPLY(&op_embedding_backward, n->attributes, input_shape(n, index), dy, n->inputs[0]);
}

/* The table and its gradient are whole. Other operands begin with the dimensions of the ids. */
static int embedding_label(const node *n, int operand, int axis) {
    bool forward = n->op == &op_embedding;
    bool is_table = operand == (forward ? 1 : 2);
    return !is_table && axis < input_shape(n, forward ? 0 : 1)->rank ? axis : LABEL_WHOLE;
}

static bool carry_rows(axis_cut *cuts, const node *n, int operand) {
    bool by_rows = operand == 1 && cuts[operand].axis == 0;
    cuts[1] = cut_finely(input_shape(n, 1), 0);
    return by_rows;
}

/* Ids that another rank has look up row 0, and then count for nothing. */
static value *own_rows(const node *n, value *const *parts, const axis_cut *cuts, cut_rank rank) {
    range own = cut_units(cuts[1], rank);
    int64_t padding_id = *(const int64_t *)n->attributes - own.first;
    padding_id = padding_id >= 0 && padding_id < own.count ? padding_id : NO_PADDING_ID;
    value *rows = APPLY(&op_embedding, &padding_id, NULL, emit_own_ids(parts[0], own, 0), parts[1]);
    value *is_own = emit_unary(&op_label_weight, emit_own_ids(parts[0], own, TRGA_IGNORE_LABEL));
    trga_shape column = shape_with(input_shape(n, 0), input_shape(n, 0)->rank, 1);
    return emit_binary(&op_mul, rows, emit_reshape(is_own, &column));
}

static void embedding_reference(const kernel_call *call) {
    const trga_shape *size = input_shape(call->node, 1);
    const int64_t *ids = call->inputs[0];
    bool is_whole = input_type(call->node, 1)->dtype == TRGA_I8;
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(input_shape(call->node, 0)); i < count; i++) {
        bool known = ids[i] >= 0 && ids[i] < size->dims[0];
        for (int64_t f = 0; f < size->dims[1]; f++) {
            int64_t at = known ? ids[i] * size->dims[1] + f : 0;
            *y++ = !known     ? NAN
                   : is_whole ? (float)((const int8_t *)call->inputs[1])[at]
                              : ((const float *)call->inputs[1])[at];
        }
    }
}

const op op_embedding = {.name = "embedding",
                         .attributes_size = sizeof(int64_t),
                         .infer = embedding_infer,
                         .precision = PRECISION_LOOKUP,
                         .gradient = embedding_gradient,
                         .label = embedding_label,
                         .cut = {.carry = carry_rows, .emit = own_rows},
                         .reference = embedding_reference};

static trga_status embedding_backward_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = n->shape};
    return require_dtype(n, index, TRGA_F32);
}

static void embedding_backward_reference(const kernel_call *call) {
    const node *n = call->node;
    const trga_shape *size = output_shape(n, 0);
    int64_t padding_id = *(const int64_t *)n->attributes;
    const float *dy = call->inputs[0];
    const int64_t *ids = call->inputs[1];
    float *table = memset(call->outputs[0], 0, (size_t)shape_elements(size) * sizeof(float));
    for (int64_t i = 0, count = shape_elements(input_shape(n, 1)); i < count; i++) {
        bool learns = ids[i] >= 0 && ids[i] < size->dims[0] && ids[i] != padding_id;
        for (int64_t f = 0; learns && f < size->dims[1]; f++) {
            table[ids[i] * size->dims[1] + f] += dy[i * size->dims[1] + f];
        }
    }
}

const op op_embedding_backward = {.name = "embedding_backward",
                                  .attributes_size = sizeof(int64_t),
                                  .infer = embedding_backward_infer,
                                  .label = embedding_label,
                                  .linear_in = FIRST_INPUT,
                                  .reference = embedding_backward_reference};
