/* A job's life: building its graphs, planning its memory and reserving that. */
#include "runtime/job.h"

#include <inttypes.h>

#include "base/log.h"
#include "ops/collective.h"
#include "runtime/pieces.h"

/* Unless told otherwise. Each stage is then idle for under a fifth of a step. */
enum { MICRO_BATCHES_PER_STAGE = 4 };

static int rank_count(const job *j) {
    return team_size(j->model->team);
}

/* ---- Memory ---- */

static trga_status plan_arena(job *j, piece p, int rank) {
    job_rank *own = &j->ranks[rank];
    program *compiled = NULL;
    TRY(p.graph != NULL ? program_for(&compiled, j, &p, rank) : TRGA_OK);
    if (compiled != NULL && compiled->memory.arena_bytes > own->arena_bytes) {
        own->arena_bytes = compiled->memory.arena_bytes;
        own->workspace_bytes = compiled->workspace_bytes;
    }
    return TRGA_OK;
}

static trga_status plan_scratch(job *j, batch_dims size, int rank) {
    job_rank *own = &j->ranks[rank];
    own->arena_bytes = own->workspace_bytes = 0;
    TRY(plan_arena(j, piece_without_rows(own->stages->setup), rank));
    TRY(plan_arena(j, share_of(j, size, rank), rank));
    for (int64_t m = 0; m < micro_batch_count(j, size); m++) {
        TRY(plan_arena(j, piece_of(j, size, m, rank), rank));
    }
    own->scratch_bytes = lay_out_scratch(j, size, rank, false);
    return TRGA_OK;
}

static trga_status plan_here(job *j, batch_dims size) {
    for (int i = 0; i < port_count(j); i++) {
        tensor_type type = port_type(j, i, size);
        TRY(shape_check(&type.shape, false));
    }
    for (int rank = 0; rank < rank_count(j); rank++) {
        TRY(plan_scratch(j, size, rank));
    }
    return model_make_room(j->model, j);
}

/* Processes must arrange a job alike, so a batch fits only if it does in all of them. They confer
 * only about one that is larger than before. */
trga_status job_plan(job *j, batch_dims size) {
    saved_error own = {0};
    error_save(&own, plan_here(j, size));
    if (!team_spans_processes(j->model->team) ||
        (own.status != TRGA_OK && own.status != TRGA_ERROR_MEMORY)) {
        return error_restore(&own);
    }
    if (size.rows <= j->agreed.rows && size.length <= j->agreed.length) {
        return error_restore(&own) == TRGA_OK ? TRGA_OK
                                              : TRGA_ERROR_DEVICE; /* too late to rearrange */
    }
    int32_t short_of_memory = own.status != TRGA_OK;
    TRY(team_sum_words(j->model->team, &short_of_memory, 1));
    TRY(error_restore(&own));
    if (short_of_memory > 0) {
        return FAIL(
            TRGA_ERROR_MEMORY,
            "it does not fit on %d of the other ranks; use a smaller batch, or divide the model",
            short_of_memory);
    }
    j->agreed = size;
    return TRGA_OK;
}

static trga_status allocate_state(job *j, int rank) {
    job_rank *own = &j->ranks[rank];
    stream *s = rank_stream(j, rank);
    uint64_t bytes = own->state_offsets[SLOT_FIRST_PORT];
    if (own->state == NULL) {
        TRY(stream_backend(s)->allocate(&own->state, s->device, bytes));
        TRY(stream_backend(s)->zero(s, own->state, bytes));
    }
    if (own->prepared == NULL && own->stages->setup != NULL) {
        TRY(stream_backend(s)->allocate(&own->prepared, s->device, own->stages->prepared_bytes));
    }
    return TRGA_OK;
}

void job_forget_prepared(job *j) {
    for (int rank = 0; rank < rank_count(j); rank++) {
        if (j->ranks[rank].prepared != NULL) {
            device_release(rank_stream(j, rank), &j->ranks[rank].prepared);
            j->ranks[rank].is_prepared = false;
            j->reserved = NOT_RESERVED;
        }
    }
}

trga_status job_reserve(job *j, batch_dims size) {
    for (job *any = j->model->jobs; any != NULL; any = any->next) {
        if (any != j || size.rows != j->pooled.rows || size.length != j->pooled.length) {
            any->pooled_arrangement = 0;
        }
    }
    if (size.rows == j->reserved.rows && size.length == j->reserved.length) {
        return TRGA_OK;
    }
    j->reserved = NOT_RESERVED;
    TRY(model_check_length(j->model, size.length));
    trga_status status = job_plan_to_fit(j, size);
    status = status == TRGA_OK ? model_reserve(j->model) : status;
    for (int rank = 0; status == TRGA_OK && rank < rank_count(j); rank++) {
        status = allocate_state(j, rank);
    }
    if (status != TRGA_OK) {
        for (int rank = 0; rank < rank_count(j); rank++) {
            j->ranks[rank].scratch_bytes = 0;
            j->ranks[rank].workspace_bytes = 0;
        }
        if (status == TRGA_ERROR_DEVICE || status == TRGA_ERROR_RANK) {
            return status; /* which no size is the cause of */
        }
        if (size.length > 0) {
            error_prefix("sequence length %" PRId64, size.length);
        }
        error_prefix("batch size %" PRId64, size.rows);
        return status;
    }
    j->reserved = size;
    return TRGA_OK;
}

