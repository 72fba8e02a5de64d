/* Running a batch through a job. */
#include <inttypes.h>

#include "base/dtype.h"
#include "base/philox.h"
#include "base/system.h"
#include "comm/world/world.h"
#include "runtime/pieces.h"
#include "runtime/pooling.h"
#include "runtime/tensor.h"

typedef struct run {
    job *job;
    const feed *batch;
    uint64_t arrangement; /* a digest of every rank's slots */
} run;

static int input_count(const run *r) {
    return r->job->model->definition->input_count;
}

static uint64_t row_bytes(const run *r, int index) {
    return port_row_bytes(r->job, index, r->batch->size.length);
}

/* ---- In and out ---- */

/* Copies a piece's rows of the batch to row `place` of the rank's share. */
static trga_status copy_in(const run *r, int rank, const piece *p, int64_t place) {
    stream *s = rank_stream(r->job, rank);
    for (int i = 0; i < input_count(r); i++) {
        uint64_t row = row_bytes(r, i);
        uint64_t from = (uint64_t)(r->batch->cut_for > 0 ? place : p->first_sample) * row;
        uint64_t bytes = (uint64_t)p->shape.rows.count * row;
        if (bytes == 0) {
            continue;
        }
        device_memory *to =
            device_offset(lane_slots(r->job, rank, 0)[SLOT_FIRST_PORT + i], (uint64_t)place * row);
        TRY(r->batch->host != NULL
                ? stream_backend(s)->upload(s, to, (const char *)r->batch->host[i] + from, bytes)
                : stream_backend(s)->copy(s, to, device_offset(r->batch->tensors[i]->memory, from),
                                          bytes));
    }
    return TRGA_OK;
}

/* Moves the piece at row `place` of the rank's share to the start of a lane's ports, so that a
 * program always finds its inputs at the same, aligned, addresses. No piece is larger than those
 * before it. */
static trga_status bring_forward(const run *r, int rank, const piece *p, int64_t place, int lane) {
    stream *s = rank_stream(r->job, rank);
    for (int i = 0; place > 0 && i < input_count(r); i++) {
        const device_memory *share = lane_slots(r->job, rank, 0)[SLOT_FIRST_PORT + i];
        TRY(stream_backend(s)->copy(s, lane_slots(r->job, rank, lane)[SLOT_FIRST_PORT + i],
                                    device_offset(share, (uint64_t)place * row_bytes(r, i)),
                                    (uint64_t)p->shape.rows.count * row_bytes(r, i)));
    }
    return TRGA_OK;
}

static trga_status copy_out(const run *r, int rank, const piece *p) {
    stream *s = rank_stream(r->job, rank);
    grid at = rank_role(r->job, rank)->at;
    bool has_outputs = at.tensor == 0 && at.pipeline == r->job->model->partition->size.pipeline - 1;
    for (int i = input_count(r); has_outputs && i < port_count(r->job); i++) {
        device_memory *all = r->batch->outputs[i - input_count(r)]->memory;
        TRY(stream_backend(s)->copy(s,
                                    device_offset(all, (uint64_t)p->first_sample * row_bytes(r, i)),
                                    lane_slots(r->job, rank, 0)[SLOT_FIRST_PORT + i],
                                    (uint64_t)p->shape.rows.count * row_bytes(r, i)));
    }
    return TRGA_OK;
}

/* Each process writes its own rows among zeros, and the sum of their bits has all the rows. */
static trga_status pool_outputs(const run *r, trga_comm *comm, bool begin) {
    for (int i = input_count(r);
         team_spans_processes(r->job->model->team) && i < port_count(r->job); i++) {
        device_memory *all = r->batch->outputs[i - input_count(r)]->memory;
        uint64_t bytes = (uint64_t)r->batch->size.rows * row_bytes(r, i);
        trga_dtype dtype = port_type(r->job, i, r->batch->size).dtype;
        if (dtype_size(dtype) < sizeof(int32_t)) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "an output of %s cannot be gathered from several processes; make it F32",
                        trga_dtype_name(dtype));
        }
        collective sum = {.kind = COLLECTIVE_ALL_REDUCE,
                          .from = all,
                          .to = all,
                          .dtype = TRGA_I32,
                          .rows = (int64_t)(bytes / sizeof(int32_t)),
                          .row_elements = 1,
                          .reduction = TRGA_SUM};
        TRY(begin ? stream_backend(comm->stream)->zero(comm->stream, all, bytes)
                  : communicator_run(comm->communicator, comm->stream, &sum));
    }
    return TRGA_OK;
}

