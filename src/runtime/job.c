#include "runtime/job.h"

#include <inttypes.h>

#include "base/philox.h"
#include "runtime/tensor.h"

static int rank_count(const job *j) {
    return team_size(j->model->team);
}

static stream *rank_stream(const job *j, int rank) {
    return team_rank(j->model->team, rank)->stream;
}

static int input_count(const job *j) {
    return j->model->definition->input_count;
}

/* ---- How a batch is cut ---- */

static int64_t micro_batch_count(const job *j, batch_dims size) {
    return min_i64(j->use.micro_batches, max_i64(size.rows, 1));
}

typedef struct piece {
    const graph *graph;
    piece_shape shape;
    int64_t first_sample; /* in the global batch */
} piece;

static piece piece_of(const job *j, batch_dims size, int64_t micro_batch, int rank) {
    int64_t count = micro_batch_count(j, size);
    range whole = range_part(size.rows, count, micro_batch);
    range own = range_part(whole.count, rank_count(j), rank);
    return (piece){j->stages.pieces[micro_batch == 0][micro_batch == count - 1],
                   {whole.count, own, rank_count(j), size.length},
                   whole.first + own.first};
}

/* All of a rank's pieces together, as the count stage sees them. */
static piece share_of(const job *j, batch_dims size, int rank) {
    piece share = piece_of(j, size, 0, rank);
    for (int64_t m = 1; m < micro_batch_count(j, size); m++) {
        share.shape.rows.count += piece_of(j, size, m, rank).shape.rows.count;
    }
    share.graph = j->stages.count;
    share.shape.batch_rows = size.rows;
    return share;
}

static batch_dims own_size(const piece *p) {
    return (batch_dims){p->shape.rows.count, p->shape.length};
}

static trga_status program_for(program **found, job *j, const piece *p, int rank) {
    return program_cache_get(found, &j->ranks[rank].programs, p->graph, &p->shape,
                             rank_stream(j, rank));
}

/* ---- Memory ---- */

/* Ports are numbered as their slots are: inputs and targets, then outputs. */
static tensor_type port_type(const job *j, int index, batch_dims size) {
    const definition *d = j->model->definition;
    tensor_type type = index < d->input_count ? d->graph->values[d->inputs[index].value]->type
                                              : j->stages.outputs[index - d->input_count];
    type.shape = shape_resolve(&type.shape, size);
    type.dtype =
        j->use.bytes.scale.channels > 0 && index == j->use.bytes.index ? TRGA_U8 : type.dtype;
    return type;
}

static int port_count(const job *j) {
    return input_count(j) + j->stages.output_count;
}

static bool uses_port(const job *j, int index) {
    return index >= input_count(j) || j->stages.uses_input[index];
}

static uint64_t row_bytes(const job *j, int index, const piece *p) {
    tensor_type row = port_type(j, index, (batch_dims){1, p->shape.length});
    return type_bytes(&row);
}

tensor_type job_output_type(const job *j, int index, batch_dims size) {
    return port_type(j, input_count(j) + index, size);
}

/* A rank's scratch memory holds its rows of every port, and then the arena. */
static uint64_t port_bytes(const job *j, int index, batch_dims size) {
    tensor_type type = port_type(j, index, size);
    return uses_port(j, index) ? type_aligned_bytes(&type) : 0;
}

static trga_status plan_scratch(job *j, batch_dims size, int rank) {
    piece share = share_of(j, size, rank);
    uint64_t arena_bytes = 0;
    j->ranks[rank].workspace_bytes = 0;
    for (int64_t m = share.graph != NULL ? -1 : 0; m < micro_batch_count(j, size); m++) {
        piece p = m < 0 ? share : piece_of(j, size, m, rank);
        program *compiled = NULL;
        TRY(program_for(&compiled, j, &p, rank));
        if (compiled->memory.arena_bytes > arena_bytes) {
            arena_bytes = compiled->memory.arena_bytes;
            j->ranks[rank].workspace_bytes = compiled->workspace_bytes;
        }
    }
    uint64_t bytes = arena_bytes;
    for (int i = 0; i < port_count(j); i++) {
        bytes = add_saturating(bytes, port_bytes(j, i, own_size(&share)));
    }
    j->ranks[rank].scratch_bytes = bytes;
    return TRGA_OK;
}

