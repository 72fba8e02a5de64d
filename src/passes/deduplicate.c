#include <string.h>

#include "ops/elementwise.h"
#include "passes/passes.h"

static bool reads_only(const node *n, slot buffer) {
    bool all = true;
    for (int i = 0; i < n->input_count; i++) {
        all = all && n->inputs[i]->producer == NULL && n->inputs[i]->home.slot == (int)buffer;
    }
    return all;
}

static bool is_worth_keeping(const node *n, bool keep_casts) {
    if (n->op->exchange != EXCHANGE_NONE || n->output_count > 1 || value_has_home(n->outputs[0])) {
        return false;
    }
    if (n->op == &op_cast || n->op == &op_round) {
        return keep_casts && reads_only(n, SLOT_PARAMETERS);
    }
    return output_shape(n, 0)->rank <= n->input_count && reads_only(n, SLOT_PIECE);
}

/* Of nodes that read only sources, of which one home may have several. */
static bool are_alike(const node *a, const node *b) {
    const value *x = a->outputs[0];
    const value *y = b->outputs[0];
    bool alike = a->op == b->op && a->input_count == b->input_count &&
                 x->type.dtype == y->type.dtype && shape_equal(&x->type.shape, &y->type.shape) &&
                 placement_equal(x->placement, y->placement);
    for (int i = 0; alike && i < a->input_count; i++) {
        alike = home_equal(a->inputs[i]->home, b->inputs[i]->home);
    }
    return alike && (a->op->attributes_size == 0 ||
                     memcmp(a->attributes, b->attributes, a->op->attributes_size) == 0);
}

trga_status pass_deduplicate(graph *g, bool keep_casts) {
    const node **kept = memory_allocate((size_t)g->value_count, sizeof(node *));
    if (kept == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int count = 0;
    for (const node *n = g->first; n != NULL; n = n->next) {
        if (!is_worth_keeping(n, keep_casts)) {
            continue;
        }
        int i = 0;
        while (i < count && !are_alike(kept[i], n)) {
            i++;
        }
        if (i < count) {
            n->outputs[0]->replacement = kept[i]->outputs[0];
        } else {
            kept[count++] = n;
        }
    }
    memory_free((void *)kept);
    return pass_finish(g, "deduplicate");
}
