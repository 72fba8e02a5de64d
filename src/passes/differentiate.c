/* Reverse-mode differentiation. New nodes are placed as they are made, so the gradient rule of a
 * collective sees the placement of the gradient that it is given. */
#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/passes.h"

/* What is known of a value of the forward pass. */
typedef struct flow {
    bool varies;     /* it depends on a parameter */
    value *gradient; /* the sum of what the uses that the backward walk has passed contribute */
} flow;

static flow *find_flows(graph *g) {
    flow *flows = memory_allocate((size_t)g->value_count, sizeof *flows);
    for (int id = 0; flows != NULL && id < g->value_count; id++) {
        flows[id].varies = g->values[id]->trainable;
    }
    for (const node *n = g->first; flows != NULL && n != NULL; n = n->next) {
        for (int i = 0; n->op->gradient != NULL && i < n->input_count; i++) {
            flows[n->outputs[0]->id].varies |= flows[n->inputs[i]->id].varies;
        }
    }
    return flows;
}

static value *store_gradient(graph *g, gradient_table *table, const value *parameter,
                             value *gradient) {
    gradient_entry *entry = ARENA_APPEND(&g->arena, table->entries, table->count);
    if (entry == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    *entry = (gradient_entry){.parameter = parameter->id, .offset = table->bytes};
    table->bytes += type_aligned_bytes(&parameter->type);
    return emit_store(gradient, parameter->type.layout, (home){SLOT_GRADIENTS, entry->offset});
}

/* One that passes through an op unchanged stays the gradient of that op's result. */
static void note_gradient(value *gradient, const value *x) {
    if (gradient != NULL && gradient->gradient_of == 0) {
        gradient->gradient_of = x->id + 1;
    }
}

/* A parameter's terms are added up at its gradient's home, so a tied one needs no second copy. */
static void contribute(graph *g, gradient_table *table, flow *f, const value *x, value *term) {
    if (f->gradient == NULL) {
        f->gradient = x->trainable ? store_gradient(g, table, x, term) : term;
    } else if (x->trainable) {
        value *sum = emit_binary(&op_add, emit_placed(term, PARTIAL), f->gradient);
        f->gradient = value_succeed(sum, f->gradient);
    } else {
        value *joined = emit_adjoining_slices(term, f->gradient);
        f->gradient = joined != NULL ? joined : emit_binary(&op_add, f->gradient, term);
    }
    note_gradient(term, x);
    note_gradient(f->gradient, x);
}

/* Weights come after the activation among an op's inputs. Their gradients go first, so that
 * reducing them overlaps more, and the gradient that flows on is the one made last. */
static void visit(graph *g, gradient_table *table, flow *flows, const node *n) {
    const flow *own = &flows[n->outputs[0]->id];
    if (!own->varies || own->gradient == NULL) {
        return;
    }
    node *last_placed = g->last;
    g->origin = n->origin;
    value *dy =
        n->op->joint_gradient != NULL ? n->op->joint_gradient(n, own->gradient) : own->gradient;
    for (int index = n->input_count - 1; index >= 0 && g->error.status == TRGA_OK; index--) {
        const value *x = n->inputs[index];
        if (flows[x->id].varies) {
            value *term = n->op->gradient(n, dy, index);
            shard_new_nodes(g, last_placed);
            contribute(g, table, &flows[x->id], x, term);
            shard_new_nodes(g, last_placed);
        }
    }
}

trga_status pass_differentiate(graph *g, gradient_table *gradients, bool scaled) {
    flow *flows = find_flows(g);
    if (flows == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    node *last_forward = g->last;
    g->phase = PHASE_BACKWARD;
    const value *loss = graph_latest(g, LOSS_HOME);
    g->origin = loss->producer->origin;
    flows[loss->id].gradient = scaled
                                   ? graph_source(g, "loss_scale", (tensor_type){.dtype = TRGA_F32},
                                                  REPLICATED, LOSS_SCALE_HOME)
                                   : emit_scalar(g, 1);
    shard_new_nodes(g, last_forward);

    for (const node *n = last_forward; n != NULL && g->error.status == TRGA_OK; n = n->previous) {
        visit(g, gradients, flows, n);
    }
    memory_free(flows);
    if (gradients->count == 0) {
        GRAPH_FAIL(
            g, "the loss depends on no parameter that is not frozen, so there is nothing to train");
    }
    return pass_finish(g, "differentiate");
}
