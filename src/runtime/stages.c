#include "runtime/stages.h"

#include "ops/collective.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "passes/passes.h"

static void store_output(stages *s, const definition *model, value *output) {
    if (output != NULL) {
        home at = {SLOT_FIRST_PORT + model->input_count + s->output_count, 0};
        s->outputs[s->output_count++] = output->type;
        emit_store(output, LAYOUT_ROW_MAJOR, at);
    }
}

/* Labels of any shape as [batch, labels of one sample]. */
static value *by_sample(value *labels) {
    if (labels == NULL) {
        return NULL;
    }
    const trga_shape *shape = &labels->type.shape;
    int axis = shape_batch_axis(shape);
    int64_t count = 0;
    if (!shape_symbolic_product(&count, shape, 0, shape->rank) ||
        !dim_divide(&count, count, TRGA_BATCH)) {
        return GRAPH_FAIL(labels->graph, "labels of shape %s cannot be scored by sample",
                          shape_text(shape).chars);
    }
    return emit_reshape(emit_transpose(labels, 0, axis), &TRGA_SHAPE(TRGA_BATCH, count));
}

/* Storing a result is what keeps the nodes that lead to it alive. */
static trga_status store_results(stages *s, graph *g, const definition *model, job_purpose use) {
    TRY(ALLOCATE(s->outputs, model->output_count + 2));
    if (use == PURPOSE_PREDICT || use == PURPOSE_GENERATE) {
        for (int i = 0; i < (use == PURPOSE_PREDICT ? model->output_count : 1); i++) {
            store_output(s, model, g->values[model->outputs[i].value]);
        }
        return TRGA_OK;
    }
    if (model->loss == NO_VALUE) {
        return FAIL(TRGA_ERROR_INVALID, "the model has no loss; give it one with trga_loss");
    }
    emit_store(g->values[model->loss], LAYOUT_ROW_MAJOR, LOSS_HOME);
    if (use == PURPOSE_EVALUATE && model->class_count > 0) {
        store_output(s, model, by_sample(APPLY(&op_argmax, NULL, NULL, g->values[model->logits])));
        store_output(s, model, by_sample(g->values[model->labels]));
    }
    return TRGA_OK;
}

static trga_status find_inputs(stages *s, const graph *g, const definition *model,
                               job_purpose use) {
    TRY(ALLOCATE(s->uses_input, model->input_count));
    for (int i = 0; i < model->input_count; i++) {
        const port *input = &model->inputs[i];
        s->uses_input[i] = g->values[input->value]->use_count > 0;
        if (s->uses_input[i] && input->is_target &&
            (use == PURPOSE_PREDICT || use == PURPOSE_GENERATE)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "an output depends on the target '%s', which prediction does not have; "
                        "make it an input",
                        input->info.name);
        }
    }
    return TRGA_OK;
}

/* The first op after a collective, other than a change of shape, that takes its result. */
static const char *consumer_name(const node *join) {
    const value *result = join->outputs[0];
    for (const node *n = join->next; n != NULL; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            if (n->inputs[i] == result && n->op->is_view == NULL && n->op->places == NULL) {
                return n->op->name;
            }
            result = n->inputs[i] == result ? n->outputs[0] : result;
        }
    }
    return "output";
}

/* Micro-batches run one after another, so they cannot exchange anything. */
static trga_status check_separable(const graph *g) {
    for (const node *n = g->first; n != NULL; n = n->next) {
        if (node_joins_pieces(n) && !node_pools_statistics(n)) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "the model cannot be cut into micro-batches, since its %s needs a value of "
                        "the whole batch; use 1 micro-batch",
                        consumer_name(n));
        }
    }
    return TRGA_OK;
}

static trga_status locate_gradients(stages *s, const definition *model,
                                    const gradient_table *table) {
    s->gradient_bytes = table->bytes;
    TRY(ALLOCATE(s->gradient_offsets, model->parameter_count));
    for (int i = 0; i < model->parameter_count; i++) {
        s->gradient_offsets[i] = NO_GRADIENT;
        for (const gradient_entry *e = table->entries; e < table->entries + table->count; e++) {
            s->gradient_offsets[i] =
                e->parameter == model->parameters[i].value ? e->offset : s->gradient_offsets[i];
        }
    }
    return TRGA_OK;
}

static trga_status finish_piece(stages *s, graph *g, bool first, bool last,
                                const gradient_table *gradients, const update_rule *rule) {
    if (!first) {
        TRY(pass_accumulate(g));
    }
    if (last) {
        TRY(pass_reduce(g));
    }
    if (last && rule != NULL) {
        TRY(pass_optimize(g, gradients, s->count_count, rule));
        s->optimizer_bytes = graph_slot_bytes(g, SLOT_OPTIMIZER);
    }
    return TRGA_OK;
}

static trga_status build(stages *s, graph *g, const definition *model, const job_use *wanted) {
    bool micro_batches = wanted->micro_batches > 1;
    job_purpose use = wanted->purpose;
    const update_rule *rule = use == PURPOSE_TRAIN ? &wanted->rule : NULL;
    TRY(store_results(s, g, model, use));
    TRY(pass_fix_statistics(g, model, use == PURPOSE_TRAIN));
    if (use != PURPOSE_TRAIN) {
        TRY(pass_inference(g));
    }
    TRY(pass_shard(g));
    TRY(find_inputs(s, g, model, use));
    if (wanted->bytes.scale.channels > 0) {
        TRY(pass_take_bytes(g, g->values[model->inputs[wanted->bytes.index].value],
                            &wanted->bytes.scale));
    }

    TRY(graph_clone(&s->count, g));
    TRY(pass_count(s->count));
    TRY(pass_use_counts(g, &s->count_count));
    if (s->count_count == 0) {
        graph_free(s->count);
        s->count = NULL;
    }

    gradient_table gradients = {0};
    if (use == PURPOSE_TRAIN) {
        TRY(pass_stage_statistics(g, model, &gradients));
        TRY(pass_differentiate(g, &gradients, rule->recipe.loss_scale != 1));
        TRY(locate_gradients(s, model, &gradients));
        s->uses_batch_statistics = gradients.staged_count > 0;
        s->moment_count = moment_count(&rule->recipe);
    }
    if (model->local_statistics) {
        TRY(pass_local_statistics(g));
    }
    if (micro_batches) {
        TRY(check_separable(g));
    }
    TRY(pass_autocast(g, model));
    if (wanted->recompute) {
        TRY(pass_recompute(g));
    }
    TRY(pass_deduplicate(g, wanted->keep_casts));
    if (use == PURPOSE_GENERATE) {
        TRY(pass_cache_attention(g, wanted->cache_capacity, &s->cache_bytes));
    }
    for (int first = !micro_batches; first < 2; first++) {
        for (int last = !micro_batches; last < 2; last++) {
            TRY(graph_clone(&s->pieces[first][last], g));
            TRY(finish_piece(s, s->pieces[first][last], first, last, &gradients, rule));
        }
    }
    return TRGA_OK;
}

trga_status stages_build(stages *built, const definition *model, const job_use *use) {
    *built = (stages){0};
    graph *g = NULL;
    TRY(graph_clone(&g, model->graph));
    trga_status status = build(built, g, model, use);
    graph_free(g);
    return status;
}

void stages_release(stages *s) {
    graph_free(s->count);
    for (int first = 0; first < 2; first++) {
        graph_free(s->pieces[first][0]);
        graph_free(s->pieces[first][1]);
    }
    memory_free(s->outputs);
    memory_free(s->uses_input);
    memory_free(s->gradient_offsets);
    *s = (stages){0};
}
