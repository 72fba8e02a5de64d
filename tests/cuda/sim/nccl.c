/* A strict double of NCCL, between the threads of one process: its communicators and its groups.
 *
 * A non-blocking communicator queues a group's work only when it is next polled. One that has ended
 * is never freed, so that a later use of it is caught. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/nccl_control.h"
#include "cuda/sim/nccl_exchange.h"

static clique *cliques;
static uint64_t ids_made;
static int live;
static sim_link links[MOST_RANKS];

static _Thread_local int group_depth;
static _Thread_local nccl_kernel group;
static _Thread_local cudaStream_t group_queue;

void sim_nccl_set_link(int device, sim_link state) {
    sim_lock();
    links[device] = state;
    sim_unlock();
}

bool nccl_link_works(int device) {
    return links[device] == LINK_WORKS;
}

int sim_nccl_live(void) {
    sim_lock();
    int count = live;
    sim_unlock();
    return count;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclSystemError ? "unhandled system error" : "simulated failure";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return "the simulated link is down";
}

/* ---- Communicators ---- */

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    sim_lock();
    uint64_t id = ++ids_made;
    sim_unlock();
    for (size_t at = 0; at < sizeof uniqueId->internal; at += sizeof id) {
        memcpy(uniqueId->internal + at, &id, sizeof id);
    }
    return ncclSuccess;
}

static clique *clique_of(const ncclUniqueId *given, int size) {
    uint64_t id = 0;
    memcpy(&id, given->internal, sizeof id);
    if (id < 1 || id > ids_made ||
        memcmp(given->internal, given->internal + sizeof id, sizeof *given - sizeof id) != 0) {
        sim_violation("NCCL is given an id that it did not make");
    }
    clique *c = cliques;
    while (c != NULL && c->id != id) {
        c = c->next;
    }
    if (c == NULL && (c = malloc(sizeof *c)) != NULL) {
        *c = (clique){.next = cliques, .id = id, .size = size};
        cliques = c;
    }
    return c;
}

static void join(struct ncclComm *comm, int size) {
    clique *c = comm->clique;
    if (size != c->size || size > MOST_RANKS || comm->rank < 0 || comm->rank >= size ||
        c->ranks[comm->rank] != NULL) {
        sim_violation("NCCL's ranks disagree on their number, or on who is rank %d", comm->rank);
    }
    for (int rank = 0; rank < size; rank++) {
        if (c->ranks[rank] != NULL && c->ranks[rank]->device == comm->device) {
            sim_violation("two of NCCL's ranks are on device %d", comm->device);
        }
    }
    c->ranks[comm->rank] = comm;
    c->joined += nccl_link_works(comm->device);
    live++;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    sim_forbid_in_capture(__func__);
    if (config->size != initial.size || config->magic != initial.magic) {
        sim_violation("%s with a configuration that was not initialized", __func__);
    }
    sim_lock();
    struct ncclComm *made = *comm = calloc(1, sizeof *made);
    if (made == NULL || (made->clique = clique_of(&commId, nranks)) == NULL) {
        abort();
    }
    made->rank = rank;
    made->device = sim_device();
    made->blocking = config->blocking != 0;
    join(made, nranks);
    sim_unlock();
    ncclResult_t state = ncclInProgress;
    while (made->blocking && state == ncclInProgress) {
        (void)ncclCommGetAsyncError(made, &state);
        (void)sched_yield();
    }
    return state;
}

static void check_alive(const struct ncclComm *comm, const char *call) {
    if (comm == NULL || comm->ended) {
        sim_violation("%s with a communicator that has ended", call);
    }
}

static void launch(const nccl_kernel *k, cudaStream_t queue) {
    sim_enqueue_blocking(queue, "NCCL's kernel", nccl_attempt, k, sizeof *k);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    sim_lock();
    check_alive(comm, __func__);
    if (comm->pending.count > 0) {
        launch(&comm->pending, comm->queue);
        comm->pending.count = 0;
    }
    *asyncError = links[comm->device] == LINK_BROKEN          ? ncclSystemError
                  : comm->clique->joined < comm->clique->size ? ncclInProgress
                                                              : ncclSuccess;
    sim_unlock();
    return ncclSuccess;
}

