/* What a model and its jobs need of their devices' memory, known before any of it is allocated. */
#include "base/versioned.h"
#include "runtime/job.h"

/* The jobs share it, so it is the most that any has needed. */
static uint64_t scratch_bytes(const trga_model *model, int rank) {
    uint64_t bytes = model->replicas[rank].scratch_bytes;
    for (const job *j = model->jobs; j != NULL; j = j->next) {
        bytes = j->ranks[rank].scratch_bytes > bytes ? j->ranks[rank].scratch_bytes : bytes;
    }
    return bytes;
}

static trga_memory_plan plan_of_rank(const trga_model *model, int rank) {
    trga_memory_plan plan = {.parameters = model->replicas[rank].role.variable_bytes,
                             .activations = scratch_bytes(model, rank)};
    plan.in_use = model->replicas[rank].weights != NULL ? plan.parameters : 0;
    for (const job *j = model->jobs; j != NULL; j = j->next) {
        uint64_t prepared = j->ranks[rank].stages->prepared_bytes;
        bool has_prepared = j->ranks[rank].prepared != NULL;
        plan.prepared += has_prepared || j->ranks[rank].scratch_bytes > 0 ? prepared : 0;
        plan.in_use += has_prepared ? prepared : 0;
        plan.gradients += j->ranks[rank].stages->gradient_bytes;
        plan.optimizer += j->ranks[rank].stages->optimizer_bytes + j->ranks[rank].server_bytes;
        plan.activations = add_saturating(plan.activations, j->ranks[rank].stages->cache_bytes);
        if (j->ranks[rank].scratch_bytes > 0 && j->ranks[rank].workspace_bytes > plan.workspace) {
            plan.workspace = j->ranks[rank].workspace_bytes;
        }
        plan.in_use +=
            j->ranks[rank].state != NULL
                ? j->ranks[rank].state_offsets[SLOT_FIRST_PORT] + j->ranks[rank].server_bytes
                : 0;
    }
    plan.in_use += model->replicas[rank].scratch_bytes;
    plan.total = add_saturating(plan.parameters + plan.prepared + plan.gradients + plan.optimizer,
                                plan.activations);
    plan.activations -= plan.workspace;
    return plan;
}

trga_status trga_model_memory(trga_memory_plan *plan, const trga_model *model) {
    REQUIRE(plan);
    REQUIRE(model);
    trga_memory_plan sum = {0};
    for (int rank = 0; rank < team_size(model->team); rank++) {
        trga_memory_plan own = plan_of_rank(model, rank);
        sum.parameters += own.parameters;
        sum.prepared += own.prepared;
        sum.gradients += own.gradients;
        sum.optimizer += own.optimizer;
        sum.activations += own.activations;
        sum.workspace += own.workspace;
        sum.total += own.total;
        sum.in_use += own.in_use;
    }
    for (const job *j = model->jobs; j != NULL && sum.micro_batches == 0; j = j->next) {
        sum.micro_batches = j->use.purpose == PURPOSE_TRAIN ? j->use.micro_batches : 0;
        sum.recompute = j->use.recompute;
    }
    return RESULT_WRITE(plan, &sum);
}

trga_status model_check_memory(const trga_model *model, uint64_t host_bytes) {
    uint64_t limit = team_options(model->team)->memory_limit;
    host_bytes = host_bytes > model->host_bytes ? host_bytes : model->host_bytes;
    for (int rank = 0; rank < team_size(model->team); rank++) {
        const device *d = team_rank(model->team, rank)->stream->device;
        trga_memory_plan plan = plan_of_rank(model, rank);
        uint64_t batches =
            d->backend->shares_host ? host_bytes / (uint64_t)team_size(model->team) : 0;
        uint64_t total = add_saturating(plan.total, batches);
        if (total > limit) {
            bool fixed_part_fits =
                plan.parameters + plan.prepared + plan.gradients + plan.optimizer < limit;
            return FAIL(
                TRGA_ERROR_MEMORY,
                "%s needs %s of memory but may use %s (parameters %s, gradients %s, "
                "optimizer state %s, activations %s, workspace %s, batches, checkpoints "
                "and kept weights %s); %s",
                d->name, text_bytes(total).chars, text_bytes(limit).chars,
                text_bytes(plan.parameters + plan.prepared).chars, text_bytes(plan.gradients).chars,
                text_bytes(plan.optimizer).chars, text_bytes(plan.activations).chars,
                text_bytes(plan.workspace).chars, text_bytes(batches).chars,
                fixed_part_fits ? "use a smaller batch, more micro-batches or a half precision"
                                : "use a smaller model or more memory");
        }
    }
    return TRGA_OK;
}

/* Other jobs will plan again when they next run. */
static void keep_only(trga_model *model, const job *asking) {
    for (job *j = model->jobs; j != NULL; j = j->next) {
        if (j != asking) {
            job_forget_prepared(j);
        }
    }
    for (int rank = 0; rank < team_size(model->team); rank++) {
        device_release(team_rank(model->team, rank)->stream, &model->replicas[rank].scratch);
        model->replicas[rank].scratch_bytes = 0;
        for (job *j = model->jobs; j != NULL; j = j->next) {
            j->reserved = NOT_RESERVED;
            j->ranks[rank].scratch_bytes = j == asking ? j->ranks[rank].scratch_bytes : 0;
        }
    }
}

void trga_model_trim(trga_model *model) {
    if (model == NULL) {
        return;
    }
    keep_only(model, NULL);
    for (job *j = model->jobs; j != NULL; j = j->next) {
        for (int rank = 0; rank < team_size(model->team); rank++) {
            program_cache_clear(&j->ranks[rank].programs);
        }
    }
    job_free(model->predict);
    model->predict = NULL;
}

trga_status model_make_room(trga_model *model, const job *asking) {
    if (model_check_memory(model, 0) == TRGA_OK) {
        return TRGA_OK;
    }
    keep_only(model, asking);
    return model_check_memory(model, 0);
}

trga_status model_replace_scratch(trga_model *model, int rank, uint64_t bytes) {
    replica *own = &model->replicas[rank];
    stream *s = team_rank(model->team, rank)->stream;
    device_release(s, &own->scratch);
    own->scratch_bytes = 0;
    TRY(stream_backend(s)->allocate(&own->scratch, s->device, bytes));
    own->scratch_bytes = bytes;
    return TRGA_OK;
}

trga_status model_reserve(trga_model *model) {
    TRY(model_materialize(model));
    for (int rank = 0; rank < team_size(model->team); rank++) {
        const replica *own = &model->replicas[rank];
        uint64_t bytes = scratch_bytes(model, rank);
        if (own->scratch == NULL || bytes > own->scratch_bytes) {
            for (job *j = model->jobs; j != NULL; j = j->next) {
                j->reserved = NOT_RESERVED; /* in case the larger block cannot be had */
            }
            TRY(model_replace_scratch(model, rank, bytes));
        }
    }
    return TRGA_OK;
}
