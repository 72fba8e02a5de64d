/* A model's life: creation, moving between devices, and release. */
#include "runtime/model.h"

#include <fnmatch.h>
#include <math.h>

#include "base/versioned.h"
#include "passes/divide.h"
#include "runtime/job.h"
#include "runtime/pooling.h"
#include "runtime/profile.h"

static _Atomic uint64_t default_seed;

void trga_set_seed(uint64_t seed) {
    atomic_store(&default_seed, seed);
}

trga_status model_make_replicas(replica **made, const trga_model *model) {
    TRY(ALLOCATE(*made, team_size(model->team)));
    for (int rank = 0; rank < team_size(model->team); rank++) {
        TRY(role_create(&(*made)[rank].role, model->partition, model->definition,
                        team_first(model->team) + rank));
    }
    return TRGA_OK;
}

void model_free_replicas(replica *replicas, const trga_model *model) {
    for (int rank = 0; replicas != NULL && rank < team_size(model->team); rank++) {
        stream *s = team_rank(model->team, rank)->stream;
        device_release(s, &replicas[rank].weights);
        device_release(s, &replicas[rank].scratch);
        role_release(&replicas[rank].role);
    }
    memory_free(replicas);
}

static trga_status remember(whereabouts *asked, const char *devices,
                            const trga_device_options *options) {
    TRY(OPTIONS_READ(&asked->options, options));
    const char *starts = asked->options.stage_starts;
    asked->options.size = sizeof asked->options;
    asked->options.stage_starts = starts != NULL ? memory_copy_string(starts) : NULL;
    asked->devices = devices != NULL ? memory_copy_string(devices) : NULL;
    return (devices == NULL || asked->devices != NULL) &&
                   (starts == NULL || asked->options.stage_starts != NULL)
               ? TRGA_OK
               : TRGA_ERROR_MEMORY;
}

trga_status model_place(trga_model *model, const char *devices,
                        const trga_device_options *options) {
    TRY(team_create(&model->team, devices, options));
    TRY(remember(&model->asked, devices, options));
    TRY(ALLOCATE(model->partition, 1));
    TRY(partition_create(model->partition, model->definition, team_total(model->team),
                         team_options(model->team)));
    if (team_options(model->team)->bf16_gradients && model->partition->size.data == 1) {
        return FAIL(TRGA_ERROR_INVALID, "no two devices are data parallel, so no gradients would "
                                        "travel as bf16; leave them in fp32");
    }
    TRY(pooling_first_shares(&model->shares, team_options(model->team),
                             model->partition->size.data));
    TRY(team_divide(model->team, model->partition));
    return model_make_replicas(&model->replicas, model);
}

static void unplace(trga_model *model) {
    profile_drop(model);
    job_free(model->predict);
    model_free_replicas(model->replicas, model);
    team_free(model->team);
    if (model->partition != NULL) {
        partition_release(model->partition);
    }
    memory_free(model->partition);
    memory_free(model->shares);
    memory_free(model->asked.devices);
    memory_free((void *)model->asked.options.stage_starts);
    model->predict = NULL;
}

static void take_place(trga_model *model, const trga_model *other) {
    model->asked = other->asked;
    model->team = other->team;
    model->partition = other->partition;
    model->replicas = other->replicas;
    model->shares = other->shares;
    model->given_digest = other->given_digest;
}

static void take_body(trga_model *model, const trga_model *other) {
    take_place(model, other);
    model->definition = other->definition;
    model->floats = other->floats;
}

void model_swap_bodies(trga_model *a, trga_model *b) {
    trga_model held = {0};
    profile_drop(a);
    profile_drop(b);
    take_body(&held, a);
    take_body(a, b);
    take_body(b, &held);
}

trga_status model_allocate(trga_model **made) {
    TRY(ALLOCATE(*made, 1));
    (*made)->references = 1;
    (*made)->seed = atomic_load(&default_seed);
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&(*made)->turn, &recursive);
    pthread_mutexattr_destroy(&recursive);
    return TRGA_OK;
}

static trga_status set_up(trga_model *model, const definition *source, double init_std) {
    TRY(definition_clone(&model->definition, source));
    definition_place_variables(model->definition);
    for (int i = 0; init_std > 0 && i < source->parameter_count; i++) {
        variable_start_normal(&model->definition->parameters[i], init_std);
    }
    return model_place(model, NULL, NULL);
}

