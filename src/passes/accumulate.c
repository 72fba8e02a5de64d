#include "ops/batch_norm.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/passes.h"

trga_status pass_accumulate(graph *g) {
    for (node *n = g->first; n != NULL; n = n->next) {
        value *stored = n->outputs[0];
        if (n->op == &op_copy && value_has_home(stored) &&
            stored->placement.kind == PLACEMENT_PARTIAL) {
            g->cursor = n;
            value *so_far = graph_source(g, "so_far", stored->type, PARTIAL, stored->home);
            const op *add = stored->type.dtype == TRGA_F64 ? &op_add_moments : &op_add;
            stored->replacement = value_succeed(emit_binary(add, n->inputs[0], so_far), stored);
        }
    }
    return pass_finish(g, "accumulate");
}
