#include <string.h>

#include "base/dtype.h"
#include "ops/elementwise.h"
#include "passes/passes.h"

/* Whether the producer of `x` can move down to `n` without passing a use of its other outputs. */
static bool can_move_down(const value *x, const node *n) {
    const node *producer = x->producer;
    if (producer->output_count == 1) {
        return true;
    }
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i]->producer == producer && n->inputs[i] != producer->outputs[0]) {
            return false;
        }
    }
    return producer == n->previous;
}

/* Whether `x` exists only to go, element by element, into `n`. */
static bool feeds_only(const value *x, const node *n) {
    const node *producer = x->producer;
    return producer != NULL && x->use_count == 1 && !value_has_home(x) && can_move_down(x, n) &&
           producer->phase == n->phase && producer->op->exchange == EXCHANGE_NONE &&
           producer->op->precision != PRECISION_MOVE && !node_is_view(producer) &&
           producer->step_count < MAX_FUSED_STEPS &&
           shape_equal(&x->type.shape, output_shape(n, 0));
}

/* The producer of `n`'s input `index` followed by `n`, and whether the back end takes that. The
 * producer's work moves down to `n`, by when the step's other operand exists. */
static bool offer(node *made, graph *g, const stream *s, const node *n, int index) {
    node fused = *n->inputs[index]->producer;
    value **inputs = arena_allocate(&g->arena, (size_t)fused.input_count + 1, sizeof(value *));
    value **outputs = arena_allocate(&g->arena, (size_t)fused.output_count, sizeof(value *));
    if (inputs == NULL || outputs == NULL) {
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
    fused.outputs = memcpy(outputs, fused.outputs, (size_t)fused.output_count * sizeof(value *));
    outputs[0] = n->outputs[0];
    fused.previous = n->previous;
    fused.next = n->next;
    *made = fused;
    return stream_backend(s)->can_fuse(s, made);
}

static void try_fusing(graph *g, const stream *s, node *n) {
    for (int i = 0; n->op->scalar != NULL && i < n->input_count; i++) {
        node fused;
        if (feeds_only(n->inputs[i], n) && offer(&fused, g, s, n, i)) {
            if (fused.output_count > 1) { /* its other outputs would keep it alive */
                graph_unlink(g, n->previous);
                fused.previous = n->previous;
            }
            *n = fused;
            for (int output = 1; output < n->output_count; output++) {
                n->outputs[output]->producer = n;
            }
            return;
        }
    }
}

/* As PyTorch's autocast does with every bias. */
static void try_rounding_bias(graph *g, const stream *s, node *n) {
    if (n->op != &op_add || !dtype_is_half(output_type(n, 0)->dtype) ||
        !feeds_only(n->inputs[0], n) ||
        n->inputs[0]->producer->op->precision != PRECISION_PRODUCT ||
        input_type(n, 1)->dtype != TRGA_F32 || input_shape(n, 1)->rank != 1) {
        return;
    }
    node fused;
    if (offer(&fused, g, s, n, 0)) {
        return;
    }
    value *bias = n->inputs[1];
    value narrow = *bias;
    narrow.type.dtype = output_type(n, 0)->dtype;
    n->inputs[1] = &narrow;
    g->cursor = n;
    value *cast = offer(&fused, g, s, n, 0) ? emit_cast(bias, narrow.type.dtype) : NULL;
    n->inputs[1] = cast != NULL ? cast : bias;
    if (cast != NULL) {
        try_fusing(g, s, cast->producer);
    }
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
        if (stream_backend(s)->rounds_biases) {
            try_rounding_bias(g, s, n);
        }
        try_fusing(g, s, n);
    }
    return pass_finish(g, "fuse");
}
