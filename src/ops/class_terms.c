#include "ops/class_terms.h"

#include <math.h>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/parts.h"
#include "ops/reduce.h"
#include "ops/rules.h"
#include "ops/softmax.h"
#include "triga/graph.h"

static int class_axis(const node *n) {
    return input_shape(n, 0)->rank - 1;
}

/* ---- The loss ---- */

/* One term of every rank, side by side. */
static value *of_ranks(value *terms, int axis, int term, cut_rank rank) {
    return APPLY(&op_slice, (&(slice_attributes){axis, term, TERM_COUNT, rank.count}), NULL, terms);
}

value *emit_cut_cross_entropy(const node *n, value *const *parts, const axis_cut *cuts,
                              cut_rank rank) {
    int axis = class_axis(n);
    axis_set last = 1U << axis;
    range units = cut_units(cuts[0], rank);
    range classes = {units.first * cuts[0].inner, units.count * cuts[0].inner};
    value *terms = APPLY(&op_class_terms, NULL, NULL, parts[0],
                         emit_own_ids(parts[1], classes, TRGA_IGNORE_LABEL));
    terms = emit_join_parts(terms, (axis_cut){axis, 1, rank.count, TERM_COUNT}, rank);

    value *shifts = of_ranks(terms, axis, TERM_SHIFT, rank);
    value *top = emit_unary(&op_detach, emit_reduce(&op_amax, shifts, last));
    value *mass =
        emit_reduce(&op_sum, emit_unary(&op_exp, emit_binary(&op_sub, shifts, top)), last);
    value *wanted = emit_reduce(&op_sum, of_ranks(terms, axis, TERM_CHOSEN, rank), last);
    double smoothing = *(const float *)n->attributes;
    if (smoothing > 0) {
        value *all = emit_reduce(&op_sum, of_ranks(terms, axis, TERM_SUM, rank), last);
        wanted = emit_scale(wanted, 1 - smoothing);
        wanted = emit_binary(&op_add, wanted,
                             emit_scale(all, smoothing / (double)input_shape(n, 0)->dims[axis]));
    }
    value *margin = emit_binary(&op_sub, top, wanted);
    value *losses = emit_binary(&op_add, margin, emit_unary(&op_log, mass));
    losses = emit_reshape(losses, output_shape(n, 0));
    return emit_binary(&op_mul, losses, emit_unary(&op_label_weight, parts[1]));
}

/* ---- The ops ---- */

static trga_status infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = *input_shape(n, index)};
    type->shape.dims[class_axis(n)] = TERM_COUNT;
    return require_dtype(n, 1, TRGA_I64);
}

static value *gradient(const node *n, value *dy, int index) {
    return APPLY(&op_class_terms_backward, NULL, NULL, n->inputs[index], n->inputs[1],
                 n->outputs[0], dy);
}

static void forward(const kernel_call *call) {
    int64_t length = input_shape(call->node, 0)->dims[class_axis(call->node)];
    const int64_t *labels = call->inputs[1];
    for (int64_t row = 0; row < shape_elements(input_shape(call->node, 1)); row++) {
        const float *x = (const float *)call->inputs[0] + row * length;
        float *terms = (float *)call->outputs[0] + row * TERM_COUNT;
        double sum = 0;
        for (int64_t i = 0; i < length; i++) {
            sum += x[i];
        }
        terms[TERM_SHIFT] = (float)log_sum_exp(x, length);
        terms[TERM_CHOSEN] = labels[row] >= 0 && labels[row] < length ? x[labels[row]] : 0;
        terms[TERM_SUM] = (float)sum;
    }
}

static void backward(const kernel_call *call) {
    int64_t length = input_shape(call->node, 0)->dims[class_axis(call->node)];
    const int64_t *labels = call->inputs[1];
    for (int64_t row = 0; row < shape_elements(input_shape(call->node, 1)); row++) {
        const float *x = (const float *)call->inputs[0] + row * length;
        double shift = ((const float *)call->inputs[2])[row * TERM_COUNT + TERM_SHIFT];
        const float *dterms = (const float *)call->inputs[3] + row * TERM_COUNT;
        float *dx = (float *)call->outputs[0] + row * length;
        for (int64_t i = 0; i < length; i++) {
            dx[i] = (float)(dterms[TERM_SHIFT] * exp(x[i] - shift) + dterms[TERM_SUM] +
                            (i == labels[row] ? dterms[TERM_CHOSEN] : 0));
        }
    }
}

const op op_class_terms = {.name = "class_terms",
                           .infer = infer,
                           .precision = PRECISION_SUM,
                           .gradient = gradient,
                           .label = label_rows,
                           .reference = forward};

const op op_class_terms_backward = {.name = "class_terms_backward",
                                    .infer = infer_like_input,
                                    .label = label_rows,
                                    .linear_in = 1U << 3,
                                    .in_place = true,
                                    .reference = backward};