trga_status job_reserve_rank(job *j, batch_dims size, int rank) {
    TRY(plan_scratch(j, size, rank));
    return j->ranks[rank].scratch_bytes > j->model->replicas[rank].scratch_bytes
               ? model_replace_scratch(j->model, rank, j->ranks[rank].scratch_bytes)
               : TRGA_OK;
}

void jobs_unreserve(trga_model *model) {
    for (job *j = model->jobs; j != NULL; j = j->next) {
        j->reserved = j->agreed = NOT_RESERVED;
        j->pooled_arrangement = 0;
    }
}

/* ---- State ---- */

device_memory *job_address(const job *j, int rank, home at) {
    const job_rank *own = &j->ranks[rank];
    if (at.slot == SLOT_PREPARED) {
        return own->prepared != NULL ? device_offset(own->prepared, at.offset) : NULL;
    }
    return at.slot == SLOT_PARAMETERS
               ? device_offset(j->model->replicas[rank].weights, at.offset)
               : device_offset(own->state, own->state_offsets[at.slot] + at.offset);
}

trga_status job_read(job *j, void *data, home at, size_t bytes) {
    stream *s = rank_stream(j, 0);
    TRY(team_drain(j->model->team));
    TRY(stream_backend(s)->download(s, data, job_address(j, 0, at), bytes));
    return stream_backend(s)->synchronize(s);
}

trga_status job_write(job *j, home at, const void *data, size_t bytes) {
    for (int rank = 0; rank < rank_count(j); rank++) {
        stream *s = rank_stream(j, rank);
        TRY(stream_backend(s)->upload(s, job_address(j, rank, at), data, bytes));
    }
    return TRGA_OK;
}

/* ---- Lifetime ---- */

static int first_alike(const job *j, int rank) {
    int first = 0;
    while (!roles_alike(rank_role(j, first), rank_role(j, rank))) {
        first++;
    }
    return first;
}

static void free_stages(const job *j, stages *all) {
    for (int rank = 0; all != NULL && rank < rank_count(j); rank++) {
        stages_release(&all[rank]);
    }
    memory_free(all);
}

static trga_status rebuild(job *j, const job_use *use) {
    stages *built = NULL;
    trga_status status = ALLOCATE(built, rank_count(j));
    for (int rank = 0; status == TRGA_OK && rank < rank_count(j); rank++) {
        if (first_alike(j, rank) == rank) {
            status = stages_build(&built[rank], j->model->definition, use, rank_role(j, rank));
        }
    }
    free_stages(j, status == TRGA_OK ? j->stages : built);
    TRY(status);
    job_forget_prepared(j);
    j->stages = built;
    for (int rank = 0; rank < rank_count(j); rank++) {
        j->ranks[rank].stages = &built[first_alike(j, rank)];
    }
    return TRGA_OK;
}

static trga_status arrange(job *j, int micro_batches, bool recompute, bool prepares) {
    job_use use = j->use;
    use.micro_batches = micro_batches;
    use.recompute = recompute;
    use.prepares = prepares;
    /* On a GPU each cast of a weight is a launch, and the copies are small beside the activations.
     */
    use.keep_casts = !recompute && j->model->partition->zero < 3 &&
                     !stream_backend(rank_stream(j, 0))->shares_host;
    bool is_new = j->stages == NULL || (micro_batches > 1) != (j->use.micro_batches > 1) ||
                  recompute != j->use.recompute || prepares != j->use.prepares;
    TRY(is_new ? rebuild(j, &use) : TRGA_OK);
    /* Programs for another count would only take up memory that the plan does not know of. */
    for (int rank = 0; (is_new || micro_batches != j->use.micro_batches) && rank < rank_count(j);
         rank++) {
        program_cache_clear(&j->ranks[rank].programs);
    }
    j->use = use;
    j->reserved = j->agreed = NOT_RESERVED;
    return TRGA_OK;
}

trga_status job_arrange(job *j, int micro_batches, bool recompute) {
    return arrange(j, micro_batches, recompute, j->use.prepares);
}

trga_status job_stop_preparing(job *j) {
    return arrange(j, j->use.micro_batches, j->use.recompute, false);
}