/* ---- Pieces ---- */

static probe *probe_of(const run *r, const trga_comm *comm) {
    return r->batch->probes != NULL ? &r->batch->probes[comm->index] : NULL;
}

static trga_status describe_piece(const run *r, trga_comm *comm, const piece *p, int lane,
                                  bool first) {
    uint64_t key = philox_key(r->job->model->seed, RANDOM_DROPOUT, (uint64_t)r->batch->number);
    bool leads = job_places(r->job) == 1 || rank_role(r->job, comm->index)->at.data ==
                                                first_worker(team_options(r->job->model->team));
    piece_info info = {(int64_t)key, p->first_sample, r->batch->first_position, r->batch->lr,
                       (float)(first && leads)};
    return stream_backend(comm->stream)
        ->upload(comm->stream, lane_slots(r->job, comm->index, lane)[SLOT_PIECE], &info,
                 sizeof info);
}

static trga_status turn_to(program **compiled, const run *r, trga_comm *comm, const piece *p) {
    if (comm->recorder != NULL) {
        comm->recorder->micro_batch = p->micro_batch;
    }
    return program_for(compiled, r->job, p, comm->index);
}

static trga_status run_whole(const run *r, trga_comm *comm, const piece *p) {
    program *compiled = NULL;
    TRY(turn_to(&compiled, r, comm, p));
    return program_run(compiled, comm, lane_slots(r->job, comm->index, 0), r->arrangement,
                       probe_of(r, comm));
}

static trga_status run_half(const run *r, trga_comm *comm, const piece *p, int lane, ticket *sent,
                            bool forward) {
    device_memory **slots = lane_slots(r->job, comm->index, lane);
    program *compiled = NULL;
    TRY(turn_to(&compiled, r, comm, p));
    return forward ? program_run_forward(sent, compiled, comm, slots, probe_of(r, comm))
                   : program_run_rest(*sent, compiled, comm, slots, probe_of(r, comm));
}

/* One forward, one backward: once its lanes are full, a rank finishes its oldest micro-batch after
 * starting each new one. With one lane that is each micro-batch in turn. */
static trga_status run_pieces(const run *r, trga_comm *comm) {
    int rank = comm->index;
    batch_dims size = r->batch->size;
    int64_t count = micro_batch_count(r->job, size);
    int lanes = lane_count(r->job, size, rank);
    ticket sent[MAX_STAGES] = {0};
    for (int64_t m = 0, place = 0; m < count + lanes - 1; m++) {
        if (m < count) {
            piece p = piece_of(r->job, size, m, rank);
            int lane = (int)(m % lanes);
            TRY(bring_forward(r, rank, &p, place, lane));
            TRY(describe_piece(r, comm, &p, lane, m == 0));
            TRY(lanes > 1 ? run_half(r, comm, &p, lane, &sent[lane], true)
                          : run_whole(r, comm, &p));
            TRY(copy_out(r, rank, &p));
            place += p.shape.rows.count;
        }
        int64_t oldest = m - (lanes - 1);
        if (lanes > 1 && oldest >= 0) {
            piece p = piece_of(r->job, size, oldest, rank);
            int lane = (int)(oldest % lanes);
            TRY(run_half(r, comm, &p, lane, &sent[lane], false));
        }
    }
    return TRGA_OK;
}

static trga_status prepare_weights(const run *r, trga_comm *comm) {
    job_rank *own = &r->job->ranks[comm->index];
    weights_stamp now = {r->job->model->revision, r->job->model->batches_consumed};
    if (own->stages->setup == NULL ||
        (own->is_prepared && own->prepared_for.revision == now.revision &&
         own->prepared_for.batches_consumed == now.batches_consumed)) {
        return TRGA_OK;
    }
    piece setup = piece_without_rows(own->stages->setup);
    own->is_prepared = false;
    TRY(run_whole(r, comm, &setup));
    own->is_prepared = true;
    own->prepared_for = now;
    return TRGA_OK;
}

