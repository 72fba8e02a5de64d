#include <string.h>

#include "ops/elementwise.h"
#include "passes/passes.h"

/* Whether `x` exists only to go, element by element, into `n`. */
static bool feeds_only(const value *x, const node *n) {
    const node *producer = x->producer;
    return producer != NULL && x->use_count == 1 && !value_has_home(x) &&
           producer->output_count == 1 && producer->phase == n->phase &&
           producer->op->exchange == EXCHANGE_NONE && producer->op->precision != PRECISION_MOVE &&
           !node_is_view(producer) && producer->step_count < MAX_FUSED_STEPS &&
           shape_equal(&x->type.shape, output_shape(n, 0));
}

/* Makes `n` the producer of its input `index` followed by `n`, if the back end takes that. The
 * producer's work moves down to `n`, by when the step's other operand exists. */
static bool try_fusing(graph *g, const stream *s, node *n, int index) {
    node fused = *n->inputs[index]->producer;
    value **inputs = arena_allocate(&g->arena, (size_t)fused.input_count + 1, sizeof(value *));
    if (inputs == NULL) {
        graph_fail(g, TRGA_ERROR_MEMORY);
        return false;
    }
    fused.inputs = memcpy(inputs, fused.inputs, (size_t)fused.input_count * sizeof(value *));
    fused_step step = {n->op, n->attributes, -1, index == 1};
    if (n->input_count == 2) {
        step.operand = fused.input_count++;
        inputs[step.operand] = n->inputs[1 - index];
    }
    if (n->op != &op_cast) { /* which only changes the type that the result is stored in */
        fused.steps[fused.step_count++] = step;
    }
    fused.outputs = n->outputs;
    fused.previous = n->previous;
    fused.next = n->next;
    if (!stream_backend(s)->can_fuse(s, &fused)) {
        return false;
    }
    *n = fused;
    return true;
}

/* Has a product read a master weight in place of the cast that comes just before it. */
static void try_skipping_cast(const stream *s, node *n) {
    if (n->op->precision != PRECISION_PRODUCT || n->own_input_count != 2) {
        return;
    }
    value *rounded = n->inputs[1];
    const node *cast = rounded->producer;
    if (cast == NULL || cast != n->previous || cast->op != &op_cast || cast->step_count > 0 ||
        rounded->use_count > 1 || input_type(cast, 0)->dtype != TRGA_F32 ||
        input_type(cast, 0)->layout != rounded->type.layout) {
        return;
    }
    n->inputs[1] = cast->inputs[0];
    if (!stream_backend(s)->can_fuse(s, n)) {
        n->inputs[1] = rounded;
    }
}

trga_status pass_fuse(graph *g, const stream *s) {
    for (node *n = g->first; n != NULL && stream_backend(s)->can_fuse != NULL; n = n->next) {
        if (stream_backend(s)->rounds_weights) {
            try_skipping_cast(s, n);
        }
        for (int i = 0; n->op->scalar != NULL && i < n->input_count; i++) {
            if (feeds_only(n->inputs[i], n) && try_fusing(g, s, n, i)) {
                break;
            }
        }
    }
    return pass_finish(g, "fuse");
}
