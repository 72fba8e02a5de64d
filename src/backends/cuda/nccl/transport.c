#include "backends/cuda/nccl/transport.h"

#include <assert.h>
#include <string.h>

#include "backends/cuda/kernels/order_keys.h"
#include "backends/cuda/nccl/collectives.h"
#include "backends/cuda/recording.h"
#include "base/dtype.h"

/* A ticket whose event has been used again is finished with the later one. */
enum { EVENT_COUNT = 64, MOST_TOGETHER = 16 };

typedef struct nccl_end {
    nccl_rank rank;
    cuda_watch watch;
    cuda_stream *stream;
    struct nccl_end *older; /* of the same stream, whose watch is the newest's */
    lifeline line;
    saved_error failure;

    cudaEvent_t ready;
    cudaEvent_t done[EVENT_COUNT]; /* by ticket */
    ticket started, finished;
    collective held[MOST_TOGETHER]; /* the latest that were started, if they await the next */
    int held_count;
} nccl_end;

static nccl_end *end_of(cuda_watch *watch) {
    return watch != NULL ? (nccl_end *)(void *)((char *)watch - offsetof(nccl_end, watch)) : NULL;
}

/* ---- Failure ---- */

static trga_status check(const nccl_end *self, ncclResult_t result) {
    if (nccl_went_well(result)) {
        return TRGA_OK;
    }
    return FAIL(result == ncclRemoteError ? TRGA_ERROR_RANK : TRGA_ERROR_DEVICE,
                "NCCL failed on rank %d (%s): %s: %.300s; NCCL_DEBUG=INFO tells more",
                self->rank.base.rank, self->stream->base.device->name, ncclGetErrorString(result),
                ncclGetLastError(NULL));
}

/* Keeps the first failure, this rank's or another's, and returns it. */
static trga_status note(nccl_end *self, trga_status status) {
    if (self->failure.status == TRGA_OK) {
        error_save(&self->failure, self->line.confer(self->line.user, status));
    }
    return error_restore(&self->failure);
}

static trga_status inspect(ncclResult_t *state, nccl_end *self, double waited, const char *doing) {
    *state = ncclSuccess;
    TRY(note(self, TRGA_OK));
    TRY(note(self, check(self, ncclCommGetAsyncError(self->rank.comm, state))));
    TRY(note(self, check(self, *state)));
    if (waited <= self->line.timeout) {
        return TRGA_OK;
    }
    return note(self, FAIL(TRGA_ERROR_RANK,
                           "a rank did not arrive within %g s, while rank %d (%s) %s; raise the "
                           "timeout if it is only slow",
                           self->line.timeout, self->rank.base.rank,
                           self->stream->base.device->name, doing));
}

/* Ends the kernels of all the stream's communicators. NCCL's abort waits for every graph that has
 * one of them to be destroyed, and may wait for the whole device, so they go as one group. */
static void abort_all(cuda_stream *s, trga_status cause) {
    nccl_end *newest = end_of(s->watch);
    s->watch = NULL;
    cuda_drop_exchanges(s);
    (void)ncclGroupStart();
    for (nccl_end *e = newest; e != NULL; e = e->older) {
        (void)note(e, cause);
        (void)ncclCommAbort(e->rank.comm);
        e->rank.comm = NULL;
    }
    (void)ncclGroupEnd();
    for (const nccl_end *e = newest; e != NULL; e = e->older) {
        (void)cudaStreamSynchronize(e->rank.queue);
    }
    (void)cudaStreamSynchronize(s->queue);
}

static trga_status watch_all(cuda_watch *watch, double waited) {
    for (nccl_end *e = end_of(watch); e != NULL; e = e->older) {
        ncclResult_t state = ncclSuccess;
        trga_status status = inspect(&state, e, waited, "waited in NCCL's collectives");
        if (status != TRGA_OK) {
            abort_all(e->stream, status);
            return error_restore(&e->failure);
        }
    }
    return TRGA_OK;
}

/* A graph that is being captured cannot be destroyed yet, so then the next wait aborts. */
static trga_status conclude(nccl_end *self, trga_status status) {
    if (status != TRGA_OK && note(self, status) != TRGA_OK && self->rank.comm != NULL &&
        !self->stream->capturing) {
        abort_all(self->stream, self->failure.status);
    }
    return status != TRGA_OK ? error_restore(&self->failure) : TRGA_OK;
}

/* NCCL goes on with a call in the background, and has queued its work only once that is over. */
static trga_status settle(nccl_end *self, ncclResult_t result, const char *doing) {
    TRY(check(self, result));
    cuda_patience patience = {0};
    TRY(inspect(&result, self, 0, doing));
    while (result == ncclInProgress) {
        TRY(inspect(&result, self, cuda_pause(&patience), doing));
    }
    return TRGA_OK;
}

/* ---- Collectives ---- */

