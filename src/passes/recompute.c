/* Activation checkpointing. The forward pass is cut into segments, and only the values that cross a
 * cut are kept. The backward pass makes the others again when it first needs them, so it holds one
 * segment's at a time. Only activations are made again: statistics and the results of collectives
 * are kept, so nothing is exchanged twice. */
#include "passes/passes.h"

/* Sizes are only compared with each other, and the cuts must not depend on a batch's. */
static const batch_dims nominal = {1, 128};

/* A node of the forward pass. */
typedef struct place {
    uint64_t saved;    /* bytes of its outputs that the backward pass reads */
    uint64_t crossing; /* bytes of earlier values that it or a later forward node reads */
    int segment;
} place;

typedef struct usage {
    int made, last_read; /* places */
    bool saved;
    value *again; /* its second making, once there is one */
} usage;

typedef struct recomputation {
    graph *graph;
    place *places;
    usage *usages; /* by value id */
    int place_count, value_count;
} recomputation;

static bool can_remake(const value *v) {
    return v->producer != NULL && v->producer->phase == PHASE_FORWARD && !value_has_home(v) &&
           v->producer->op->places == NULL && v->producer->op->exchange == EXCHANGE_NONE &&
           shape_batch_axis(&v->type.shape) >= 0;
}

static uint64_t nominal_bytes(const value *v) {
    tensor_type type = {v->type.dtype, LAYOUT_ROW_MAJOR, shape_resolve(&v->type.shape, nominal)};
    return shape_check(&type.shape, false) == TRGA_OK ? type_bytes(&type) : SHAPE_MAX_ELEMENTS;
}

static void measure(recomputation *r) {
    int at = 0;
    for (const node *n = r->graph->first; n != NULL; n = n->next, at++) {
        for (int i = 0; i < operand_count(n); i++) {
            usage *u = &r->usages[node_operand(n, i)->id];
            u->made = i >= n->input_count ? at : u->made;
            u->last_read = n->phase == PHASE_FORWARD ? at : u->last_read;
            u->saved |= n->phase != PHASE_FORWARD;
        }
    }
    for (int id = 0; id < r->value_count; id++) {
        const usage *u = &r->usages[id];
        uint64_t bytes = can_remake(r->graph->values[id]) ? nominal_bytes(r->graph->values[id]) : 0;
        for (int cut = u->made + 1; bytes > 0 && cut <= u->last_read; cut++) {
            r->places[cut].crossing += bytes;
        }
        if (bytes > 0 && u->saved) {
            r->places[u->made].saved += bytes;
        }
    }
}

/* Cuts so that each segment, with what is kept before it, holds at most `budget`. Of the places
 * that allow that, each cut takes the one that frees the most for what it keeps. */
static bool cut_within(recomputation *r, uint64_t budget) {
    uint64_t kept = 0;
    for (int first = 0, segment = 0;; segment++) {
        int end = first;
        int best = first;
        int64_t best_gain = 0;
        for (uint64_t held = 0; end < r->place_count; end++) {
            int64_t gain = (int64_t)held - (int64_t)r->places[end].crossing;
            best = gain > best_gain ? end : best;
            best_gain = max_i64(gain, best_gain);
            held += r->places[end].saved;
            r->places[end].segment = segment;
            if (kept + held > budget) {
                break;
            }
        }
        if (end == r->place_count || best == first) {
            return end == r->place_count;
        }
        kept += r->places[best].crossing;
        first = best;
    }
}

static void cut(recomputation *r) {
    enum { STEPS = 100 };
    uint64_t all = 0;
    for (int at = 0; at < r->place_count; at++) {
        all += r->places[at].saved;
    }
    for (uint64_t step = 1; step < STEPS; step++) {
        if (cut_within(r, all / STEPS * step)) {
            return;
        }
    }
    (void)cut_within(r, all);
}

static bool is_dropped(const recomputation *r, const value *v) {
    if (v->id >= r->value_count || !can_remake(v)) {
        return false;
    }
    const usage *u = &r->usages[v->id];
    int segment = r->places[u->made].segment;
    return segment == r->places[u->last_read].segment &&
           segment != r->places[r->place_count - 1].segment;
}

static value *available(recomputation *r, value *v);

/* A weight's cast is no activation, but is not worth keeping either. */
static bool is_converted_weight(const value *v) {
    const node *n = v->producer;
    return n != NULL && n->op->scalar != NULL && n->input_count == 1 &&
           n->inputs[0]->home.slot == SLOT_PARAMETERS;
}

/* Its depth is at most a segment's length. */
static void remake(recomputation *r, const node *original) { /* NOLINT(misc-no-recursion) */
    node *twin = graph_repeat(r->graph, original);
    if (twin == NULL) {
        return;
    }
    r->graph->cursor = twin;
    for (int i = 0; i < twin->input_count; i++) {
        twin->inputs[i] = available(r, twin->inputs[i]);
        r->graph->cursor = twin;
    }
    for (int i = 0; i < twin->output_count; i++) {
        r->usages[original->outputs[i]->id].again = twin->outputs[i];
    }
}

/* `v`, or its twin, made before the cursor if need be. */
static value *available(recomputation *r, value *v) { /* NOLINT(misc-no-recursion) */
    if (!is_dropped(r, v) && !(is_converted_weight(v) && v->producer->phase == PHASE_FORWARD)) {
        return v;
    }
    if (r->usages[v->id].again == NULL) {
        remake(r, v->producer);
    }
    return r->usages[v->id].again != NULL ? r->usages[v->id].again : v;
}

static trga_status rewrite(recomputation *r) {
    node *backward = r->graph->first;
    for (; backward != NULL && backward->phase == PHASE_FORWARD; backward = backward->next) {
        r->place_count++;
    }
    TRY(ALLOCATE(r->places, r->place_count));
    TRY(ALLOCATE(r->usages, r->value_count));
    measure(r);
    cut(r);
    for (node *n = backward; n != NULL; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            r->graph->cursor = n;
            n->inputs[i] = available(r, n->inputs[i]);
        }
    }
    return pass_finish(r->graph, "recompute");
}

trga_status pass_recompute(graph *g) {
    recomputation r = {.graph = g, .value_count = g->value_count};
    trga_status status = rewrite(&r);
    memory_free(r.places);
    memory_free(r.usages);
    return status;
}
