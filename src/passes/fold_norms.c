#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/prepare.h"

enum { X, STATISTICS, WEIGHT, BIAS };

static value *statistic(const node *norm, int row) {
    slice_attributes slice = {.start = row, .step = 1, .count = 1};
    return emit_reshape(APPLY(&op_slice, &slice, NULL, norm->inputs[STATISTICS]),
                        input_shape(norm, WEIGHT));
}

/* `bias` is the convolution's, or NULL. */
static value *folded(const node *norm, const node *conv, value *bias) {
    int64_t channels = input_shape(norm, WEIGHT)->dims[0];
    value *factor = emit_binary(&op_mul, statistic(norm, STATISTIC_SCALE), norm->inputs[WEIGHT]);
    value *centre = statistic(norm, STATISTIC_MEAN);
    if (bias != NULL) {
        centre = emit_binary(&op_sub, centre, emit_reshape(bias, input_shape(norm, WEIGHT)));
    }
    value *shift = emit_binary(&op_sub, norm->inputs[BIAS], emit_binary(&op_mul, centre, factor));
    value *weight =
        emit_binary(&op_mul, conv->inputs[1], emit_reshape(factor, &TRGA_SHAPE(channels, 1, 1, 1)));
    value *y = APPLY(&op_conv2d, conv->attributes, NULL, conv->inputs[0], weight);
    if (y != NULL) {
        y->producer->origin = conv->origin;
    }
    return emit_binary(&op_add, y, emit_reshape(shift, &TRGA_SHAPE(channels, 1, 1)));
}

trga_status pass_fold_norms(graph *g, const definition *model, const partition *p) {
    graph_mark_fixed(g);
    for (node *n = g->first; n != NULL; n = n->next) {
        if (n->op != &op_normalize || !n->inputs[STATISTICS]->fixed) {
            continue;
        }
        const node *sum = sole_producer(n->inputs[X], &op_add);
        value *bias = sum != NULL ? sum->inputs[1] : NULL;
        const node *conv = sole_producer(sum != NULL ? sum->inputs[0] : n->inputs[X], &op_conv2d);
        if (conv != NULL && conv->inputs[1]->fixed && share_stage(p, conv, n) &&
            (bias == NULL || (bias->fixed && goes_by_axis(bias, conv->outputs[0], 1))) &&
            definition_node_precision(model, conv) == definition_node_precision(model, n)) {
            g->cursor = n;
            n->outputs[0]->replacement = folded(n, conv, bias);
        }
    }
    return pass_finish(g, "fold_norms");
}
