/* The builder's losses. */
#include "nn/builder.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/softmax.h"

/* Tells the input that `labels` come from, even through reshapes, what range they must be in. */
static void note_labels(value *logits, const value *labels) {
    definition *d = logits->graph->definition;
    while (labels->producer != NULL && labels->producer->op == &op_reshape) {
        labels = labels->producer->inputs[0];
    }
    int64_t classes = logits->type.shape.dims[logits->type.shape.rank - 1];
    int index = labels->home.slot - SLOT_FIRST_PORT;
    if (index < 0 || dim_is_symbolic(classes) || d->inputs[index].class_count != 0) {
        return;
    }
    port *input = &d->inputs[index];
    input->class_count = classes;
    if (d->logits == NO_VALUE && input->info.shape.rank < TRGA_MAX_RANK) {
        trga_shape shape = input->info.shape;
        shape.dims[shape.rank++] = classes;
        logits = emit_reshape(logits, &shape);
        d->logits = logits != NULL ? logits->id : NO_VALUE;
        d->label_input = index;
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
    note_labels(logits, labels);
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