trga_status trga_model_create(trga_model **model, const trga_graph *source,
                              const trga_model_options *options) {
    REQUIRE(model);
    *model = NULL;
    REQUIRE(source);
    TRY(graph_status(source->graph));
    trga_model_options o;
    TRY(OPTIONS_READ(&o, options));
    if (!(o.init_std >= 0 && isfinite(o.init_std))) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the standard deviation of new weights is %g; it must be positive", o.init_std);
    }
    if (o.input_shape.rank != 0 || o.outputs != 0 || o.task != TRGA_TASK_INFER ||
        o.tokenizer != NULL || o.label_smoothing != 0 || o.config != NULL ||
        o.class_weights != NULL || o.replace_head) {
        return FAIL(TRGA_ERROR_INVALID, "trga_model_create takes only `init_std`; the other model "
                                        "options are for trga_model_open");
    }
    if (source->loss == NO_VALUE && source->output_count == 0) {
        return FAIL(TRGA_ERROR_INVALID, "the graph has no result; call trga_output or trga_loss");
    }
    TRY(model_allocate(model));
    trga_status status = set_up(*model, source, o.init_std);
    if (status != TRGA_OK) {
        trga_model_free(*model);
        *model = NULL;
    }
    return status;
}

void trga_model_free(trga_model *model) {
    if (model != NULL && --model->references == 0) {
        unplace(model);
        model_forget_promise(model);
        definition_free(model->definition);
        definition_free(model->floats);
        pthread_mutex_destroy(&model->turn);
        arena_release(&model->text);
        memory_free(model->labels);
        memory_free(model);
    }
}

trga_status trga_model_to(trga_model *model, const char *devices,
                          const trga_device_options *options) {
    REQUIRE(model);
    if (model->references > 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a model cannot move while it has a trainer; move it first, "
                    "or free the trainer");
    }
    trga_model moved = {.definition = model->definition};
    trga_status status = model_place(&moved, devices, options);
    status = status == TRGA_OK && model->definition->tf32 ? model_check_tf32(&moved) : status;
    bool local = status == TRGA_OK && team_options(moved.team)->local_batch_norm;
    if (local && model->definition->norm_count == 0) {
        status =
            FAIL(TRGA_ERROR_INVALID, "the model has no batch norm to keep local; drop that option");
    }
    if (status == TRGA_OK && model->replicas[0].weights != NULL) {
        status = model_copy_weights(&moved, model);
    }
    if (status != TRGA_OK) {
        unplace(&moved);
        return status;
    }
    unplace(model);
    model->definition->local_statistics = local;
    take_place(model, &moved);
    return TRGA_OK;
}

/* The scales and the bytes of a quantized model are never trained. */
static trga_status set_trainable(trga_model *model, const char *pattern, bool trainable) {
    if (model->references > 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a model cannot be %s while it has a trainer; do that first",
                    trainable ? "unfrozen" : "frozen");
    }
    const definition *d = model->definition;
    int matches = 0;
    for (const variable *v = d->parameters; v < d->parameters + d->parameter_count; v++) {
        if (!v->info.is_statistic && fnmatch(pattern, v->info.name, 0) == 0) {
            d->graph->values[v->value]->trainable = trainable && !v->is_scale && v->scales == 0;
            matches++;
        }
    }
    if (matches == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "no parameter matches '%s'; a pattern covers a whole name, such as '%s', and * "
                    "stands for any text",
                    pattern, d->parameter_count > 0 ? d->parameters[0].info.name : "fc.weight");
    }
    return TRGA_OK;
}

trga_status trga_model_freeze(trga_model *model, const char *pattern) {
    REQUIRE(model);
    REQUIRE(pattern);
    return set_trainable(model, pattern, false);
}

trga_status trga_model_unfreeze(trga_model *model, const char *pattern) {
    REQUIRE(model);
    REQUIRE(pattern);
    return set_trainable(model, pattern, true);
}

const char *trga_model_device(const trga_model *model, int index) {
    bool exists = model != NULL && index >= 0 && index < team_size(model->team);
    return exists ? team_rank(model->team, index)->stream->device->name : NULL;
}

trga_status model_heed_interrupt(trga_model *model) {
    return model != NULL && atomic_exchange(&model->interrupted, false)
               ? FAIL(TRGA_ERROR_INTERRUPTED, "interrupted")
               : TRGA_OK;
}

void trga_interrupt_cancel(trga_model *model) {
    if (model != NULL) {
        atomic_store(&model->interrupted, false);
    }
}

void trga_interrupt(trga_model *model) {
    if (model != NULL) {
        atomic_store(&model->interrupted, true);
    }
}