static trga_status issue(nccl_end *self, const collective *all, int count) {
    TRY(check(self, ncclGroupStart()));
    trga_status status = TRGA_OK;
    for (int i = 0; i < count && status == TRGA_OK; i++) {
        status = check(self, nccl_issue(&self->rank, &all[i]));
    }
    ncclResult_t ended = ncclGroupEnd();
    TRY(status);
    return settle(self, ended, "started a collective in NCCL");
}

static bool compares_floats(const collective *what) {
    return (what->kind == COLLECTIVE_ALL_REDUCE || what->kind == COLLECTIVE_REDUCE_SCATTER) &&
           what->reduction != TRGA_SUM && (what->dtype == TRGA_F32 || what->dtype == TRGA_F64);
}

static trga_status convert(const nccl_end *self, order_keys_job job) {
    return cuda_check(job.count > 0 ? launch_order_keys(&job, self->rank.queue) : cudaSuccess,
                      self->stream->base.device, "comparing floats");
}

/* NCCL's minimum and maximum pass over a NaN, so they are taken of integers in the same order. */
static trga_status issue_as_keys(nccl_end *self, const collective *what) {
    uint64_t size = dtype_size(what->dtype);
    range rows = what->kind == COLLECTIVE_ALL_REDUCE
                     ? (range){0, what->rows}
                     : range_part(what->rows, self->rank.base.size, self->rank.base.rank);
    range kept = {rows.first * what->row_elements, rows.count * what->row_elements};
    int64_t total = what->rows * what->row_elements;
    collective keys = {.kind = COLLECTIVE_ALL_REDUCE,
                       .from = self->rank.scratch,
                       .to = self->rank.scratch,
                       .dtype = what->dtype == TRGA_F32 ? TRGA_I32 : TRGA_I64,
                       .row_elements = 1,
                       .reduction = what->reduction};
    key_direction direction = what->reduction == TRGA_MAX ? TO_KEYS_NAN_LAST : TO_KEYS_NAN_FIRST;
    for (int64_t at = 0; at < total; at += keys.rows) {
        keys.rows = min_i64(total - at, (int64_t)(NCCL_SCRATCH_BYTES / size));
        TRY(convert(self, (order_keys_job){keys.to, device_offset(what->from, (uint64_t)at * size),
                                           keys.rows, what->dtype, direction}));
        TRY(issue(self, &keys, 1));
        int64_t first = max_i64(at, kept.first);
        int64_t count = min_i64(at + keys.rows, kept.first + kept.count) - first;
        if (count > 0) {
            TRY(convert(self, (order_keys_job){
                                  device_offset(what->to, (uint64_t)(first - kept.first) * size),
                                  device_offset(keys.to, (uint64_t)(first - at) * size), count,
                                  what->dtype, FROM_KEYS}));
        }
    }
    return TRGA_OK;
}

static trga_status queue_collective(nccl_end *self, const collective *what) {
    cuda_stream *s = self->stream;
    TRY(note(self, TRGA_OK));
    bool pairwise = what->kind == COLLECTIVE_SEND || what->kind == COLLECTIVE_RECEIVE;
    if (self->held_count == MOST_TOGETHER ||
        (!pairwise && (what->with_next || self->held_count > 0))) {
        return FAIL(TRGA_ERROR_INTERNAL, "only up to %d sends and receives can start together",
                    MOST_TOGETHER);
    }
    self->held[self->held_count++] = *what;
    self->started++;
    if (what->with_next) {
        return TRGA_OK;
    }
    TRY(cuda_enter(s->base.device));
    CUDA_TRY(s, cudaEventRecord(self->ready, s->queue));
    CUDA_TRY(s, cudaStreamWaitEvent(self->rank.queue, self->ready, 0));
    s->captured_exchange = s->capturing;
    TRY(compares_floats(what) ? issue_as_keys(self, what)
                              : issue(self, self->held, self->held_count));
    while (self->held_count > 0) {
        ticket issued = self->started - (ticket)--self->held_count;
        CUDA_TRY(s, cudaEventRecord(self->done[issued % EVENT_COUNT], self->rank.queue));
    }
    return TRGA_OK;
}

static trga_status start(ticket *started, communicator *c, stream *s, const collective *what) {
    (void)s;
    nccl_end *self = (nccl_end *)c;
    TRY(conclude(self, queue_collective(self, what)));
    *started = self->started;
    return TRGA_OK;
}

/* Outside a capture the host waits too. If it went on to fill the queue behind a collective that
 * never ends, it would block in a launch, where nothing watches. */
