/* The device's side of the double of NCCL: calls that meet, and what they compute. */
#ifndef TRIGA_TESTS_CUDA_SIM_NCCL_EXCHANGE_H
#define TRIGA_TESTS_CUDA_SIM_NCCL_EXCHANGE_H

#include <nccl.h>

#include "cuda/sim/sim.h"

enum { MOST_RANKS = 16, MOST_CALLS = 2 * MOST_RANKS };

typedef enum call_kind {
    CALL_BROADCAST,
    CALL_REDUCE,
    CALL_ALL_REDUCE,
    CALL_ALL_GATHER,
    CALL_REDUCE_SCATTER,
    CALL_SEND,
    CALL_RECEIVE
} call_kind;

typedef struct nccl_call {
    call_kind kind;
    const void *from;
    void *to;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int peer; /* or root */
    bool captured;
    struct meeting *meeting; /* once it has been posted */
} nccl_call;

/* The ranks of one id. */
typedef struct clique {
    struct clique *next;
    uint64_t id;
    int size, joined, left;
    struct ncclComm *ranks[MOST_RANKS];
    struct meeting *meetings; /* oldest first */
} clique;

/* The calls of one group, which make progress together, as one kernel does. */
typedef struct nccl_kernel {
    struct ncclComm *comm; /* first, for sim_graphs_hold */
    int count;
    nccl_call calls[MOST_CALLS];
} nccl_kernel;

struct ncclComm {
    clique *clique;
    int rank, device;
    bool blocking, ended;
    cudaStream_t queue;  /* of `pending` */
    nccl_kernel pending; /* what a non-blocking call has yet to queue */
    bool running;        /* one of its kernels has begun */
};

size_t nccl_element_bytes(ncclDataType_t type);
bool nccl_link_works(int device);

/* For sim_enqueue_blocking, with an nccl_kernel. */
bool nccl_attempt(void *kernel, bool first);

void nccl_drop_meetings(clique *c);

#endif
