/* The invariants of a graph, checked after every pass. */
#include "base/dtype.h"
#include "graph/placement.h"

#define BROKEN(...) FAIL(TRGA_ERROR_INTERNAL, __VA_ARGS__)

static trga_status verify_types(const node *n) {
    for (int i = 0; i < n->output_count; i++) {
        tensor_type type = {0};
        if (n->op->infer(&type, n, i) != TRGA_OK) {
            return TRGA_ERROR_INTERNAL;
        }
        if (n->op->precision == PRECISION_MOVE &&
            input_type(n, i)->dtype != output_type(n, i)->dtype) {
            return BROKEN("output %d is not of the type of the input that it moves", i);
        }
        if (dtype_widened(type.dtype) != dtype_widened(output_type(n, i)->dtype) ||
            !shape_equal(&type.shape, output_shape(n, i))) {
            return BROKEN("output %d is %s, but the shape rule gives %s", i,
                          shape_text(output_shape(n, i)).chars, shape_text(&type.shape).chars);
        }
    }
    return TRGA_OK;
}

static trga_status verify_layouts(const node *n) {
    layout_need need = n->op->layout;
    for (int i = 0; i < operand_count(n); i++) {
        const tensor_type *type = &node_operand(n, i)->type;
        bool channels_last = type->layout == LAYOUT_CHANNELS_LAST;
        if (type->shape.rank != 4) {
            if (channels_last) {
                return BROKEN("operand %d is channels-last without being an image", i);
            }
            continue;
        }
        layout_need has = channels_last ? NEEDS_CHANNELS_LAST : NEEDS_ROW_MAJOR;
        need = need == NEEDS_ONE_LAYOUT ? has : need;
        if (need != NEEDS_NOTHING && need != has) {
            return BROKEN("operand %d has the wrong layout", i);
        }
    }
    return TRGA_OK;
}

static trga_status verify_placements(const node *n) {
    if (n->outputs[0]->placement.kind == PLACEMENT_UNKNOWN) {
        return TRGA_OK;
    }
    bool fixed = n->op->places != NULL;
    strategy chosen = strategy_for(n);
    for (int i = fixed ? n->input_count : 0; i < operand_count(n); i++) {
        placement expected = fixed ? n->op->places(n) : strategy_placement(chosen, n, i);
        if (!placement_equal(node_operand(n, i)->placement, expected)) {
            return BROKEN("operand %d has the wrong placement", i);
        }
    }
    return TRGA_OK;
}

/* What the walk over the nodes has seen so far. */
typedef struct walk {
    bool *defined;        /* by value id */
    const value **stored; /* the values written to homes, in order */
    int stored_count;
} walk;

static trga_status verify_input(const walk *w, const value *v) {
    bool is_source = v->producer == NULL && value_has_home(v);
    if (!is_source && !w->defined[v->id]) {
        return BROKEN("%%%d is read before it is made", v->id);
    }
    for (int i = w->stored_count - 1; value_has_home(v) && i >= 0 && w->stored[i] != v; i--) {
        if (home_equal(w->stored[i]->home, v->home)) {
            return BROKEN("%%%d is read after %%%d has overwritten it", v->id, w->stored[i]->id);
        }
    }
    return TRGA_OK;
}

static trga_status verify_node(const graph *g, walk *w, const node *n) {
    if (n->previous != NULL && n->phase < n->previous->phase) {
        return BROKEN("it comes after a later phase");
    }
    for (int i = 0; i < n->input_count; i++) {
        TRY(verify_input(w, n->inputs[i]));
    }
    for (int i = 0; i < n->output_count; i++) {
        const value *v = n->outputs[i];
        if (v->producer != n || w->defined[v->id]) {
            return BROKEN("%%%d is made twice", v->id);
        }
        w->defined[v->id] = true;
        if (value_has_home(v)) {
            w->stored[w->stored_count++] = v;
        }
    }
    TRY(verify_types(n));
    TRY(verify_placements(n));
    return g->laid_out ? verify_layouts(n) : TRGA_OK;
}

trga_status graph_verify(const graph *g) {
    walk w = {.defined = memory_allocate((size_t)g->value_count, sizeof(bool)),
              .stored = memory_allocate((size_t)g->value_count, sizeof(value *))};
    trga_status status = w.defined != NULL && w.stored != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
    for (const node *n = g->first; status == TRGA_OK && n != NULL; n = n->next) {
        status = verify_node(g, &w, n);
        if (status != TRGA_OK) {
            error_prefix("%%%d = %s", n->outputs[0]->id, n->op->name);
        }
    }
    memory_free(w.defined);
    memory_free(w.stored);
    return status;
}
