/* The builder's losses. */
#include "nn/builder.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/softmax.h"

/* If all of an input's elements are these labels, its batches can be checked before a step. */
static void limit_input(const value *labels, int64_t classes) {
    while (labels->producer != NULL &&
           (labels->producer->op == &op_reshape || labels->producer->op == &op_permute)) {
        labels = labels->producer->inputs[0];
    }
    if (labels->home.slot >= SLOT_FIRST_PORT) {
        port *input = &labels->graph->definition->inputs[labels->home.slot - SLOT_FIRST_PORT];
        if (input->class_count == 0 || classes < input->class_count) {
            input->class_count = classes;
        }
    }
}

static void note_classifier(const value *logits, const value *labels) {
    definition *d = logits->graph->definition;
    int64_t classes = logits->type.shape.dims[logits->type.shape.rank - 1];
    if (dim_is_symbolic(classes)) {
        return;
    }
    limit_input(labels, classes);
    if (d->class_count == 0) {
        d->logits = logits->id;
        d->labels = labels->id;
        d->class_count = classes;
    }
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
    float smoothing = (float)o.label_smoothing;
    value *losses = APPLY(&op_cross_entropy, &smoothing, NULL, logits, labels);
    if (losses == NULL) {
        return NULL;
    }
    note_classifier(logits, labels);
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
