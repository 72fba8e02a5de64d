#include "ops/movement.h"
#include "passes/prepare.h"

void graph_mark_fixed(graph *g) {
    for (int id = 0; id < g->value_count; id++) {
        value *v = g->values[id];
        v->fixed = v->producer == NULL && v->home.slot == SLOT_PARAMETERS;
    }
    for (const node *n = g->first; n != NULL; n = n->next) {
        bool fixed = n->op->reference != NULL;
        for (int i = 0; i < n->input_count; i++) {
            fixed = fixed && n->inputs[i]->fixed;
        }
        for (int i = 0; i < n->output_count; i++) {
            fixed = fixed && !shape_has_symbols(output_shape(n, i), 0) &&
                    !value_has_home(n->outputs[i]);
        }
        for (int i = 0; i < n->output_count; i++) {
            n->outputs[i]->fixed = fixed;
        }
    }
}

/* A parameter under another shape, or one number, is as easy to have each time. */
static bool is_worth_storing(const value *v) {
    while (v->producer != NULL &&
           (v->producer->op == &op_reshape || v->producer->op == &op_detach)) {
        v = v->producer->inputs[0];
    }
    return v->producer != NULL && v->producer->input_count > 0;
}

static void store(value *v, graph *setup, uint64_t *bytes) {
    tensor_type type = v->type;
    type.layout = parameter_layout(&type.shape);
    home at = {SLOT_PREPARED, *bytes};
    *bytes = add_saturating(*bytes, type_aligned_bytes(&type));
    v->replacement = graph_source(v->graph, "prepared", type, REPLICATED, at);

    /* At once, so that no two weights are in the arena together. */
    value *twin = setup->values[v->id];
    setup->cursor = twin->producer->next;
    with_placement(emit_store(twin, type.layout, at), REPLICATED);
}

trga_status pass_hoist(graph **setup, uint64_t *bytes, graph *g) {
    *bytes = 0;
    graph_mark_fixed(g);
    TRY(graph_clone(setup, g));
    for (node *n = (*setup)->first; n != NULL; n = n->next) {
        if (!n->outputs[0]->fixed) {
            graph_unlink(*setup, n);
        }
    }
    for (const node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; !n->outputs[0]->fixed && i < n->input_count; i++) {
            value *x = n->inputs[i];
            if (x->fixed && x->replacement == NULL && is_worth_storing(x)) {
                store(x, *setup, bytes);
            }
        }
    }
    TRY(pass_finish(*setup, "hoist"));
    if (*bytes == 0) {
        graph_free(*setup);
        *setup = NULL;
    }
    return pass_finish(g, "hoist");
}
