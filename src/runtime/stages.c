#include "runtime/stages.h"

#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "passes/divide.h"
#include "passes/prepare.h"

static void store_output(stages *s, const definition *model, value *output) {
    if (output != NULL) {
        home at = {SLOT_FIRST_PORT + model->input_count + s->output_count, 0};
        s->outputs[s->output_count++] = output->type;
        emit_store(output, LAYOUT_ROW_MAJOR, at);
    }
}

/* Any shape as [batch, elements of one sample]. */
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

static trga_status store_observations(stages *s, graph *g, const definition *model) {
    static const permutation as_stored = {{0, 2, 3, 1}};
    TRY(ALLOCATE(s->observed, model->parameter_count));
    for (node *n = g->first; n != NULL; n = n->next) {
        if (n->op == &op_fake_quantize && n->inputs[1]->variable > 0) {
            value *x = n->outputs[0]->replacement = n->inputs[0];
            g->cursor = n;
            s->observed[s->output_count] = n->inputs[1]->variable - 1;
            x = x->type.shape.rank == 4 ? APPLY(&op_permute, &as_stored, NULL, x) : x;
            store_output(s, model, by_sample(x));
        }
    }
    g->cursor = NULL;
    return TRGA_OK;
}

/* Storing a result is what keeps the nodes that lead to it alive. */
static trga_status store_results(stages *s, graph *g, const definition *model, job_purpose use) {
    g->origin = (origin){NULL, model->layer_count, false};
    TRY(ALLOCATE(s->outputs, model->output_count + model->parameter_count + 2));
    if (use == PURPOSE_OBSERVE) {
        return store_observations(s, g, model);
    }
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

typedef struct building {
    stages *stages;
    graph *graph;
    const definition *model; /* as the rank's place on the tensor axis has it */
    const job_use *use;
    const role *own;
    gradient_table gradients;
} building;

static bool trains(const building *b) {
    return b->use->purpose == PURPOSE_TRAIN;
}

static bool has_stages(const building *b) {
    return b->own->partition->size.pipeline > 1;
}

static int parameter_of(const building *b, int entry) {
    return b->graph->values[b->gradients.entries[entry].parameter]->variable - 1;
}

static trga_status prepare_products(const building *b) {
    const partition *p = b->own->partition;
    TRY(pass_fold_norms(b->graph, b->model, p));
    if (definition_has_integers(b->model)) {
        TRY(pass_lower_integers(b->graph, p, b->use->integer_packing));
    }
    return p->zero < 3 ? pass_pack_weights(b->graph, b->model, b->use->float_packing) : TRGA_OK;
}

static trga_status forward_pass(building *b) {
    graph *g = b->graph;
    TRY(store_results(b->stages, g, b->model, b->use->purpose));
    TRY(pass_fix_statistics(g, b->model, trains(b) || b->use->batch_statistics));
    TRY(trains(b) ? TRGA_OK : pass_inference(g));
    TRY(pass_trim(g));
    TRY(b->use->prepares ? prepare_products(b) : TRGA_OK);
    TRY(pass_shard(g));
    TRY(find_inputs(b->stages, g, b->model, b->use->purpose));
    const byte_input *bytes = &b->use->bytes;
    return bytes->scale.channels > 0
               ? pass_take_bytes(g, g->values[b->model->inputs[bytes->index].value], &bytes->scale)
               : TRGA_OK;
}

static trga_status split_off_counts(building *b) {
    stages *s = b->stages;
    TRY(graph_clone(&s->count, b->graph));
    TRY(pass_count(s->count));
    TRY(pass_settle(s->count, NULL, b->own));
    TRY(pass_use_counts(b->graph, &s->count_count));
    if (s->count_count == 0) {
        graph_free(s->count);
        s->count = NULL;
    }
    return TRGA_OK;
}

static trga_status backward_pass(building *b) {
    stages *s = b->stages;
    const trga_recipe *recipe = &b->use->rule.recipe;
    TRY(has_stages(b) ? pass_untie(b->graph, b->own->partition) : TRGA_OK);
    TRY(pass_stage_statistics(b->graph, b->model, &b->gradients));
    TRY(pass_differentiate(b->graph, &b->gradients, recipe->loss_scale != 1));
    s->uses_batch_statistics = b->gradients.staged_count > 0;
    s->moment_count = moment_count(recipe);
    TRY(ALLOCATE(s->trained, b->model->parameter_count));
    for (int i = 0; i < b->gradients.count; i++) {
        s->trained[parameter_of(b, i)] = true;
    }
    return TRGA_OK;
}

static trga_status locate_gradients(const building *b) {
    stages *s = b->stages;
    s->gradient_bytes = b->gradients.bytes;
    s->moment_bytes = b->gradients.moment_bytes;
    TRY(ALLOCATE(s->gradient_offsets, b->model->parameter_count));
    TRY(ALLOCATE(s->moment_offsets, b->model->parameter_count));
    for (int i = 0; i < b->model->parameter_count; i++) {
        s->gradient_offsets[i] = NO_GRADIENT;
    }
    for (int i = 0; i < b->gradients.count; i++) {
        s->gradient_offsets[parameter_of(b, i)] = b->gradients.entries[i].offset;
        s->moment_offsets[parameter_of(b, i)] = b->gradients.entries[i].moment_offset;
    }
    return TRGA_OK;
}

/* Up to here the graph is the same on all the stages, so they refuse the same things. */
static trga_status keep_own_share(building *b) {
    graph *g = b->graph;
    TRY(has_stages(b) ? pass_keep_stage(g, &b->gradients, b->own) : TRGA_OK);
    TRY(b->use->recompute ? pass_recompute(g) : TRGA_OK);
    TRY(pass_deduplicate(g, b->use->keep_casts));
    if (b->use->purpose == PURPOSE_GENERATE) {
        TRY(pass_cache_attention(g, b->use->cache_capacity, &b->stages->cache_bytes));
    }
    TRY(pass_settle(g, &b->gradients, b->own));
    if (b->use->prepares) {
        TRY(pass_hoist(&b->stages->setup, &b->stages->prepared_bytes, g));
    }
    return trains(b) ? locate_gradients(b) : TRGA_OK;
}

static trga_status add_piece(const building *b, bool first, bool last) {
    stages *s = b->stages;
    TRY(graph_clone(&s->pieces[first][last], b->graph));
    graph *g = s->pieces[first][last];
    TRY(first ? TRGA_OK : pass_accumulate(g));
    if (trains(b) && b->own->partition->zero > 0) {
        TRY(pass_scatter_gradients(g, &b->gradients, b->own, last));
    }
    if (!last) {
        return TRGA_OK;
    }
    bool served = b->use->pooling != TRGA_ALL_REDUCE;
    TRY(pass_reduce(g, served));
    if (has_stages(b) && (trains(b) || b->use->purpose == PURPOSE_EVALUATE)) {
        TRY(pass_join_stages(g, &b->gradients, b->own));
    }
    if (served) {
        s->optimizer_bytes = moment_home(0, 0, 0).offset;
    } else if (trains(b)) {
        TRY(pass_optimize(g, &b->gradients, s->count_count, &b->use->rule, b->own));
        s->optimizer_bytes = graph_slot_bytes(g, SLOT_OPTIMIZER);
    }
    return TRGA_OK;
}

static trga_status build(building *b) {
    bool micro_batches = b->use->micro_batches > 1;
    TRY(forward_pass(b));
    TRY(split_off_counts(b));
    TRY(trains(b) ? backward_pass(b) : TRGA_OK);
    TRY(b->model->local_statistics ? pass_local_statistics(b->graph) : TRGA_OK);
    TRY(micro_batches ? check_separable(b->graph) : TRGA_OK);
    TRY(pass_autocast(b->graph, b->model));
    TRY(keep_own_share(b));
    if (b->use->pooling != TRGA_ALL_REDUCE && b->gradients.staged_count > 0) {
        TRY(graph_clone(&b->stages->tracking, b->graph));
        TRY(pass_track_statistics(b->stages->tracking, &b->gradients));
    }
    for (int first = !micro_batches; first < 2; first++) {
        for (int last = !micro_batches; last < 2; last++) {
            TRY(add_piece(b, first, last));
        }
    }
    return TRGA_OK;
}

trga_status stages_build(stages *built, const definition *model, const job_use *use,
                         const role *own) {
    *built = (stages){0};
    definition *part = NULL;
    TRY(definition_clone(&part, model));
    cut_rank rank = {own->at.tensor, own->partition->size.tensor};
    trga_status status = pass_split_tensors(part, rank, NULL);
    if (status == TRGA_OK) {
        status = build(&(building){
            .stages = built, .graph = part->graph, .model = part, .use = use, .own = own});
    }
    definition_free(part);
    return status;
}

void stages_release(stages *s) {
    graph_free(s->setup);
    graph_free(s->tracking);
    graph_free(s->count);
    for (int first = 0; first < 2; first++) {
        graph_free(s->pieces[first][0]);
        graph_free(s->pieces[first][1]);
    }
    memory_free(s->outputs);
    memory_free(s->observed);
    memory_free(s->uses_input);
    memory_free(s->gradient_offsets);
    memory_free(s->moment_offsets);
    memory_free(s->trained);
    *s = (stages){0};
}
