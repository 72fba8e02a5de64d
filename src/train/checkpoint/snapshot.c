#include "train/checkpoint/snapshot.h"

#include <string.h>

static const value *parameter_value(const snapshot *s, int parameter) {
    const definition *d = s->job->model->definition;
    return d->graph->values[d->parameters[parameter].value];
}

static trga_status add_tensor(snapshot *s, const char *group, int parameter, void *elements,
                              bool is_moment) {
    tensor_type type = variable_type(&s->job->model->definition->parameters[parameter]);
    type.dtype = is_moment ? TRGA_F32 : type.dtype;
    const char *own = s->job->model->definition->parameters[parameter].info.name;
    size_t size = strlen(group) + strlen(own) + sizeof "/";
    char *name = arena_allocate(&s->memory, size, 1);
    snapshot_tensor *added = name != NULL ? ARENA_APPEND(&s->memory, s->tensors, s->count) : NULL;
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    text_append(name, size, "%s/%s", group, own);
    *added = (snapshot_tensor){name, type, elements};
    return TRGA_OK;
}

static trga_status add_weights(snapshot *s, const char *group, char *weights) {
    for (int i = 0; i < s->job->model->definition->parameter_count; i++) {
        TRY(add_tensor(s, group, i, weights + parameter_value(s, i)->home.offset, false));
    }
    return TRGA_OK;
}

static trga_status add_moments(snapshot *s, const char *group, int moment) {
    const stages *plan = s->job->stages;
    for (int i = 0; i < s->job->model->definition->parameter_count; i++) {
        if (plan->gradient_offsets[i] != NO_GRADIENT) {
            TRY(add_tensor(s, group, i, s->optimizer + stages_moment(plan, i, moment).offset,
                           true));
        }
    }
    return TRGA_OK;
}

trga_status snapshot_create(snapshot *s, job *training, char *best) {
    *s = (snapshot){.job = training};
    TRY(ALLOCATE(s->weights, training->model->definition->variable_bytes));
    TRY(ALLOCATE(s->optimizer, training->stages->optimizer_bytes));
    TRY(add_weights(s, "model", s->weights));
    if (training->stages->moment_count == 1) { /* the moments have PyTorch's names */
        TRY(add_moments(s, "momentum_buffer", 0));
    } else if (training->stages->moment_count == 2) {
        TRY(add_moments(s, "exp_avg", 0));
        TRY(add_moments(s, "exp_avg_sq", 1));
    }
    s->count_without_best = s->count;
    return best != NULL ? add_weights(s, "best", best) : TRGA_OK;
}

void snapshot_release(snapshot *s) {
    memory_free(s->weights);
    memory_free(s->optimizer);
    arena_release(&s->memory);
}

trga_status snapshot_take(snapshot *s) {
    job *j = s->job;
    TRY(job_read(j, s->weights, (home){SLOT_PARAMETERS, 0}, j->model->definition->variable_bytes));
    return job_read(j, s->optimizer, (home){SLOT_OPTIMIZER, 0}, j->stages->optimizer_bytes);
}

trga_status snapshot_apply(const snapshot *s) {
    job *j = s->job;
    TRY(job_write(j, (home){SLOT_PARAMETERS, 0}, s->weights, j->model->definition->variable_bytes));
    home moments = moment_home(0, 0, 0);
    return job_write(j, moments, s->optimizer + moments.offset,
                     j->stages->optimizer_bytes - moments.offset);
}

void snapshot_export(float *row_major, const snapshot_tensor *tensor) {
    type_load_floats(row_major, tensor->elements, &tensor->type);
}

void snapshot_import(const snapshot_tensor *tensor, const float *row_major) {
    type_store_floats(tensor->elements, row_major, &tensor->type);
}