static trga_status allocate_state(job *j, int rank) {
    job_rank *own = &j->ranks[rank];
    stream *s = rank_stream(j, rank);
    uint64_t bytes = j->state_offsets[SLOT_FIRST_PORT];
    if (own->state == NULL) {
        TRY(stream_backend(s)->allocate(&own->state, s->device, bytes));
        TRY(stream_backend(s)->zero(s, own->state, bytes));
    }
    return TRGA_OK;
}

trga_status job_plan(job *j, batch_dims size) {
    for (int i = 0; i < port_count(j); i++) {
        tensor_type type = port_type(j, i, size);
        TRY(shape_check(&type.shape, false));
    }
    for (int rank = 0; rank < rank_count(j); rank++) {
        TRY(plan_scratch(j, size, rank));
    }
    return model_make_room(j->model, j);
}

trga_status job_reserve(job *j, batch_dims size) {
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
        if (size.length > 0) {
            error_prefix("sequence length %" PRId64, size.length);
        }
        error_prefix("batch size %" PRId64, size.rows);
        return status;
    }
    j->reserved = size;
    return TRGA_OK;
}

/* ---- Running ---- */

typedef struct run {
    job *job;
    const feed *batch;
    uint64_t arrangement; /* a digest of every rank's slots */
} run;

static void bind_slots(job *j, int rank, batch_dims share) {
    const replica *shared = &j->model->replicas[rank];
    device_memory **slots = j->ranks[rank].slots;
    for (int which = SLOT_GRADIENTS; which < SLOT_FIRST_PORT; which++) {
        slots[which] = device_offset(j->ranks[rank].state, j->state_offsets[which]);
    }
    slots[SLOT_PARAMETERS] = shared->weights;
    device_memory *next = shared->scratch;
    for (int i = 0; i < port_count(j); i++) {
        slots[SLOT_FIRST_PORT + i] = next;
        next = device_offset(next, port_bytes(j, i, share));
    }
    slots[SLOT_ARENA] = next;
}

/* Copies a piece's rows of the batch to row `place` of the rank's share. */
static trga_status copy_in(const run *r, int rank, const piece *p, int64_t place) {
    stream *s = rank_stream(r->job, rank);
    for (int i = 0; i < input_count(r->job) && p->shape.rows.count > 0; i++) {
        if (!uses_port(r->job, i)) {
            continue;
        }
        uint64_t row = row_bytes(r->job, i, p);
        uint64_t from = (uint64_t)p->first_sample * row;
        uint64_t bytes = (uint64_t)p->shape.rows.count * row;
        device_memory *to =
            device_offset(r->job->ranks[rank].slots[SLOT_FIRST_PORT + i], (uint64_t)place * row);
        TRY(r->batch->host != NULL
                ? stream_backend(s)->upload(s, to, (const char *)r->batch->host[i] + from, bytes)
                : stream_backend(s)->copy(s, to, device_offset(r->batch->tensors[i]->memory, from),
                                          bytes));
    }
    return TRGA_OK;
}

/* Moves the piece at row `place` of the rank's share to its start, so that a program always finds
 * its inputs at the same, aligned, addresses. No piece is larger than those before it. */
static trga_status bring_forward(const run *r, int rank, const piece *p, int64_t place) {
    stream *s = rank_stream(r->job, rank);
    for (int i = 0; place > 0 && i < input_count(r->job); i++) {
        device_memory *start = r->job->ranks[rank].slots[SLOT_FIRST_PORT + i];
        uint64_t row = uses_port(r->job, i) ? row_bytes(r->job, i, p) : 0;
        TRY(stream_backend(s)->copy(s, start, device_offset(start, (uint64_t)place * row),
                                    (uint64_t)p->shape.rows.count * row));
    }
    return TRGA_OK;
}

