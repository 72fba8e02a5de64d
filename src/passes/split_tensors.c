/* Tensor parallelism: rewrites a model as one rank's part of it.
 *
 * A product or a lookup cuts a weight that nothing has placed yet, along its outputs if it can. The
 * cut then follows the ops' rules until one sums over it, as the next product does, or needs it
 * whole. So linear layers go by column and then by row, with one sum between each pair and the
 * next. What depends on weights alone waits to be placed as its first user wants it. */
#include "base/dtype.h"
#include "graph/placement.h"
#include "ops/parts.h"
#include "passes/divide.h"

/* The rank's version of a value of the whole model. */
typedef struct twin {
    value *own; /* NULL until it is placed */
    axis_cut cut;
    bool partial;
    bool pinned;         /* its users take it as it is */
    value *whole, *lent; /* made on first use */
} twin;

typedef struct splitter {
    definition *model; /* whose graph gets new nodes, while the old ones are read */
    graph *graph;
    cut_rank rank;
    twin *twins; /* by the ids of the old values */
    arena memory;
} splitter;

static twin *twin_of(const splitter *s, const value *v) {
    return &s->twins[v->id];
}

static void *scratch(splitter *s, const node *n, size_t size) {
    void *items = arena_allocate(&s->memory, (size_t)operand_count(n), size);
    return items != NULL ? items : graph_fail(s->graph, TRGA_ERROR_MEMORY);
}

/* The cuts of all the node's operands that go with this one's, or NULL if there are none. */
static axis_cut *carried(splitter *s, const node *n, int operand, axis_cut cut) {
    axis_cut *cuts = is_cut(cut) ? scratch(s, n, sizeof *cuts) : NULL;
    if (cuts == NULL) {
        return NULL;
    }
    cuts[operand] = cut;
    return carry_cut(cuts, n, operand, s->rank.count) ? cuts : NULL;
}

/* ---- Making the rank's nodes ---- */

/* NOLINTBEGIN(misc-no-recursion): its depth is that of a chain of ops on weights alone */
static void emit_node(splitter *s, const node *n, const axis_cut *cuts);

static void place(splitter *s, value *v, axis_cut cut) {
    if (v->producer != NULL) {
        int operand = v->producer->input_count;
        while (node_operand(v->producer, operand) != v) {
            operand++;
        }
        const axis_cut *cuts = carried(s, v->producer, operand, cut);
        emit_node(s, v->producer, cuts);
        return;
    }
    tensor_type type = v->type;
    type.shape = cut_shape(&type.shape, cut, s->rank);
    value *own = graph_source(s->graph, v->name, type, v->placement, v->home);
    if (own != NULL) {
        own->trainable = v->trainable;
        own->variable = v->variable;
    }
    *twin_of(s, v) = (twin){.own = own, .cut = cut};
}

static value *whole(splitter *s, value *v) {
    twin *t = twin_of(s, v);
    if (t->own == NULL) {
        place(s, v, UNCUT);
    }
    if (t->whole == NULL) {
        t->whole = t->partial       ? emit_sum_parts(t->own)
                   : is_cut(t->cut) ? emit_join_parts(t->own, t->cut, s->rank)
                                    : t->own;
    }
    return t->whole;
}

/* `v` as an input of work that differs from rank to rank. */
static value *part(splitter *s, value *v, axis_cut cut) {
    twin *t = twin_of(s, v);
    if (t->own == NULL) {
        place(s, v, cut);
    }
    if (is_cut(cut)) {
        return cut_equal(t->cut, cut) ? t->own : emit_take_part(whole(s, v), cut, s->rank);
    }
    if (t->lent == NULL) {
        bool may_vary = dtype_is_float(v->type.dtype) && (v->producer != NULL || v->variable > 0);
        t->lent = may_vary ? APPLY(&op_lend, NULL, NULL, whole(s, v)) : whole(s, v);
    }
    return t->lent;
}

static bool adds_partial_sums(const splitter *s, const node *n) {
    bool all = n->op->additive && n->input_count > 1;
    for (int i = 0; i < n->input_count; i++) {
        all = all && twin_of(s, n->inputs[i])->partial;
    }
    return all;
}

