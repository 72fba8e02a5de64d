/* Making and editing graphs. */
#include "graph/graph.h"

#include "graph/op.h"

trga_status graph_create(graph **created) {
    return ALLOCATE(*created, 1);
}

void graph_free(graph *g) {
    if (g != NULL) {
        arena_release(&g->arena);
        memory_free(g);
    }
}

value *graph_fail(graph *g, trga_status status) {
    error_save(&g->error, status);
    return NULL;
}

trga_status graph_status(const graph *g) {
    return error_restore(&g->error);
}

static value *new_value(graph *g, const value *like) {
    value *v = arena_copy(&g->arena, like, 1, sizeof *v);
    value **entry =
        v != NULL ? arena_append(&g->arena, &g->values, &g->value_count, sizeof(value *)) : NULL;
    if (entry == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    v->graph = g;
    v->id = g->value_count - 1;
    return *entry = v;
}

value *graph_source(graph *g, const char *name, tensor_type type, placement where, home at) {
    if (g->error.status != TRGA_OK) {
        return NULL;
    }
    value like = {.type = type, .placement = where, .home = at};
    like.name = arena_copy_string(&g->arena, name);
    return like.name != NULL ? new_value(g, &like) : graph_fail(g, TRGA_ERROR_MEMORY);
}

/* A node like `like`, with its own attributes and its own, unset, arrays of values. */
static node *new_node(graph *g, const node *like) {
    node *n = arena_copy(&g->arena, like, 1, sizeof *n);
    if (n == NULL) {
        return NULL;
    }
    n->attributes = arena_copy(&g->arena, like->attributes, 1, like->op->attributes_size);
    n->inputs = arena_allocate(&g->arena, (size_t)n->input_count, sizeof(value *));
    n->outputs = arena_allocate(&g->arena, (size_t)n->output_count, sizeof(value *));
    bool whole = n->attributes != NULL && n->inputs != NULL && n->outputs != NULL;
    for (fused_step *step = n->steps; whole && step < n->steps + n->step_count; step++) {
        step->attributes = arena_copy(&g->arena, step->attributes, 1, step->op->attributes_size);
        whole = step->attributes != NULL;
    }
    return whole ? n : NULL;
}

static void link_at_cursor(graph *g, node *n) {
    n->next = g->cursor;
    n->previous = g->cursor != NULL ? g->cursor->previous : g->last;
    *(n->previous != NULL ? &n->previous->next : &g->first) = n;
    *(n->next != NULL ? &n->next->previous : &g->last) = n;
}

void graph_unlink(graph *g, node *n) {
    *(n->previous != NULL ? &n->previous->next : &g->first) = n->next;
    *(n->next != NULL ? &n->next->previous : &g->last) = n->previous;
}

static trga_status add_outputs(graph *g, node *n) {
    for (int i = 0; i < n->output_count; i++) {
        value like = {.producer = n};
        TRY(n->op->infer(&like.type, n, i));
        TRY(shape_check(&like.type.shape, true));
        like.type.layout = LAYOUT_ROW_MAJOR;
        n->outputs[i] = new_value(g, &like);
        if (n->outputs[i] == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    return TRGA_OK;
}

value *graph_add(graph *g, const node_spec *spec) {
    if (g->error.status != TRGA_OK) {
        return NULL;
    }
    node *n = new_node(g, &(node){.op = spec->op,
                                  .attributes = spec->attributes,
                                  .shape = spec->shape != NULL ? *spec->shape : TRGA_SCALAR,
                                  .input_count = spec->input_count,
                                  .own_input_count = spec->input_count,
                                  .output_count = spec->output_count > 0 ? spec->output_count : 1,
                                  .phase = g->cursor != NULL ? g->cursor->phase : g->phase,
                                  .origin = g->cursor != NULL ? g->cursor->origin : g->origin});
    if (n == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    n->origin.op = n->origin.op != NULL ? n->origin.op : n->op;
    for (int i = 0; i < n->input_count; i++) {
        n->inputs[i] = spec->inputs[i];
        if (n->inputs[i] == NULL || n->inputs[i]->graph != g) {
            return GRAPH_FAIL(g, "%s: an operand is %s", n->op->name,
                              n->inputs[i] == NULL ? "NULL" : "from another graph");
        }
    }
    trga_status status = add_outputs(g, n);
    if (status != TRGA_OK) {
        error_prefix("%s", n->op->name);
        return graph_fail(g, status);
    }
    link_at_cursor(g, n);
    return n->outputs[0];
}

value *graph_apply(const op *operation, const void *attributes, const trga_shape *shape,
                   value *const *inputs, int input_count) {
    for (int i = 0; i < input_count; i++) {
        if (inputs[i] != NULL) {
            return graph_add(inputs[i]->graph,
                             &(node_spec){operation, attributes, shape, inputs, input_count, 1});
        }
    }
    return NULL;
}

node *graph_repeat(graph *g, const node *n) {
    value *first = graph_add(g, &(node_spec){n->op, n->attributes, &n->shape, n->inputs,
                                             n->input_count, n->output_count});
    if (first == NULL) {
        return NULL;
    }
    node *twin = first->producer;
    twin->origin = n->origin;
    twin->tf32 = n->tf32;
    for (int i = 0; i < n->output_count; i++) {
        twin->outputs[i]->type = n->outputs[i]->type;
        twin->outputs[i]->placement = n->outputs[i]->placement;
    }
    return twin;
}

value *value_succeed(value *updated, const value *old) {
    if (updated != NULL && old != NULL) {
        updated->home = old->home;
        updated->type.layout = old->type.layout;
        updated->placement = old->placement;
    }
    return updated;
}

/* What `v` has been replaced by, if anything. */
static value *value_current(value *v) {
    while (v->replacement != NULL) {
        v = v->replacement;
    }
    return v;
}

value *graph_latest(const graph *g, home at) {
    for (const node *n = g->last; n != NULL; n = n->previous) {
        for (int i = 0; i < n->output_count; i++) {
            if (home_equal(n->outputs[i]->home, at)) {
                return n->outputs[i];
            }
        }
    }
    return NULL;
}

uint64_t graph_slot_bytes(const graph *g, int which) {
    uint64_t bytes = 0;
    for (const node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < n->output_count; i++) {
            const value *v = n->outputs[i];
            if (v->home.slot == which && v->home.offset + type_aligned_bytes(&v->type) > bytes) {
                bytes = v->home.offset + type_aligned_bytes(&v->type);
            }
        }
    }
    return bytes;
}

static bool is_needed(const node *n) {
    for (int i = 0; i < n->output_count; i++) {
        const value *v = n->outputs[i];
        if (v->replacement == NULL && (v->use_count > 0 || value_has_home(v))) {
            return true;
        }
    }
    return n->op->exchange == EXCHANGE_SEND || n->op->exchange == EXCHANGE_RECEIVE;
}

trga_status graph_tidy(graph *g) {
    g->cursor = NULL;
    TRY(graph_status(g));
    for (int id = 0; id < g->value_count; id++) {
        g->values[id]->use_count = 0;
    }
    for (node *n = g->last; n != NULL; n = n->previous) {
        if (!is_needed(n)) {
            graph_unlink(g, n);
            continue;
        }
        for (int i = 0; i < n->input_count; i++) {
            n->inputs[i] = value_current(n->inputs[i]);
            n->inputs[i]->use_count++;
        }
    }
    return TRGA_OK;
}

static trga_status copy_contents(graph *g, const graph *original) {
    g->phase = original->phase;
    g->laid_out = original->laid_out;
    for (int id = 0; id < original->value_count; id++) {
        value like = *original->values[id];
        like.producer = NULL;
        if (like.name != NULL) {
            like.name = arena_copy_string(&g->arena, like.name);
            if (like.name == NULL) {
                return TRGA_ERROR_MEMORY;
            }
        }
        if (new_value(g, &like) == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    for (int id = 0; id < g->value_count; id++) {
        value *v = g->values[id];
        v->replacement = v->replacement != NULL ? g->values[v->replacement->id] : NULL;
    }
    for (const node *from = original->first; from != NULL; from = from->next) {
        node *n = new_node(g, from);
        if (n == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        for (int i = 0; i < n->input_count; i++) {
            n->inputs[i] = g->values[from->inputs[i]->id];
        }
        for (int i = 0; i < n->output_count; i++) {
            n->outputs[i] = g->values[from->outputs[i]->id];
            n->outputs[i]->producer = n;
        }
        link_at_cursor(g, n);
    }
    return TRGA_OK;
}

trga_status graph_clone(graph **clone, const graph *original) {
    *clone = NULL;
    TRY(graph_status(original));
    TRY(graph_create(clone));
    trga_status status = copy_contents(*clone, original);
    if (status != TRGA_OK) {
        graph_free(*clone);
        *clone = NULL;
    }
    return status;
}