static trga_status copy_out(const run *r, int rank, const piece *p) {
    stream *s = rank_stream(r->job, rank);
    for (int i = input_count(r->job); i < port_count(r->job); i++) {
        uint64_t row = row_bytes(r->job, i, p);
        device_memory *all = r->batch->outputs[i - input_count(r->job)]->memory;
        TRY(stream_backend(s)->copy(s, device_offset(all, (uint64_t)p->first_sample * row),
                                    r->job->ranks[rank].slots[SLOT_FIRST_PORT + i],
                                    (uint64_t)p->shape.rows.count * row));
    }
    return TRGA_OK;
}

static trga_status run_piece(const run *r, trga_comm *comm, const piece *p, bool leader) {
    int rank = comm->communicator->rank;
    device_memory **slots = r->job->ranks[rank].slots;
    uint64_t key = philox_key(r->job->model->seed, RANDOM_DROPOUT, (uint64_t)r->batch->number);
    piece_info info = {(int64_t)key, p->first_sample, r->batch->first_position, r->batch->lr,
                       leader};
    program *compiled = NULL;
    TRY(program_for(&compiled, r->job, p, rank));
    TRY(stream_backend(comm->stream)->upload(comm->stream, slots[SLOT_PIECE], &info, sizeof info));
    return program_run(compiled, comm, slots, r->arrangement,
                       r->batch->probes != NULL ? &r->batch->probes[rank] : NULL);
}

static trga_status run_rank(trga_comm *comm, void *user) {
    const run *r = user;
    int rank = comm->communicator->rank;
    batch_dims size = r->batch->size;
    piece share = share_of(r->job, size, rank);
    for (int64_t m = 0, place = 0; m < micro_batch_count(r->job, size); m++) {
        piece p = piece_of(r->job, size, m, rank);
        TRY(copy_in(r, rank, &p, place));
        place += p.shape.rows.count;
    }
    const backend *owner = stream_backend(comm->stream);
    event *copied_in = r->batch->tensors != NULL ? r->job->ranks[rank].copied_in : NULL;
    TRY(copied_in != NULL ? owner->event_record(comm->stream, copied_in) : TRGA_OK);
    if (share.graph != NULL) {
        TRY(run_piece(r, comm, &share, rank == 0));
    }
    for (int64_t m = 0, place = 0; m < micro_batch_count(r->job, size); m++) {
        piece p = piece_of(r->job, size, m, rank);
        TRY(bring_forward(r, rank, &p, place));
        TRY(run_piece(r, comm, &p, rank == 0 && m == 0));
        TRY(copy_out(r, rank, &p));
        place += p.shape.rows.count;
    }
    /* The caller may use its tensors as soon as this returns. */
    if (copied_in != NULL && r->job->stages.output_count == 0) {
        return owner->event_synchronize(comm->stream, copied_in);
    }
    bool lent = r->batch->tensors != NULL || r->job->stages.output_count > 0;
    return lent ? owner->synchronize(comm->stream) : TRGA_OK;
}

trga_status job_run(job *j, const feed *batch) {
    TRY(job_reserve(j, batch->size));
    run r = {j, batch, 0};
    for (int rank = 0; rank < rank_count(j); rank++) {
        piece share = share_of(j, batch->size, rank);
        bind_slots(j, rank, own_size(&share));
        for (int i = 0; i < SLOT_FIRST_PORT + port_count(j); i++) {
            r.arrangement = r.arrangement * 1000003 + (uintptr_t)j->ranks[rank].slots[i];
        }
    }
    return team_run(j->model->team, run_rank, &r);
}