/* With NULL for `cuts`, every rank runs all of it. */
static void emit_node(splitter *s, const node *n, const axis_cut *cuts) {
    value **inputs = scratch(s, n, sizeof(value *));
    bool stays_partial = adds_partial_sums(s, n);
    for (int i = 0; inputs != NULL && i < n->input_count; i++) {
        value *x = n->inputs[i];
        inputs[i] = stays_partial  ? twin_of(s, x)->own
                    : cuts != NULL ? part(s, x, cuts[i])
                                   : whole(s, x);
    }
    if (s->graph->error.status != TRGA_OK) {
        return;
    }
    const axis_cut *made = cuts != NULL ? cuts + n->input_count : NULL;
    trga_shape shape = cut_shape(output_shape(n, 0), made != NULL ? *made : UNCUT, s->rank);
    value *first = cuts != NULL && n->op->cut.emit != NULL
                       ? n->op->cut.emit(n, inputs, cuts, s->rank)
                       : graph_add(s->graph, &(node_spec){n->op, n->attributes, &shape, inputs,
                                                          n->input_count, n->output_count});
    for (int i = 0; first != NULL && i < n->output_count; i++) {
        twin *t = twin_of(s, n->outputs[i]);
        t->own = i == 0 ? first : first->producer->outputs[i];
        t->cut = made != NULL ? made[i] : UNCUT;
        t->partial = stays_partial || (made != NULL && !is_cut(made[i]) && !n->op->cut.joins);
    }
}

/* ---- Choosing cuts ---- */

/* Makes a cut as coarse as the ops that it is about to pass through need, such as into heads. */
static axis_cut suited(splitter *s, const value *v, axis_cut cut, int *budget) {
    for (const node *n = v->producer->next; n != NULL && *budget > 0; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            const axis_cut *cuts = n->inputs[i] == v ? carried(s, n, i, cut) : NULL;
            if (cuts == NULL) {
                continue;
            }
            --*budget;
            cut = cuts[i];
            if (is_cut(cuts[n->input_count])) {
                axis_cut later = suited(s, n->outputs[0], cuts[n->input_count], budget);
                cuts = carried(s, n, n->input_count, later);
                cut = cuts != NULL && is_cut(cuts[i]) ? cuts[i] : cut;
            }
        }
    }
    return cut;
}
/* NOLINTEND(misc-no-recursion) */

static bool cuts_another_input(const node *n, const axis_cut *cuts, int weight) {
    for (int i = 0; i < n->input_count; i++) {
        if (i != weight && is_cut(cuts[i])) {
            return true;
        }
    }
    return false;
}

static const axis_cut *cut_weight(splitter *s, const node *n, int weight) {
    enum { OPS_LOOKED_AHEAD = 32 };
    const trga_shape *shape = input_shape(n, weight);
    const axis_cut *best = NULL;
    for (int axis = 0; axis < shape->rank; axis++) {
        const axis_cut *cuts = carried(s, n, weight, cut_finely(shape, axis));
        if (cuts != NULL && (best == NULL || (cuts_another_input(n, best, weight) &&
                                              !cuts_another_input(n, cuts, weight)))) {
            best = cuts;
        }
    }
    if (best == NULL || !is_cut(best[n->input_count])) {
        return best;
    }
    axis_cut wanted = suited(s, n->outputs[0], best[n->input_count], &(int){OPS_LOOKED_AHEAD});
    const axis_cut *cuts = carried(s, n, n->input_count, wanted);
    return cuts != NULL ? cuts : best;
}

/* Weights come last among the inputs, and are the dearest to cut anew. */
static const axis_cut *choose_cuts(splitter *s, const node *n) {
    for (int i = 0; i < operand_count(n); i++) {
        const twin *t = twin_of(s, node_operand(n, i));
        if (t->pinned) {
            return carried(s, n, i, t->cut);
        }
    }
    const axis_cut *cuts = NULL;
    for (int i = n->input_count - 1; cuts == NULL && i >= 0; i--) {
        cuts = carried(s, n, i, twin_of(s, n->inputs[i])->cut);
    }
    bool has_weights =
        n->op->precision == PRECISION_PRODUCT || n->op->precision == PRECISION_LOOKUP;
    for (int i = n->input_count - 1; has_weights && cuts == NULL && i >= 0; i--) {
        cuts = twin_of(s, n->inputs[i])->own == NULL ? cut_weight(s, n, i) : NULL;
    }
    return cuts;
}

