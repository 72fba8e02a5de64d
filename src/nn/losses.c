/* The builder's losses. */
#include <inttypes.h>
#include <math.h>

#include "nn/builder.h"
#include "ops/elementwise.h"

#include "ops/softmax.h"

static void note_classifier(const value *logits, const value *labels) {
    definition *d = logits->graph->definition;
    int64_t classes = logits->type.shape.dims[logits->type.shape.rank - 1];
    if (dim_is_symbolic(classes)) {
        return;
    }
    builder_limit_input(labels, classes, false);
    if (d->class_count == 0) {
        d->logits = logits->id;
        d->labels = labels->id;
        d->class_count = classes;
    }
}

static value *weights_of_classes(const value *logits, const float *weights) {
    int64_t classes = logits->type.shape.dims[logits->type.shape.rank - 1];
    for (int64_t i = 0; i < classes; i++) {
        if (!(weights[i] >= 0 && isfinite(weights[i]))) {
            return GRAPH_FAIL(logits->graph,
                              "cross_entropy: the weight of class %" PRId64
                              " is %g; it must be 0 or more",
                              i, weights[i]);
        }
    }
    return trga_constant(logits->graph->definition, TRGA_SHAPE(classes), weights);
}

/* As in PyTorch, the part that smoothing spreads over the classes takes each one's own weight. */
static value *weighted_loss(value *losses, value *logits, value *labels,
                            const trga_cross_entropy_options *o) {
    value *by_class = weights_of_classes(logits, o->class_weights);
    value *by_label = APPLY(&op_label_weight, NULL, NULL, labels, by_class);
    losses = trga_mul(losses, by_label);
    if (o->label_smoothing > 0) {
        value *spread = trga_mean(trga_mul(trga_log_softmax(logits, -1), by_class), -1, false);
        spread = trga_mul(spread, emit_unary(&op_label_weight, labels));
        losses = emit_scale(losses, 1 - o->label_smoothing);
        losses = trga_sub(losses, emit_scale(spread, o->label_smoothing));
    }
    return builder_weighted_mean(trga_sum(losses, TRGA_ALL_AXES, false), by_label);
}

trga_value *trga_cross_entropy(trga_value *logits, trga_value *labels,
                               const trga_cross_entropy_options *options) {
    trga_cross_entropy_options o = {0};
    if (usable(logits) && !builder_check(logits, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    if (!(o.label_smoothing >= 0 && o.label_smoothing <= 1)) {
        return GRAPH_FAIL(logits->graph,
                          "cross_entropy: label smoothing is %g; it must be from 0 to 1",
                          o.label_smoothing);
    }
    float smoothing = o.class_weights == NULL ? (float)o.label_smoothing : 0;
    value *losses = APPLY(&op_cross_entropy, &smoothing, NULL, logits, labels);
    if (losses == NULL) {
        return NULL;
    }
    note_classifier(logits, labels);
    definition *d = logits->graph->definition;
    entropy_options *noted = ARENA_APPEND(&d->graph->arena, d->entropies, d->entropy_count);
    if (noted == NULL) {
        return graph_fail(d->graph, TRGA_ERROR_MEMORY);
    }
    *noted = (entropy_options){o.label_smoothing, -1};
    if (o.class_weights != NULL) {
        noted->class_weights = d->constant_count; /* the next one to be added */
        return weighted_loss(losses, logits, labels, &o);
    }
    value *sum = trga_sum(losses, TRGA_ALL_AXES, false);
    return builder_weighted_mean(sum, emit_unary(&op_label_weight, labels));
}

trga_value *trga_mse(trga_value *prediction, trga_value *target) {
    if (usable(prediction) && usable(target) &&
        !shape_equal(&prediction->type.shape, &target->type.shape)) {
        return GRAPH_FAIL(
            prediction->graph, "mse: the prediction is %s but the target %s; reshape one",
            shape_text(&prediction->type.shape).chars, shape_text(&target->type.shape).chars);
    }
    return trga_mean(trga_square(trga_sub(prediction, target)), TRGA_ALL_AXES, false);
}
