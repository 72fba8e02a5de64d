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

/* Backwards, so that the gradients that were read last are still in the cache. */
static void update(graph *g, const gradient_table *table, const update_rule *rule, value *state,
                   value **inputs) {
    int moments = moment_count(&rule->recipe);
    int tensors = table->count * (1 + moments);
    value **tensor = inputs + 1;
    value **gradient = tensor + tensors;
    inputs[0] = state;
    for (int i = table->count - 1; i >= 0; i--, gradient++) {
        const gradient_entry *entry = &table->entries[i];
        *gradient = graph_latest(g, (home){SLOT_GRADIENTS, entry->offset});
        *tensor++ = g->values[entry->parameter];
        for (int moment = 0; moment < moments; moment++) {
            *tensor++ = graph_source(g, "moment", (*gradient)->type, REPLICATED,
                                     moment_home(table->bytes, entry->offset, moment));
        }
    }
    value *updated =
        graph_add(g, &(node_spec){.op = rule->recipe.optimizer == TRGA_SGD ? &op_sgd : &op_adam,
                                  .attributes = rule,
                                  .inputs = inputs,
                                  .input_count = 1 + tensors + table->count,
                                  .output_count = tensors});
    for (int i = 0; updated != NULL && i < tensors; i++) {
        value_succeed(updated->producer->outputs[i], inputs[1 + i]);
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
    size_t operands = (size_t)gradients->count * (size_t)(2 + moment_count(&rule->recipe));
    value **scratch =
        memory_allocate(operands + PLAN_FIRST_COUNT + (size_t)count_count, sizeof(value *));
    if (scratch == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    g->phase = PHASE_UPDATE;
    g->origin = (origin){0};
    value *state = plan_update(g, gradients, count_count, rule, scratch);
    update(g, gradients, rule, state, scratch);
    memory_free(scratch);
    for (int i = 0; i < gradients->staged_count; i++) {
        track(g, &gradients->staged[i], state);
    }
    return pass_finish(g, "optimize");
}
