/* Pipeline parallelism. The whole model is differentiated first, and every node belongs to the
 * stage of the layer that it comes from. A value that skips a stage is passed on through it. */
#include "ops/collective.h"
#include "ops/movement.h"
#include "passes/divide.h"

/* ---- Untying ---- */

typedef struct copy {
    value *source;
    int stage;
} copy;

static value *copy_for(copy *latest, value *parameter, int stage) {
    if (latest->source == NULL) {
        *latest = (copy){parameter, stage};
    } else if (latest->stage != stage) {
        value *twin = graph_source(parameter->graph, parameter->name, parameter->type, REPLICATED,
                                   parameter->home);
        if (twin != NULL) {
            twin->trainable = true;
            twin->variable = parameter->variable;
            *latest = (copy){twin, stage};
        }
    }
    return latest->source;
}

trga_status pass_untie(graph *g, const partition *p) {
    copy *latest = NULL;
    TRY(ALLOCATE(latest, g->value_count));
    for (node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            value *x = n->inputs[i];
            n->inputs[i] =
                x->trainable ? copy_for(&latest[x->id], x, partition_stage(p, n->origin)) : x;
        }
    }
    memory_free(latest);
    return pass_finish(g, "untie");
}

/* ---- Keeping one stage ---- */

/* The stages that make and use a value. */
typedef struct span {
    int made, earliest, latest;
} span;

typedef struct stage_cutter {
    graph *graph;
    const role *own;
    span *spans; /* by id; zeroed for a source, which every stage has */
    value **leaving;
    int value_count;
} stage_cutter;

static void keep_own_nodes(const stage_cutter *c) {
    for (node *n = c->graph->first; n != NULL; n = n->next) {
        int stage = partition_stage(c->own->partition, n->origin);
        for (int i = 0; i < n->input_count; i++) {
            span *s = &c->spans[n->inputs[i]->id];
            if (n->inputs[i]->producer != NULL) {
                s->earliest = (int)min_i64(s->earliest, stage);
                s->latest = (int)max_i64(s->latest, stage);
            }
        }
        for (int i = 0; i < n->output_count; i++) {
            c->spans[n->outputs[i]->id] = (span){stage, stage, stage};
        }
        if (stage != c->own->at.pipeline) {
            graph_unlink(c->graph, n);
        }
    }
}

/* Whether the value goes from stage `from` to the next in a direction, which is 1 or -1. */
static bool leaves(span s, int from, int direction) {
    return direction > 0 ? s.made <= from && from < s.latest : s.earliest < from && from <= s.made;
}

static node *first_after(const graph *g, int which) {
    node *n = g->first;
    while (n != NULL && (int)n->phase <= which) {
        n = n->next;
    }
    return n;
}

static void connect_phase(const stage_cutter *c, phase which) {
    graph *g = c->graph;
    int direction = which == PHASE_FORWARD ? 1 : -1;
    int group = which == PHASE_FORWARD ? GROUP_ONWARD : GROUP_RETURN;
    int stage = c->own->at.pipeline;
    int count = 0;
    g->cursor = first_after(g, (int)which - 1);
    for (int id = 0; id < c->value_count; id++) {
        value *v = g->values[id];
        if (leaves(c->spans[id], stage - direction, direction)) {
            v->replacement = emit_receive(v, group, stage - direction);
            if (v->replacement != NULL) {
                v->replacement->producer->phase = which;
            }
        }
        if (leaves(c->spans[id], stage, direction)) {
            c->leaving[count++] = v;
        }
    }
    g->cursor = first_after(g, (int)which);
    value *sent = emit_send(c->leaving, count, group, stage + direction);
    if (sent != NULL) {
        sent->producer->phase = which;
    }
}

static bool is_written(const graph *g, uint64_t gradient_offset) {
    return graph_latest(g, (home){SLOT_GRADIENTS, gradient_offset}) != NULL;
}

static bool stage_has_gradient(const graph *g, const gradient_table *table,
                               const value *parameter) {
    for (const gradient_entry *e = table->entries; e < table->entries + table->count; e++) {
        if (g->values[e->parameter]->variable == parameter->variable && is_written(g, e->offset)) {
            return true;
        }
    }
    return false;
}

/* A stage that holds a tied parameter updates it too, even if it adds nothing to the gradient. */
static void keep_own_gradients(graph *g, gradient_table *table, const role *own) {
    g->cursor = NULL;
    for (const gradient_entry *e = table->entries; e < table->entries + table->count; e++) {
        const value *parameter = g->values[e->parameter];
        if (entry_portion(g, e, own)->held && !stage_has_gradient(g, table, parameter)) {
            node *last_placed = g->last;
            emit_store(emit_fill(g, &parameter->type.shape, 0), parameter->type.layout,
                       (home){SLOT_GRADIENTS, e->offset});
            shard_new_nodes(g, last_placed);
        }
    }
    int kept = 0;
    for (int i = 0; i < table->count; i++) {
        table->entries[kept] = table->entries[i];
        kept += is_written(g, table->entries[i].offset);
    }
    table->count = kept;
    kept = 0;
    for (int i = 0; i < table->staged_count; i++) {
        table->staged[kept] = table->staged[i];
        kept += is_written(g, table->staged[i].offset);
    }
    table->staged_count = kept;
}

trga_status pass_keep_stage(graph *g, gradient_table *gradients, const role *own) {
    stage_cutter c = {g, own, memory_allocate((size_t)g->value_count, sizeof(span)),
                      memory_allocate((size_t)g->value_count, sizeof(value *)), g->value_count};
    if (c.spans == NULL || c.leaving == NULL) {
        graph_fail(g, TRGA_ERROR_MEMORY);
    } else {
        keep_own_nodes(&c);
        keep_own_gradients(g, gradients, own);
        connect_phase(&c, PHASE_FORWARD);
        connect_phase(&c, PHASE_BACKWARD);
    }
    memory_free(c.spans);
    memory_free(c.leaving);
    return pass_finish(g, "keep_stage");
}

/* ---- After the last micro-batch ---- */

/* Every stage goes by the variables' order, so that their collectives match. */
static void sum_tied_gradients(graph *g, const gradient_table *table, const role *own) {
    for (int done = 0;;) {
        const gradient_entry *next = NULL;
        int first = INT32_MAX;
        for (const gradient_entry *e = table->entries; e < table->entries + table->count; e++) {
            int index = g->values[e->parameter]->variable;
            if (entry_portion(g, e, own)->tie != 0 && index > done && index < first) {
                next = e;
                first = index;
            }
        }
        if (next == NULL) {
            return;
        }
        value *term = graph_latest(g, reduced_gradient_home(g, next, own));
        value_succeed(emit_all_reduce(term, entry_portion(g, next, own)->tie), term);
        done = first;
    }
}

trga_status pass_join_stages(graph *g, const gradient_table *gradients, const role *own) {
    g->phase = PHASE_UPDATE;
    sum_tied_gradients(g, gradients, own);
    value *loss = graph_latest(g, LOSS_HOME);
    loss = emit_all_reduce(loss != NULL ? loss : with_placement(emit_scalar(g, 0), REPLICATED),
                           GROUP_ONWARD);
    with_placement(emit_store(loss, LAYOUT_ROW_MAJOR, LOSS_HOME), REPLICATED);
    return pass_finish(g, "join_stages");
}