/* A pipeline gets micro-batches to keep its stages busy, unless they would change the result. */
static trga_status arrange_first(job *j) {
    if (j->use.micro_batches > 0) {
        return job_arrange(j, j->use.micro_batches, j->use.recompute);
    }
    const trga_device_options *asked = team_options(j->model->team);
    bool recompute = asked->recompute && j->use.purpose == PURPOSE_TRAIN;
    int stage_count = j->model->partition->size.pipeline;
    j->micro_batches_settled = asked->micro_batches > 0;
    if (j->micro_batches_settled || stage_count == 1) {
        return job_arrange(j, (int)max_i64(asked->micro_batches, 1), recompute);
    }
    trga_status status = job_arrange(j, MICRO_BATCHES_PER_STAGE * stage_count, recompute);
    if (status == TRGA_OK ? !j->stages->uses_batch_statistics : status != TRGA_ERROR_UNSUPPORTED) {
        return status;
    }
    if (j->use.purpose == PURPOSE_TRAIN) {
        log_line(TRGA_LOG_WARNING, "the stages will take turns, since %s",
                 status == TRGA_OK
                     ? "batch norm would see micro-batches; ask for some to have them overlap"
                     : "the model cannot be cut into micro-batches");
    }
    return job_arrange(j, 1, recompute);
}

static trga_status lay_out_state(const job *j, job_rank *own) {
    const stages *s = own->stages;
    const uint64_t bytes[SLOT_FIRST_PORT] = {[SLOT_GRADIENTS] = s->gradient_bytes,
                                             [SLOT_OPTIMIZER] = s->optimizer_bytes,
                                             [SLOT_CACHE] = s->cache_bytes,
                                             [SLOT_PIECE] =
                                                 (uint64_t)most_lanes(j) * PIECE_INFO_BYTES,
                                             [SLOT_TOTALS] = COUNT_HOME(s->count_count).offset};
    for (int which = 0; which < SLOT_FIRST_PORT; which++) {
        own->state_offsets[which + 1] =
            own->state_offsets[which] + (uint64_t)round_up((int64_t)bytes[which], MEMORY_ALIGNMENT);
    }
    size_t slot_count = (size_t)most_lanes(j) * (SLOT_FIRST_PORT + (size_t)port_count(j));
    own->slots = memory_allocate(slot_count, sizeof(device_memory *));
    return own->slots != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* The transports cut rows evenly. */
static trga_status check_shares(const job *j) {
    const graph *g = j->stages->pieces[true][true];
    for (const node *n = g->first; j->model->shares != NULL && job_places(j) > 1 && n != NULL;
         n = n->next) {
        if (n->op == &op_all_gather || n->op == &op_reduce_scatter) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "the model mixes its samples, so every device must have an even share of "
                        "them; do without balancing and dedicated servers");
        }
    }
    return TRGA_OK;
}

/* Under ZeRO-3 a rank has no whole weight to prepare, and integers are packed for each batch. */
static trga_status choose_preparation(job *j) {
    const stream *s = rank_stream(j, 0);
    if (definition_has_integers(j->model->definition) && j->use.purpose == PURPOSE_TRAIN) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "an INT8 model cannot be trained; train the model that "
                                            "it was made from, with quantization in the loop");
    }
    if (j->model->definition->quantization == QUANTIZATION_AWARE &&
        j->use.purpose == PURPOSE_TRAIN && partition_divides_layers(j->model->partition)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, NEEDS_WHOLE_ACTIVATIONS);
    }
    j->use.prepares = definition_has_integers(j->model->definition) ||
                      (j->use.prepares && j->model->partition->zero < 3);
    j->use.float_packing = stream_backend(s)->packing_for(s, TRGA_F32);
    j->use.integer_packing = stream_backend(s)->packing_for(s, TRGA_I8);
    return TRGA_OK;
}

static trga_status set_up(job *j) {
    TRY(choose_preparation(j));
    TRY(ALLOCATE(j->ranks, rank_count(j)));
    TRY(arrange_first(j));
    TRY(check_shares(j));
    for (int rank = 0; rank < rank_count(j); rank++) {
        TRY(lay_out_state(j, &j->ranks[rank]));
        const device *d = rank_stream(j, rank)->device;
        if (d->backend->event_synchronize != NULL) {
            TRY(d->backend->event_create(&j->ranks[rank].copied_in, d));
        }
    }
    return TRGA_OK;
}

trga_status job_create(job **created, trga_model *model, const job_use *use) {
    TRY(ALLOCATE(*created, 1));
    **created = (job){.model = model, .use = *use, .reserved = NOT_RESERVED, .next = model->jobs};
    model->jobs = *created;
    trga_status status = set_up(*created);
    if (status != TRGA_OK) {
        job_free(*created);
        *created = NULL;
    }
    return status;
}

void job_free(job *j) {
    if (j == NULL) {
        return;
    }
    job **link = &j->model->jobs;
    while (*link != j) {
        link = &(*link)->next;
    }
    *link = j->next;
    for (int rank = 0; j->ranks != NULL && rank < rank_count(j); rank++) {
        device_release(rank_stream(j, rank), &j->ranks[rank].state);
        device_release(rank_stream(j, rank), &j->ranks[rank].prepared);
        program_cache_clear(&j->ranks[rank].programs);
        memory_free(j->ranks[rank].slots);
        if (j->ranks[rank].copied_in != NULL) {
            stream_backend(rank_stream(j, rank))->event_destroy(j->ranks[rank].copied_in);
        }
    }
    memory_free(j->ranks);
    free_stages(j, j->stages);
    memory_free(j);
}
