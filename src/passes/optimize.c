#include "ops/batch_norm.h"
#include "ops/collective.h"
#include "ops/movement.h"
#include "passes/divide.h"

typedef struct updater {
    graph *graph;
    const gradient_table *table;
    const update_rule *rule;
    const role *own;
    value **scratch; /* room for the inputs of any of its nodes */
} updater;

static value *gradient_of(const updater *u, const gradient_entry *e) {
    return graph_latest(u->graph, reduced_gradient_home(u->graph, e, u->own));
}

/* Where ranks have different parts, each element is counted by one of those that have it. */
static value *sum_of_squares(const updater *u) {
    bool divided = partition_divides(u->own->partition);
    int count = 0;
    for (const gradient_entry *e = u->table->entries; e < u->table->entries + u->table->count;
         e++) {
        const portion *has = entry_portion(u->graph, e, u->own);
        if (!divided || portion_counts(has, has->sharded, u->own)) {
            u->scratch[count++] = gradient_of(u, e);
        }
    }
    if (count == 0) {
        u->scratch[count++] = with_placement(emit_scalar(u->graph, 0), REPLICATED);
    }
    value *squares =
        with_placement(graph_apply(&op_sum_of_squares, NULL, NULL, u->scratch, count), REPLICATED);
    return divided ? emit_all_reduce(squares, GROUP_ALL) : squares;
}

static value *plan_update(const updater *u, int count_count) {
    graph *g = u->graph;
    value *squares = sum_of_squares(u);
    value *state = emit_update_state(g);

    int count = 0;
    u->scratch[count++] = state;
    u->scratch[count++] = squares;
    u->scratch[count++] = graph_latest(g, LOSS_HOME);
    u->scratch[count++] = PIECE_FIELD(g, lr, TRGA_F64);
    for (int i = 0; i < count_count; i++) {
        u->scratch[count++] =
            graph_source(g, "count", (tensor_type){.dtype = TRGA_F32}, REPLICATED, COUNT_HOME(i));
    }
    return value_succeed(graph_apply(&op_plan_update, u->rule, NULL, u->scratch, count), state);
}

/* Backwards, so that the gradients that were read last are still in the cache. */
static const node *update(const updater *u, value *state) {
    graph *g = u->graph;
    const gradient_table *table = u->table;
    int moments = moment_count(&u->rule->recipe);
    int tensors = table->count * (1 + moments);
    value **inputs = u->scratch;
    value **tensor = inputs + 1;
    value **gradient = tensor + tensors;
    inputs[0] = state;
    for (int i = table->count - 1; i >= 0; i--, gradient++) {
        const gradient_entry *entry = &table->entries[i];
        *gradient = gradient_of(u, entry);
        *tensor++ = emit_own_shard(g->values[entry->parameter], entry_portion(g, entry, u->own));
        for (int moment = 0; moment < moments; moment++) {
            *tensor++ =
                graph_source(g, "moment", (*gradient)->type, REPLICATED,
                             moment_home(table->moment_bytes, entry->moment_offset, moment));
        }
    }
    return emit_optimizer(g, u->rule, inputs, table->count);
}

/* A rank that keeps a parameter whole gets the other ranks' shards of it. */
static void gather_updates(const updater *u, const node *updated) {
    const gradient_table *table = u->table;
    int per_parameter = updated->output_count / table->count;
    for (int i = 0, output = 0; i < table->count; i++, output += per_parameter) {
        const gradient_entry *entry = &table->entries[table->count - 1 - i];
        const value *parameter = u->graph->values[entry->parameter];
        if (entry_portion(u->graph, entry, u->own)->sharded) {
            value_succeed(emit_gather_shards(updated->outputs[output], &parameter->type.shape),
                          parameter);
        }
    }
}

/* A batch norm that is used twice moves its statistics twice. */
static value *latest(graph *g, int id) {
    value *updated = graph_latest(g, g->values[id]->home);
    return updated != NULL ? updated : g->values[id];
}

static void track(graph *g, const staged_moments *staged, value *state, value *moments) {
    value *inputs[] = {state, moments, latest(g, staged->norm->running_mean),
                       latest(g, staged->norm->running_variance)};
    value *updated = graph_add(g, &(node_spec){.op = &op_track_statistics,
                                               .attributes = &staged->norm->momentum,
                                               .inputs = inputs,
                                               .input_count = COUNT_OF(inputs),
                                               .output_count = 2});
    for (int i = 0; updated != NULL && i < 2; i++) {
        value_succeed(updated->producer->outputs[i], inputs[2 + i]);
    }
}

trga_status pass_optimize(graph *g, const gradient_table *gradients, int count_count,
                          const update_rule *rule, const role *own) {
    size_t operands = (size_t)gradients->count * (size_t)(2 + moment_count(&rule->recipe));
    updater u = {
        g, gradients, rule, own,
        memory_allocate(operands + PLAN_FIRST_COUNT + (size_t)count_count, sizeof(value *))};
    if (u.scratch == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    g->phase = PHASE_UPDATE;
    g->origin = (origin){0};
    value *state = plan_update(&u, count_count);
    const node *updated = gradients->count > 0 ? update(&u, state) : NULL;
    if (updated != NULL && own->partition->zero < 3) {
        gather_updates(&u, updated);
    }
    memory_free(u.scratch);
    for (int i = 0; i < gradients->staged_count; i++) {
        const staged_moments *staged = &gradients->staged[i];
        track(g, staged, state, graph_latest(g, (home){SLOT_GRADIENTS, staged->offset}));
    }
    return pass_finish(g, "optimize");
}

trga_status pass_track_statistics(graph *g, const gradient_table *gradients) {
    g->first = g->last = g->cursor = NULL;
    g->phase = PHASE_UPDATE;
    g->origin = (origin){0};
    value *state = emit_update_state(g);
    for (int i = 0; i < gradients->staged_count; i++) {
        const staged_moments *staged = &gradients->staged[i];
        track(g, staged, state,
              graph_source(g, "moments", g->values[staged->norm->moments]->type, REPLICATED,
                           (home){SLOT_GRADIENTS, staged->offset}));
    }
    return pass_finish(g, "track_statistics");
}
