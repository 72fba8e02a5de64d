#include "ops/packed.h"
#include "passes/prepare.h"

trga_status pass_pack_weights(graph *g, const definition *model, packing order) {
    graph_mark_fixed(g);
    for (node *n = g->first; n != NULL && order.panel > 0; n = n->next) {
        if (!node_can_be_packed(n) || !n->inputs[1]->fixed || n->inputs[0]->fixed ||
            definition_node_precision(model, n) != TRGA_F32) {
            continue;
        }
        packed_attributes a = packed_attributes_for(n, order);
        if (a.sizes.padded_columns <= 4 * a.sizes.columns) { /* or it would be mostly padding */
            g->cursor = n;
            n->outputs[0]->replacement =
                APPLY(&op_packed_product, &a, NULL, n->inputs[0], emit_pack(n->inputs[1], &a));
        }
    }
    return pass_finish(g, "pack_weights");
}
