/* What batch norm needs beyond its ops: which statistics it uses, and how the running ones move. */
#include "ops/batch_norm.h"
#include "ops/collective.h"
#include "ops/movement.h"
#include "passes/passes.h"

trga_status pass_fix_statistics(graph *g, const definition *model, bool training) {
    for (const batch_norm *norm = model->norms; norm < model->norms + model->norm_count; norm++) {
        if (!training || !g->values[norm->weight]->trainable) {
            g->values[norm->batch_statistics]->replacement = g->values[norm->fixed_statistics];
        }
    }
    return pass_finish(g, "fix_statistics");
}

trga_status pass_stage_statistics(graph *g, const definition *model, gradient_table *table) {
    node *last_placed = g->last;
    for (const batch_norm *norm = model->norms; norm < model->norms + model->norm_count; norm++) {
        value *moments = g->values[norm->moments];
        if (moments->use_count == 0) {
            continue;
        }
        staged_moments *staged = ARENA_APPEND(&g->arena, table->staged, table->staged_count);
        if (staged == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        *staged = (staged_moments){norm, table->bytes};
        g->origin = moments->producer->origin;
        emit_store(moments, LAYOUT_ROW_MAJOR, (home){SLOT_GRADIENTS, table->bytes});
        table->bytes += type_aligned_bytes(&moments->type);
    }
    shard_new_nodes(g, last_placed);
    return pass_finish(g, "stage_statistics");
}

trga_status pass_local_statistics(graph *g) {
    for (node *n = g->first; n != NULL; n = n->next) {
        if (node_pools_statistics(n)) {
            n->op = &op_keep_own;
        }
    }
    return pass_finish(g, "local_statistics");
}