static device_memory *address_of(const job *j, int rank, home at) {
    return at.slot == SLOT_PARAMETERS
               ? device_offset(j->model->replicas[rank].weights, at.offset)
               : device_offset(j->ranks[rank].state, j->state_offsets[at.slot] + at.offset);
}

trga_status job_read(job *j, void *data, home at, size_t bytes) {
    stream *s = rank_stream(j, 0);
    TRY(team_drain(j->model->team));
    TRY(stream_backend(s)->download(s, data, address_of(j, 0, at), bytes));
    return stream_backend(s)->synchronize(s);
}

trga_status job_write(job *j, home at, const void *data, size_t bytes) {
    for (int rank = 0; rank < rank_count(j); rank++) {
        stream *s = rank_stream(j, rank);
        TRY(stream_backend(s)->upload(s, address_of(j, rank, at), data, bytes));
    }
    return TRGA_OK;
}

/* ---- Lifetime ---- */

trga_status job_arrange(job *j, int micro_batches, bool recompute) {
    job_use use = j->use;
    use.micro_batches = micro_batches;
    use.recompute = recompute;
    /* On a GPU each cast of a weight is a launch, and the copies are small beside the activations.
     */
    use.keep_casts = !recompute && !stream_backend(rank_stream(j, 0))->shares_host;
    bool rebuild = j->stages.pieces[1][1] == NULL ||
                   (micro_batches > 1) != (j->use.micro_batches > 1) ||
                   recompute != j->use.recompute;
    if (rebuild) {
        stages built;
        trga_status status = stages_build(&built, j->model->definition, &use);
        stages_release(status == TRGA_OK ? &j->stages : &built);
        TRY(status);
        j->stages = built;
    }
    /* Programs for another count would only take up memory that the plan does not know of. */
    bool outdated = rebuild || micro_batches != j->use.micro_batches;
    for (int rank = 0; outdated && rank < rank_count(j); rank++) {
        program_cache_clear(&j->ranks[rank].programs);
    }
    j->use = use;
    j->reserved = NOT_RESERVED;
    return TRGA_OK;
}

static trga_status set_up(job *j) {
    TRY(ALLOCATE(j->ranks, rank_count(j)));
    const trga_device_options *asked = team_options(j->model->team);
    j->micro_batches_settled = asked->micro_batches > 0;
    TRY(job_arrange(j, (int)max_i64(asked->micro_batches, 1),
                    asked->recompute && j->use.purpose == PURPOSE_TRAIN));
    const uint64_t bytes[SLOT_FIRST_PORT] = {[SLOT_GRADIENTS] = j->stages.gradient_bytes,
                                             [SLOT_OPTIMIZER] = j->stages.optimizer_bytes,
                                             [SLOT_CACHE] = j->stages.cache_bytes,
                                             [SLOT_PIECE] = sizeof(piece_info),
                                             [SLOT_TOTALS] =
                                                 COUNT_HOME(j->stages.count_count).offset};
    for (int which = 0; which < SLOT_FIRST_PORT; which++) {
        j->state_offsets[which + 1] =
            j->state_offsets[which] + (uint64_t)round_up((int64_t)bytes[which], MEMORY_ALIGNMENT);
    }
    for (int rank = 0; rank < rank_count(j); rank++) {
        size_t slot_count = SLOT_FIRST_PORT + (size_t)port_count(j);
        j->ranks[rank].slots = memory_allocate(slot_count, sizeof(device_memory *));
        if (j->ranks[rank].slots == NULL) {
            return TRGA_ERROR_MEMORY;
        }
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
        program_cache_clear(&j->ranks[rank].programs);
        memory_free(j->ranks[rank].slots);
        if (j->ranks[rank].copied_in != NULL) {
            stream_backend(rank_stream(j, rank))->event_destroy(j->ranks[rank].copied_in);
        }
    }
    memory_free(j->ranks);
    stages_release(&j->stages);
    memory_free(j);
}