/* ---- Batch norm, whose two kinds of statistics stand in for each other ---- */

/* Running statistics are cut as their moments are, so those of a shared layer stay whole. */
static void pin_shared_norms(splitter *s) {
    const definition *d = s->model;
    for (const batch_norm *a = d->norms; a < d->norms + d->norm_count; a++) {
        for (const batch_norm *b = d->norms; b < d->norms + d->norm_count; b++) {
            s->twins[a->moments].pinned |= a != b && a->running_mean == b->running_mean;
        }
    }
}

static void follow_batch_statistics(splitter *s, const value *made) {
    const definition *d = s->model;
    for (const batch_norm *norm = d->norms; norm < d->norms + d->norm_count; norm++) {
        if (norm->batch_statistics == made->id) {
            twin_of(s, made)->pinned = true;
            place(s, s->graph->values[norm->fixed_statistics], twin_of(s, made)->cut);
        }
    }
}

/* ---- The model ---- */

static bool can_wait(const splitter *s, const node *n) {
    for (int i = 0; i < n->input_count; i++) {
        if (twin_of(s, n->inputs[i])->own != NULL) {
            return false;
        }
    }
    return true;
}

static void rename_value(splitter *s, int *id, bool as_whole) {
    if (*id != NO_VALUE) {
        value *old = s->graph->values[*id];
        const value *own =
            as_whole || twin_of(s, old)->own == NULL ? whole(s, old) : twin_of(s, old)->own;
        *id = own != NULL ? own->id : NO_VALUE;
    }
}

static void rename_all(splitter *s, variable_spread *variables) {
    definition *d = s->model;
    s->graph->origin = (origin){NULL, d->layer_count, false};
    rename_value(s, &d->loss, true);
    rename_value(s, &d->logits, true);
    rename_value(s, &d->labels, true);
    for (int i = 0; i < d->output_count; i++) {
        rename_value(s, &d->outputs[i].value, true);
    }
    for (batch_norm *norm = d->norms; norm < d->norms + d->norm_count; norm++) {
        int *ids[] = {&norm->weight,           &norm->bias,    &norm->running_mean,
                      &norm->running_variance, &norm->moments, &norm->batch_statistics,
                      &norm->fixed_statistics};
        for (int i = 0; i < COUNT_OF(ids); i++) {
            rename_value(s, ids[i], false);
        }
    }
    for (int i = 0; i < d->parameter_count; i++) {
        variable *v = &d->parameters[i];
        value *old = s->graph->values[v->value];
        rename_value(s, &v->value, false);
        v->info.shape = cut_shape(&v->info.shape, twin_of(s, old)->cut, s->rank);
        if (variables != NULL) {
            variables[i].cut = twin_of(s, old)->cut;
        }
        old->trainable = false;
        old->variable = 0;
    }
}

static trga_status split(splitter *s, variable_spread *variables) {
    graph *g = s->graph;
    s->twins = arena_allocate(&s->memory, (size_t)g->value_count, sizeof(twin));
    if (s->twins == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int id = 0; id < g->value_count; id++) {
        value *v = g->values[id];
        bool is_parameter = v->variable > 0 && v->variable <= s->model->parameter_count;
        s->twins[id].own = v->producer == NULL && !is_parameter ? v : NULL;
    }
    pin_shared_norms(s);
    const node *n = g->first;
    g->first = g->last = NULL;
    for (; n != NULL && g->error.status == TRGA_OK; n = n->next) {
        if (!can_wait(s, n) || twin_of(s, n->outputs[0])->pinned) {
            g->origin = n->origin;
            emit_node(s, n, choose_cuts(s, n));
            follow_batch_statistics(s, n->outputs[0]);
        }
    }
    rename_all(s, variables);
    graph_dump_if_asked(g, "split_tensors");
    return graph_status(g);
}

trga_status pass_split_tensors(definition *model, cut_rank rank, variable_spread *variables) {
    splitter s = {.model = model, .graph = model->graph, .rank = rank};
    trga_status status = rank.count > 1 ? split(&s, variables) : TRGA_OK;
    arena_release(&s.memory);
    return status;
}
