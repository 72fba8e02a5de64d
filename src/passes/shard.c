#include "graph/placement.h"
#include "ops/collective.h"
#include "passes/passes.h"

/* A failure is latched in the graph. */
static void place_input(node *n, int index, placement wanted) {
    value *placed = emit_placed(n->inputs[index], wanted);
    n->inputs[index] = placed != NULL ? placed : n->inputs[index];
}

static void place(graph *g, node *n) {
    g->cursor = n;
    if (value_has_home(n->outputs[0])) {
        place_input(n, 0, n->outputs[0]->home.slot >= SLOT_FIRST_PORT ? SPLIT(0) : PARTIAL);
    } else if (n->op->per_micro_batch) {
        place_input(n, 0, SPLIT(0));
    }
    strategy chosen = strategy_for(n);
    for (int i = 0; n->op->places == NULL && i < n->input_count; i++) {
        place_input(n, i, strategy_placement(chosen, n, i));
    }
    for (int i = n->input_count; i < operand_count(n); i++) {
        node_operand(n, i)->placement =
            n->op->places != NULL ? n->op->places(n) : strategy_placement(chosen, n, i);
    }
}

void shard_new_nodes(graph *g, node *last_placed) {
    for (node *n = last_placed != NULL ? last_placed->next : g->first; n != NULL; n = n->next) {
        if (n->outputs[0]->placement.kind == PLACEMENT_UNKNOWN) {
            place(g, n);
        }
    }
    g->cursor = NULL;
}

trga_status pass_shard(graph *g) {
    TRY(graph_tidy(g));
    shard_new_nodes(g, NULL);
    return pass_finish(g, "shard");
}
