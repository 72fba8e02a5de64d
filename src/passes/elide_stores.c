#include "ops/movement.h"
#include "passes/passes.h"

trga_status pass_elide_stores(graph *g) {
    for (node *n = g->first; n != NULL; n = n->next) {
        value *stored = n->outputs[0];
        if (n->op != &op_copy || !value_has_home(stored)) {
            continue;
        }
        value *x = n->inputs[0];
        if (x->producer != NULL && x->producer->op->exchange == EXCHANGE_NONE &&
            x->use_count == 1 && !value_has_home(x) && x->type.layout == stored->type.layout) {
            x->home = stored->home;
            stored->replacement = x;
        }
    }
    return pass_finish(g, "elide_stores");
}
