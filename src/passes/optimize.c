#include "ops/batch_norm.h"
#include "passes/passes.h"

static const tensor_type state_type = {.dtype = TRGA_U8, .shape = {1, {sizeof(update_state)}}};

static value *replicated(value *v) {
    if (v != NULL) {
        v->placement = REPLICATED;
    }
    return v;
}

/* `scratch` has room for the gradients, and for the inputs of op_plan_update. */
static value *plan_update(graph *g, const gradient_table *table, int count_count,
                          const update_rule *rule, value **scratch) {
    for (int i = 0; i < table->count; i++) {
        scratch[i] = graph_latest(g, (home){SLOT_GRADIENTS, table->entries[i].offset});
    }
    value *squares = replicated(graph_apply(&op_sum_of_squares, NULL, NULL, scratch, table->count));
    value *state = graph_source(g, "state", state_type, REPLICATED, (home){SLOT_OPTIMIZER, 0});

    int count = 0;
    scratch[count++] = state;
    scratch[count++] = squares;
    scratch[count++] = graph_latest(g, LOSS_HOME);
    scratch[count++] = PIECE_FIELD(g, lr, TRGA_F64);
    for (int i = 0; i < count_count; i++) {
        scratch[count++] =
            graph_source(g, "count", (tensor_type){.dtype = TRGA_F32}, REPLICATED, COUNT_HOME(i));
    }
    return value_succeed(graph_apply(&op_plan_update, rule, NULL, scratch, count), state);
}

static void update(graph *g, const gradient_table *table, const gradient_entry *entry,
                   const update_rule *rule, value *state) {
    bool adam = rule->recipe.optimizer != TRGA_SGD;
    int moments = moment_count(&rule->recipe);
    value *parameter = g->values[entry->parameter];
    value *inputs[5] = {state, graph_latest(g, (home){SLOT_GRADIENTS, entry->offset}), parameter};
    for (int i = 0; i < moments; i++) {
        inputs[3 + i] = graph_source(g, "moment", inputs[1]->type, REPLICATED,
                                     moment_home(table->bytes, entry->offset, i));
    }
    update_rule own = *rule;
    if (rule->recipe.decay_matrices_only && parameter->type.shape.rank < 2) {
        own.recipe.weight_decay = 0;
    }
    value *updated = graph_add(g, &(node_spec){.op = adam ? &op_adam : &op_sgd,
                                               .attributes = &own,
                                               .inputs = inputs,
                                               .input_count = 3 + moments,
                                               .output_count = 1 + moments});
    for (int i = 0; updated != NULL && i <= moments; i++) {
        value_succeed(updated->producer->outputs[i], inputs[2 + i]);
    }
}

/* A batch norm that is used twice moves its statistics twice. */
static value *latest(graph *g, int id) {
    value *updated = graph_latest(g, g->values[id]->home);
    return updated != NULL ? updated : g->values[id];
}

static void track(graph *g, const staged_moments *staged, value *state) {
    value *inputs[] = {state, graph_latest(g, (home){SLOT_GRADIENTS, staged->offset}),
                       latest(g, staged->norm->running_mean),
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
                          const update_rule *rule) {
    value **scratch =
        memory_allocate((size_t)gradients->count + (size_t)count_count + 4, sizeof(value *));
    if (scratch == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    g->phase = PHASE_UPDATE;
    g->origin = (origin){0};
    value *state = plan_update(g, gradients, count_count, rule, scratch);
    memory_free(scratch);

    /* Backwards, so that the gradients that were read last are still in the cache. */
    for (int i = gradients->count - 1; i >= 0; i--) {
        update(g, gradients, &gradients->entries[i], rule, state);
    }
    for (int i = 0; i < gradients->staged_count; i++) {
        track(g, &gradients->staged[i], state);
    }
    return pass_finish(g, "optimize");
}
