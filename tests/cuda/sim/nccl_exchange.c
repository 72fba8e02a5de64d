/* Collectives meet in the order in which each rank's stream reaches them, and so do the sends and
 * receives of each pair. A send is not buffered: it waits for its receive. */
#include "cuda/sim/nccl_exchange.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { EVERYONE = -1 };

typedef struct meeting {
    struct meeting *next;
    int sender, receiver; /* or EVERYONE */
    nccl_call first;
    int first_rank;
    int expected, posted, taken;
    char *
        inputs[MOST_RANKS]; /* by seat: the rank, or else 0 for the sender and 1 for the receiver */
} meeting;

size_t nccl_element_bytes(ncclDataType_t type) {
    switch (type) {
    case ncclInt8:
    case ncclUint8:
        return 1;
    case ncclFloat16:
    case ncclBfloat16:
        return 2;
    case ncclInt32:
    case ncclFloat32:
        return 4;
    case ncclInt64:
    case ncclFloat64:
        return 8;
    default:
        sim_violation("NCCL is given type %d", (int)type);
    }
}

static bool is_pairwise(const nccl_call *call) {
    return call->kind >= CALL_SEND;
}

static short_text call_text(const nccl_call *call) {
    static const char *const names[] = {"ncclBroadcast", "ncclReduce",        "ncclAllReduce",
                                        "ncclAllGather", "ncclReduceScatter", "ncclSend",
                                        "ncclRecv"};
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%s (count %zu, type %d, reduction %d, peer %d%s)",
                names[call->kind], call->count, (int)call->type, (int)call->reduction, call->peer,
                call->captured ? ", in a graph" : "");
    return text;
}

static void check_match(const meeting *m, const nccl_call *call, int rank) {
    const nccl_call *first = &m->first;
    if (call->count != first->count || call->type != first->type ||
        call->captured != first->captured ||
        (!is_pairwise(call) && (call->kind != first->kind || call->peer != first->peer ||
                                call->reduction != first->reduction))) {
        sim_violation("mismatched collectives: rank %d called %s, but rank %d called %s",
                      m->first_rank, call_text(first).chars, rank, call_text(call).chars);
    }
}