static ncclResult_t end(ncclComm_t comm, bool aborts, const char *call) {
    sim_forbid_in_capture(call);
    sim_lock();
    check_alive(comm, call);
    if (sim_graphs_hold(comm)) {
        sim_violation("%s would wait for ever for a graph with its kernels to be destroyed", call);
    }
    sim_advance();
    if (!aborts && (comm->running || comm->clique->joined < comm->clique->size)) {
        sim_violation("%s would wait, with no deadline, for the other ranks", call);
    }
    comm->ended = true;
    live--;
    sim_advance();
    if (++comm->clique->left == comm->clique->size) {
        nccl_drop_meetings(comm->clique);
    }
    sim_unlock();
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return end(comm, true, __func__);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    return end(comm, false, __func__);
}

/* ---- Groups ---- */

/* The header declares these two without prototypes. */
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration) */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (--group_depth < 0) {
        sim_violation("%s without a start", __func__);
    }
    if (group_depth > 0 || group.count == 0) {
        return ncclSuccess;
    }
    struct ncclComm *comm = group.comm;
    if (comm->blocking) {
        launch(&group, group_queue);
    } else {
        comm->pending = group;
        comm->queue = group_queue;
    }
    group.count = 0;
    return comm->blocking ? ncclSuccess : ncclInProgress;
}

/* In place is one exact arrangement; any other overlap is undefined. */
static void check_buffers(const nccl_call *call, const struct ncclComm *comm, const char *name) {
    size_t part = call->count * nccl_element_bytes(call->type);
    size_t whole = part * (size_t)comm->clique->size;
    uintptr_t from = (uintptr_t)call->from;
    uintptr_t to = (uintptr_t)call->to;
    bool gathers = call->kind == CALL_ALL_GATHER;
    bool scatters = call->kind == CALL_REDUCE_SCATTER;
    size_t own = part * (size_t)comm->rank;
    if (from + (scatters ? own : 0) != to + (gathers ? own : 0) && from != 0 && to != 0 &&
        from < to + (gathers ? whole : part) && to < from + (scatters ? whole : part)) {
        sim_violation("%s with buffers that overlap", name);
    }
}

static ncclResult_t add(nccl_call call, ncclComm_t comm, cudaStream_t queue, const char *name) {
    sim_lock();
    check_alive(comm, name);
    if (comm->pending.count > 0 || comm->clique->joined < comm->clique->size) {
        sim_violation("%s while the communicator's last call is in progress", name);
    }
    if (comm->device != sim_device() || call.peer < 0 || call.peer >= comm->clique->size ||
        (call.reduction != ncclSum && call.reduction != ncclMax && call.reduction != ncclMin)) {
        sim_violation("%s on another device, or with a bad rank or reduction", name);
    }
    sim_unlock();
    if (group.count == MOST_CALLS ||
        (group.count > 0 && (group.comm != comm || group_queue != queue))) {
        sim_violation("%s in a group that the double cannot run", name);
    }
    check_buffers(&call, comm, name);
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    (void)cudaStreamIsCapturing(queue, &status);
    call.captured = status != cudaStreamCaptureStatusNone;
    (void)ncclGroupStart();
    group.comm = comm;
    group_queue = queue;
    group.calls[group.count] = call;
    group.count += call.count > 0;
    return ncclGroupEnd();
}

#define ADD(kind, from, to, count, reduction, peer)                                                \
    add((nccl_call){kind, from, to, count, datatype, reduction, peer, false, NULL}, comm, stream,  \
        __func__)

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return ADD(CALL_BROADCAST, sendbuff, recvbuff, count, ncclSum, root);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return ADD(CALL_REDUCE, sendbuff, recvbuff, count, op, root);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    return ADD(CALL_ALL_REDUCE, sendbuff, recvbuff, count, op, 0);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return ADD(CALL_ALL_GATHER, sendbuff, recvbuff, sendcount, ncclSum, 0);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    return ADD(CALL_REDUCE_SCATTER, sendbuff, recvbuff, recvcount, op, 0);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return ADD(CALL_SEND, sendbuff, NULL, count, ncclSum, peer);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return ADD(CALL_RECEIVE, NULL, recvbuff, count, ncclSum, peer);
}