static trga_status run_share(trga_comm *comm, void *user) {
    const run *r = user;
    batch_dims size = r->batch->size;
    recorder *all = r->job->model->recorders;
    comm->recorder = recorder_admit(all != NULL ? &all[comm->index] : NULL,
                                    (int)r->job->use.purpose, r->batch->number + 1);
    TRY(prepare_weights(r, comm));
    TRY(pool_outputs(r, comm, true));
    for (int64_t m = 0, place = 0; m < micro_batch_count(r->job, size); m++) {
        piece p = piece_of(r->job, size, m, comm->index);
        TRY(copy_in(r, comm->index, &p, place));
        place += p.shape.rows.count;
    }
    const backend *owner = stream_backend(comm->stream);
    event *copied_in = r->batch->tensors != NULL ? r->job->ranks[comm->index].copied_in : NULL;
    TRY(copied_in != NULL ? owner->event_record(comm->stream, copied_in) : TRGA_OK);
    piece share = share_of(r->job, size, comm->index);
    if (share.graph != NULL) {
        TRY(describe_piece(r, comm, &share, 0, true));
        TRY(run_whole(r, comm, &share));
    }
    TRY(run_pieces(r, comm));
    TRY(pool_outputs(r, comm, false));
    /* The caller may use its tensors as soon as this returns. */
    if (copied_in != NULL && r->job->stages->output_count == 0) {
        return owner->event_synchronize(comm->stream, copied_in);
    }
    bool lent = r->batch->tensors != NULL || r->job->stages->output_count > 0;
    return lent ? owner->synchronize(comm->stream) : TRGA_OK;
}

static trga_status run_around(trga_comm *comm, run *r) {
    return r->batch->around != NULL ? r->batch->around(comm, r->batch, run_share, r)
                                    : run_share(comm, r);
}

static trga_status run_rank(trga_comm *comm, void *user) {
    run *r = user;
    if (!r->batch->timed) {
        return run_around(comm, r);
    }
    const backend *owner = stream_backend(comm->stream);
    TRY(owner->synchronize(comm->stream));
    double start = system_seconds() - comm->waited;
    comm->timing = true;
    trga_status status = run_around(comm, r);
    comm->timing = false;
    TRY(status);
    TRY(owner->synchronize(comm->stream));
    comm->busy += system_seconds() - comm->waited - start;
    comm->rows += share_of(r->job, r->batch->size, comm->index).shape.rows.count;
    return TRGA_OK;
}

trga_status job_run_alone(job *j, trga_comm *comm, const feed *batch) {
    TRY(job_reserve_rank(j, batch->size, comm->index));
    (void)lay_out_scratch(j, batch->size, comm->index, true);
    return run_rank(comm, &(run){j, batch, 0});
}

trga_status job_track_statistics(job *j, trga_comm *comm) {
    piece whole = piece_without_rows(j->ranks[comm->index].stages->tracking);
    return whole.graph != NULL ? run_whole(&(run){j, &(feed){.number = 0}, 0}, comm, &whole)
                               : TRGA_OK;
}

/* NCCL needs its ranks to record and replay alike, so slots that move in one process count in all.
 * On the way, the processes compare what they are about to run. */
static trga_status pool_arrangement(run *r) {
    job *j = r->job;
    if (!team_spans_processes(j->model->team)) {
        return TRGA_OK;
    }
    if (j->pooled_arrangement == 0) {
        short_text about = {""};
        text_append(about.chars, sizeof about.chars,
                    "a batch of %" PRId64 " (length %" PRId64 ") for a model with seed %" PRIu64,
                    r->batch->size.rows, r->batch->size.length, j->model->seed);
        TRY(world_mix(&r->arrangement, about.chars));
        j->pooled = r->batch->size;
        j->pooled_arrangement = r->arrangement | 1;
    }
    r->arrangement = j->pooled_arrangement;
    return TRGA_OK;
}

trga_status job_run(job *j, const feed *batch) {
    TRY(job_reserve(j, batch->size));
    if (batch->cut_for > 0 && batch->cut_for != j->use.micro_batches) {
        return FAIL(TRGA_ERROR_INTERNAL, "a batch was read for %d micro-batches, and is run in %d",
                    batch->cut_for, j->use.micro_batches);
    }
    run r = {j, batch, 0};
    for (int rank = 0; rank < team_size(j->model->team); rank++) {
        (void)lay_out_scratch(j, batch->size, rank, true);
        for (int i = 0; i < SLOT_FIRST_PORT + port_count(j); i++) {
            r.arrangement = r.arrangement * 1000003 + (uintptr_t)j->ranks[rank].slots[i];
        }
    }
    TRY(pool_arrangement(&r));
    return team_run(j->model->team, run_rank, &r);
}
