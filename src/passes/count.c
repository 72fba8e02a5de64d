/* A mean over the batch divides by a count, such as that of the labels that are not ignored. No
 * micro-batch knows that count, so it is worked out for the whole batch first. */
#include "ops/collective.h"
#include "ops/movement.h"
#include "passes/passes.h"

trga_status pass_count(graph *g) {
    int count = 0;
    for (node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < n->output_count; i++) {
            n->outputs[i]->home = (home){SLOT_ARENA, 0};
        }
        if (n->op == &op_batch_total) {
            g->cursor = n;
            value *total = emit_placed(n->inputs[0], REPLICATED);
            value *stored = emit_store(total, LAYOUT_ROW_MAJOR, COUNT_HOME(count++));
            if (stored != NULL) {
                stored->placement = REPLICATED;
            }
        }
    }
    return pass_finish(g, "count");
}

trga_status pass_use_counts(graph *g, int *count) {
    *count = 0;
    for (node *n = g->first; n != NULL; n = n->next) {
        if (n->op == &op_batch_total) {
            n->outputs[0]->replacement =
                graph_source(g, "count", *output_type(n, 0), REPLICATED, COUNT_HOME((*count)++));
        }
    }
    return pass_finish(g, "use_counts");
}
