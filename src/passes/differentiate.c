/* Reverse-mode differentiation. New nodes are placed as they are made, so the gradient rule of a
 * collective sees the placement of the gradient that it is given. */
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/passes.h"

/* What is known of a value of the forward pass. */
typedef struct flow {
    bool varies;     /* it depends on a parameter */
    int unvisited;   /* uses of it that the backward walk has not passed yet */
    value *gradient; /* the sum of what the others have contributed */
} flow;

static flow *find_flows(graph *g) {
    flow *flows = memory_allocate((size_t)g->value_count, sizeof *flows);
    for (int id = 0; flows != NULL && id < g->value_count; id++) {
        flows[id] =
            (flow){.varies = g->values[id]->trainable, .unvisited = g->values[id]->use_count};
    }
    for (const node *n = g->first; flows != NULL && n != NULL; n = n->next) {
        for (int i = 0; n->op->gradient != NULL && i < n->input_count; i++) {
            flows[n->outputs[0]->id].varies |= flows[n->inputs[i]->id].varies;
        }
    }
    return flows;
}

static void store_gradient(graph *g, gradient_table *table, const value *parameter,
                           value *gradient) {
    gradient_entry *entry = ARENA_APPEND(&g->arena, table->entries, table->count);
    if (entry == NULL) {
        graph_fail(g, TRGA_ERROR_MEMORY);
        return;
    }
    *entry = (gradient_entry){parameter->id, table->bytes};
    emit_store(gradient, parameter->type.layout, (home){SLOT_GRADIENTS, table->bytes});
    table->bytes += type_aligned_bytes(&parameter->type);
}

static void visit(graph *g, gradient_table *table, flow *flows, const node *n, int index) {
    node *last_placed = g->last;
    const value *x = n->inputs[index];
    flow *f = &flows[x->id];
    value *dy = flows[n->outputs[0]->id].gradient;
    if (f->varies && dy != NULL && n->op->gradient != NULL) {
        value *term = n->op->gradient(n, dy, index);
        f->gradient = f->gradient != NULL ? emit_binary(&op_add, f->gradient, term) : term;
    }
    if (--f->unvisited == 0 && x->trainable && f->gradient != NULL) {
        store_gradient(g, table, x, f->gradient);
    }
    shard_new_nodes(g, last_placed);
}

trga_status pass_differentiate(graph *g, gradient_table *gradients) {
    flow *flows = find_flows(g);
    if (flows == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    node *last_forward = g->last;
    g->phase = PHASE_BACKWARD;
    flows[graph_latest(g, LOSS_HOME)->id].gradient = emit_scalar(g, 1);
    shard_new_nodes(g, last_forward);

    /* Weights come after the activation among an op's inputs. Their gradients go first, so that
     * reducing them overlaps more, and the gradient that flows on is the one made last. */
    for (const node *n = last_forward; n != NULL && g->error.status == TRGA_OK; n = n->previous) {
        for (int index = n->input_count - 1; index >= 0; index--) {
            visit(g, gradients, flows, n, index);
        }
    }
    memory_free(flows);
    if (gradients->count == 0) {
        GRAPH_FAIL(
            g, "the loss depends on no parameter that is not frozen, so there is nothing to train");
    }
    return pass_finish(g, "differentiate");
}
