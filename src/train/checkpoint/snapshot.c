#include "train/checkpoint/snapshot.h"

#include "runtime/company.h"
#include "train/kept_weights.h"
#include "train/trainer.h"

static holding moment_of(const trga_model *model, int rank, int index, const void *user) {
    const moment_kind *kind = user;
    const stages *plan = kind->job->ranks[rank].stages;
    if (plan->gradient_offsets[index] == NO_GRADIENT) {
        return (holding){0};
    }
    return (holding){.on_device =
                         job_address(kind->job, rank, stages_moment(plan, index, kind->moment)),
                     .dtype = TRGA_F32,
                     .is_shard = model->replicas[rank].role.portions[index].sharded};
}

static trga_status add_tensor(snapshot *s, const char *group, snapshot_tensor tensor) {
    const char *own = tensor.model->definition->parameters[tensor.parameter].info.name;
    size_t size = strlen(group) + strlen(own) + sizeof "/";
    char *name = arena_allocate(&s->memory, size, 1);
    snapshot_tensor *added = name != NULL ? ARENA_APPEND(&s->memory, s->tensors, s->count) : NULL;
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    text_append(name, size, "%s/%s", group, own);
    *added = tensor;
    added->name = name;
    return TRGA_OK;
}

static trga_status add_weights(snapshot *s, const char *group, holder original, char *copy) {
    const trga_model *model = s->job->model;
    for (int i = 0; i < model->definition->parameter_count; i++) {
        char *copied =
            s->weights != NULL ? copy + model->replicas[0].role.portions[i].offset : NULL;
        tensor_type type = variable_type(&model->definition->parameters[i]);
        TRY(add_tensor(s, group, (snapshot_tensor){NULL, type, copied, model, i, original, NULL}));
    }
    return TRGA_OK;
}

static trga_status add_moments(snapshot *s, const char *group, int moment) {
    const trga_model *model = s->job->model;
    const stages *plan = s->job->stages;
    s->moments[moment] = (moment_kind){s->job, s->servers, moment};
    holder original = {moment_of, &s->moments[moment]};
    for (int i = 0; i < model->definition->parameter_count; i++) {
        if (plan->trained[i]) {
            char *copied =
                s->optimizer != NULL ? s->optimizer + stages_moment(plan, i, moment).offset : NULL;
            tensor_type type = variable_type(&model->definition->parameters[i]);
            type.dtype = TRGA_F32;
            TRY(add_tensor(s, group,
                           (snapshot_tensor){NULL, type, copied, model, i, original,
                                             s->servers != NULL ? &s->moments[moment] : NULL}));
        }
    }
    return TRGA_OK;
}

trga_status snapshot_create(snapshot *s, const trga_trainer *trainer, char *best) {
    job *training = trainer_job(trainer);
    const stages *plan = training->stages;
    const trga_model *model = training->model;
    *s = (snapshot){.job = training, .servers = trainer_servers(trainer)};
    if (company_leads(model) && !partition_divides(model->partition)) {
        TRY(ALLOCATE(s->weights, kept_weights_bytes(model)));
        TRY(ALLOCATE(s->optimizer, moment_home(plan->moment_bytes, 0, plan->moment_count).offset));
    }
    TRY(add_weights(s, "model", held_weights, s->weights));
    int moments = moment_count(&training->use.rule.recipe);
    if (moments == 1) { /* they have PyTorch's names */
        TRY(add_moments(s, "momentum_buffer", 0));
    } else if (moments == 2) {
        TRY(add_moments(s, "exp_avg", 0));
        TRY(add_moments(s, "exp_avg_sq", 1));
    }
    s->count_without_best = s->count;
    return best != NULL ? add_weights(s, "best", kept_weights_holder(best), best) : TRGA_OK;
}

void snapshot_release(snapshot *s) {
    memory_free(s->weights);
    memory_free(s->optimizer);
    arena_release(&s->memory);
}

trga_status snapshot_take(snapshot *s) {
    job *j = s->job;
    TRY(s->servers != NULL ? servers_read_moments(s->servers, s->optimizer) : TRGA_OK);
    if (s->weights == NULL) {
        return TRGA_OK;
    }
    TRY(kept_weights_take(s->weights, j->model));
    return job_read(j, s->optimizer, (home){SLOT_OPTIMIZER, 0}, j->stages->optimizer_bytes);
}

trga_status snapshot_export(float *row_major, const snapshot_tensor *tensor) {
    if (tensor->copied == NULL) {
        return holdings_collect(row_major, tensor->model, tensor->parameter, &tensor->original);
    }
    type_load_floats(row_major, tensor->copied, &tensor->type);
    return TRGA_OK;
}

trga_status snapshot_import(const snapshot_tensor *tensor, const float *row_major) {
    if (tensor->served == NULL) {
        return holdings_distribute(tensor->model, tensor->parameter, &tensor->original, row_major);
    }
    float *stored = NULL;
    TRY(ALLOCATE(stored, shape_elements(&tensor->type.shape)));
    type_store_floats(stored, row_major, &tensor->type);
    servers_write_moment(tensor->served->servers, tensor->parameter, tensor->served->moment,
                         stored);
    memory_free(stored);
    return TRGA_OK;
}
