/* The choice never depends on a size, so all ranks make the same one. */
#include "ops/movement.h"
#include "passes/passes.h"

static bool is_image(const value *v) {
    return v->type.shape.rank == 4;
}

/* Where the op leaves it open: that of a home that it writes to, else channels-last if it can. */
static layout layout_for(const node *n) {
    if (n->op->layout != NEEDS_ONE_LAYOUT) {
        return n->op->layout == NEEDS_CHANNELS_LAST ? LAYOUT_CHANNELS_LAST : LAYOUT_ROW_MAJOR;
    }
    for (int i = 0; i < n->output_count; i++) {
        if (is_image(n->outputs[i]) && value_has_home(n->outputs[i])) {
            return output_type(n, i)->layout;
        }
    }
    for (int i = 0; i < n->input_count; i++) {
        if (input_type(n, i)->layout == LAYOUT_CHANNELS_LAST) {
            return LAYOUT_CHANNELS_LAST;
        }
    }
    return LAYOUT_ROW_MAJOR;
}

/* `twins` holds, by id, each value's copy in the other layout once there is one. */
static void lay_out(graph *g, node *n, value **twins) {
    layout chosen = layout_for(n);
    g->cursor = n;
    for (int i = 0; n->op->layout != NEEDS_NOTHING && i < n->input_count; i++) {
        value *x = n->inputs[i];
        if (is_image(x) && x->type.layout != chosen) {
            if (twins[x->id] == NULL) {
                twins[x->id] = emit_store(x, chosen, (home){SLOT_ARENA, 0});
            }
            n->inputs[i] = twins[x->id] != NULL ? twins[x->id] : x;
        }
    }
    for (int i = 0; i < n->output_count; i++) {
        if (is_image(n->outputs[i]) && !value_has_home(n->outputs[i])) {
            n->outputs[i]->type.layout = chosen;
        }
    }
}

trga_status pass_layout(graph *g) {
    value **twins = memory_allocate((size_t)g->value_count, sizeof(value *));
    if (twins == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (node *n = g->first; n != NULL; n = n->next) {
        lay_out(g, n, twins);
    }
    memory_free(twins);
    g->laid_out = true;
    return pass_finish(g, "layout");
}