static void *zeroed(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

static size_t input_bytes(const nccl_call *call, const struct ncclComm *comm) {
    bool gives =
        call->kind != CALL_RECEIVE && (call->kind != CALL_BROADCAST || call->peer == comm->rank);
    size_t parts = call->kind == CALL_REDUCE_SCATTER ? (size_t)comm->clique->size : 1;
    return gives ? parts * call->count * nccl_element_bytes(call->type) : 0;
}

static void post(nccl_call *call, const struct ncclComm *comm) {
    int sender = call->kind == CALL_SEND ? comm->rank : is_pairwise(call) ? call->peer : EVERYONE;
    int receiver = call->kind == CALL_SEND ? call->peer : is_pairwise(call) ? comm->rank : EVERYONE;
    int seat = is_pairwise(call) ? call->kind == CALL_RECEIVE : comm->rank;
    meeting **link = &comm->clique->meetings;
    while (*link != NULL && ((*link)->sender != sender || (*link)->receiver != receiver ||
                             (*link)->inputs[seat] != NULL)) {
        link = &(*link)->next;
    }
    if (*link == NULL) {
        *link = zeroed(sizeof **link);
        **link = (meeting){.sender = sender,
                           .receiver = receiver,
                           .first = *call,
                           .first_rank = comm->rank,
                           .expected = is_pairwise(call) ? 2 : comm->clique->size};
    }
    meeting *m = call->meeting = *link;
    check_match(m, call, comm->rank);
    size_t bytes = input_bytes(call, comm);
    m->inputs[seat] = zeroed(bytes);
    if (bytes > 0) {
        memcpy(m->inputs[seat], sim_read(call->from, bytes), bytes);
    }
    m->posted++;
}

/* As NCCL's do, the minimum and maximum pass over a NaN. */
static double fold_floats(double a, double b, ncclRedOp_t how) {
    return how == ncclSum ? a + b : how == ncclMax ? fmax(a, b) : fmin(a, b);
}

static int64_t fold_integers(int64_t a, int64_t b, ncclRedOp_t how) {
    return how == ncclSum                ? (int64_t)((uint64_t)a + (uint64_t)b)
           : (a > b) == (how == ncclMax) ? a
                                         : b;
}

static void fold(void *into, const void *from, size_t i, const nccl_call *call) {
    switch (call->type) {
    case ncclFloat32:
        ((float *)into)[i] =
            (float)fold_floats(((float *)into)[i], ((const float *)from)[i], call->reduction);
        break;
    case ncclFloat64:
        ((double *)into)[i] =
            fold_floats(((double *)into)[i], ((const double *)from)[i], call->reduction);
        break;
    case ncclInt32:
        ((int32_t *)into)[i] = (int32_t)fold_integers(((int32_t *)into)[i],
                                                      ((const int32_t *)from)[i], call->reduction);
        break;
    case ncclInt64:
        ((int64_t *)into)[i] =
            fold_integers(((int64_t *)into)[i], ((const int64_t *)from)[i], call->reduction);
        break;
    default:
        sim_violation("NCCL is asked to reduce in a type narrower than 32 bits");
    }
}

/* From the last rank to the first, since NCCL does not promise the ranks' order. */
static void reduce(const nccl_call *call, size_t offset, size_t bytes) {
    const meeting *m = call->meeting;
    memcpy(sim_write(call->to, bytes), m->inputs[m->expected - 1] + offset, bytes);
    for (int rank = m->expected - 2; rank >= 0; rank--) {
        for (size_t i = 0; i < call->count; i++) {
            fold(call->to, m->inputs[rank] + offset, i, call);
        }
    }
}

/* The input is declared again, since a kernel may read it until it ends. */
static void take(const nccl_call *call, const struct ncclComm *comm) {
    const meeting *m = call->meeting;
    size_t bytes = call->count * nccl_element_bytes(call->type);
    (void)sim_read(call->from, input_bytes(call, comm));
    if (call->kind == CALL_BROADCAST || call->kind == CALL_RECEIVE) {
        memcpy(sim_write(call->to, bytes), m->inputs[is_pairwise(call) ? 0 : call->peer], bytes);
    } else if (call->kind == CALL_ALL_GATHER) {
        for (int rank = 0; rank < m->expected; rank++) {
            memcpy(sim_write((char *)call->to + (size_t)rank * bytes, bytes), m->inputs[rank],
                   bytes);
        }
    } else if (call->kind == CALL_REDUCE_SCATTER) {
        reduce(call, (size_t)comm->rank * bytes, bytes);
    } else if (call->kind == CALL_ALL_REDUCE ||
               (call->kind == CALL_REDUCE && call->peer == comm->rank)) {
        reduce(call, 0, bytes);
    }
}

static void drop(clique *c, meeting *m) {
    meeting **link = &c->meetings;
    while (*link != m) {
        link = &(*link)->next;
    }
    *link = m->next;
    for (int seat = 0; seat < MOST_RANKS; seat++) {
        free(m->inputs[seat]);
    }
    free(m);
}

void nccl_drop_meetings(clique *c) {
    while (c->meetings != NULL) {
        drop(c, c->meetings);
    }
}

bool nccl_attempt(void *kernel, bool first) {
    nccl_kernel *k = kernel;
    struct ncclComm *comm = k->comm;
    if (comm->ended) {
        return true;
    }
    if (first && comm->running) {
        sim_violation("two kernels of one NCCL communicator run at once");
    }
    comm->running = true;
    if (!nccl_link_works(comm->device)) {
        return false;
    }
    bool met = true;
    for (int i = 0; i < k->count && k->calls[i].meeting == NULL; i++) {
        post(&k->calls[i], comm);
    }
    for (int i = 0; i < k->count; i++) {
        met = met && k->calls[i].meeting->posted == k->calls[i].meeting->expected;
    }
    for (int i = 0; met && i < k->count; i++) {
        take(&k->calls[i], comm);
        if (++k->calls[i].meeting->taken == k->calls[i].meeting->expected) {
            drop(comm->clique, k->calls[i].meeting);
        }
    }
    comm->running = !met;
    return met;
}