static trga_status await(nccl_end *self, ticket last) {
    cuda_stream *s = self->stream;
    TRY(error_restore(&self->failure));
    if (last <= self->finished) {
        return TRGA_OK;
    }
    if (last > self->started - (ticket)self->held_count) {
        return FAIL(TRGA_ERROR_INTERNAL, "a send or receive is finished before its partner starts");
    }
    self->finished = last;
    TRY(cuda_enter(s->base.device));
    CUDA_TRY(s, cudaStreamWaitEvent(s->queue, self->done[last % EVENT_COUNT], 0));
    return s->capturing ? TRGA_OK : cuda_wait(s, self->done[last % EVENT_COUNT]);
}

static trga_status finish(communicator *c, stream *s, ticket last) {
    (void)s;
    return conclude((nccl_end *)c, await((nccl_end *)c, last));
}

/* ---- Lifetime ---- */

static_assert(sizeof(ncclUniqueId) <= sizeof(communicator_id), "an id holds NCCL's");

static trga_status make_id(communicator_id *id) {
    ncclUniqueId own;
    ncclResult_t result = ncclGetUniqueId(&own);
    if (result != ncclSuccess) {
        return FAIL(TRGA_ERROR_DEVICE, "NCCL cannot start: %s: %.300s; NCCL_DEBUG=INFO tells more",
                    ncclGetErrorString(result), ncclGetLastError(NULL));
    }
    *id = (communicator_id){0};
    memcpy(id->bytes, &own, sizeof own);
    return TRGA_OK;
}

/* With the highest priority, its few blocks start as soon as any of the backward pass's end. */
static trga_status set_up(nccl_end *self, const communicator_id *id) {
    cuda_stream *s = self->stream;
    int lowest = 0;
    int highest = 0;
    TRY(cuda_enter(s->base.device));
    CUDA_TRY(s, cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CUDA_TRY(s, cudaStreamCreateWithPriority(&self->rank.queue, cudaStreamNonBlocking, highest));
    for (int i = -1; i < EVENT_COUNT; i++) {
        CUDA_TRY(s, cudaEventCreateWithFlags(i < 0 ? &self->ready : &self->done[i],
                                             cudaEventDisableTiming));
    }
    TRY(cuda_allocate(&self->rank.scratch, s->base.device, NCCL_SCRATCH_BYTES));
    CUDA_TRY(s, cudaMemsetAsync(self->rank.scratch, 0, NCCL_SCRATCH_BYTES, self->rank.queue));

    ncclUniqueId own;
    memcpy(&own, id->bytes, sizeof own);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result = ncclCommInitRankConfig(&self->rank.comm, self->rank.base.size, own,
                                                 self->rank.base.rank, &config);
    if (self->rank.comm != NULL) {
        self->older = end_of(s->watch);
        s->watch = &self->watch;
    }
    return settle(self, result, "connected NCCL");
}

static void leave_stream(const nccl_end *self) {
    nccl_end *e = end_of(self->stream->watch);
    if (e == self) {
        self->stream->watch = self->older != NULL ? &self->older->watch : NULL;
    }
    for (; e != NULL; e = e->older) {
        e->older = e->older == self ? self->older : e->older;
    }
}

static void disconnect(communicator *c) {
    nccl_end *self = (nccl_end *)c;
    cuda_stream *s = self->stream;
    saved_error pending = {0};
    error_save(&pending, TRGA_ERROR_INTERNAL);
    (void)cudaSetDevice(s->base.device->index);
    trga_status status = note(self, TRGA_OK);
    status = status == TRGA_OK ? await(self, self->started) : status;
    (void)conclude(self, status == TRGA_OK ? cuda_synchronize(&s->base) : status);
    if (self->rank.comm != NULL) {
        leave_stream(self);
        cuda_drop_exchanges(s);
        (void)ncclCommDestroy(self->rank.comm);
    }
    cuda_release(s->base.device, self->rank.scratch);
    for (int i = -1; i < EVENT_COUNT; i++) {
        cudaEvent_t e = i < 0 ? self->ready : self->done[i];
        (void)(e != NULL ? cudaEventDestroy(e) : cudaSuccess);
    }
    if (self->rank.queue != NULL) {
        (void)cudaStreamDestroy(self->rank.queue);
    }
    memory_free(self);
    (void)error_restore(&pending);
}

static trga_status connect_rank(communicator **made, stream *s, const communicator_id *id, int rank,
                                int size, const lifeline *line) {
    *made = NULL;
    nccl_end *self = NULL;
    TRY(ALLOCATE(self, 1));
    self->rank.base = (communicator){&transport_nccl, rank, size};
    self->watch.check = watch_all;
    self->stream = as_cuda(s);
    self->line = *line;
    trga_status status = conclude(self, set_up(self, id));
    if (status != TRGA_OK) {
        disconnect(&self->rank.base);
        return status;
    }
    *made = &self->rank.base;
    return TRGA_OK;
}

const transport transport_nccl = {.name = "nccl",
                                  .recordable = true,
                                  .start = start,
                                  .finish = finish,
                                  .make_id = make_id,
                                  .connect = connect_rank,
                                  .disconnect = disconnect};
