#include "ops/movement.h"
#include "passes/passes.h"

/* A shard lies inside its whole. */
static bool begins_within(const value *other, const value *v) {
    return other->home.slot == v->home.slot && other->home.offset >= v->home.offset &&
           other->home.offset - v->home.offset < type_aligned_bytes(&v->type);
}

static bool has_home_to_itself(const graph *g, const value *v) {
    for (const node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < operand_count(n); i++) {
            if (node_operand(n, i) != v && begins_within(node_operand(n, i), v)) {
                return false;
            }
        }
    }
    return true;
}

static bool is_movable(const value *x) {
    return x->producer != NULL && x->producer->op->exchange == EXCHANGE_NONE && !value_has_home(x);
}

/* Backwards, so that a home passes up a run of views to the op that does the work. A value with
 * other readers takes a home only if nothing can overwrite it there. */
trga_status pass_elide_stores(graph *g) {
    for (node *n = g->last; n != NULL; n = n->previous) {
        value *stored = n->outputs[0];
        if (!value_has_home(stored) || n->op->is_view == NULL || !n->op->is_view(n) ||
            !is_movable(n->inputs[0])) {
            continue;
        }
        value *x = n->inputs[0];
        bool same = n->op == &op_copy && x->type.layout == stored->type.layout;
        if (x->use_count == 1 || (same && has_home_to_itself(g, stored))) {
            x->home = stored->home;
            stored->replacement = same ? x : NULL;
        }
    }
    return pass_finish(g, "elide_stores");
}
