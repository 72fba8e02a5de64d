/* The communicator interface: one rank's end of a transport between ranks. */
#ifndef TRIGA_DEVICE_COMMUNICATOR_H
#define TRIGA_DEVICE_COMMUNICATOR_H

#include "device/backend.h"

typedef enum collective_kind {
    COLLECTIVE_BARRIER,
    COLLECTIVE_BROADCAST,
    COLLECTIVE_ALL_REDUCE,
    COLLECTIVE_SCATTER,
    COLLECTIVE_GATHER,
    COLLECTIVE_ALL_GATHER,
    COLLECTIVE_REDUCE_SCATTER,
    COLLECTIVE_SEND,
    COLLECTIVE_RECEIVE
} collective_kind;

/* The whole tensor is `rows` by `row_elements`, and a rank's part is range_part of the rows.
 * `from` may equal `to` in a broadcast or an all-reduce. In an all-gather or a reduce-scatter, a
 * rank's part may lie in its own place in the whole. */
typedef struct collective {
    collective_kind kind;
    const device_memory *from;
    device_memory *to;
    trga_dtype dtype;
    int64_t rows;
    int64_t row_elements;
    int64_t shortfall; /* elements that the last row lacks, in an all-gather or a reduce-scatter */
    trga_reduction reduction;
    int peer; /* the root, or the other end of a send or receive */

    /* `rows` are this rank's own. In a scatter or gather, only the root need know the whole's. */
    bool rows_of_part;

    /* A transport may run a rank's collectives one after another. So a send or receive that must
     * not hold up the next, as when two ranks both send first, says that they start together. */
    bool with_next;

    bool blocking; /* a hint: the rank does nothing but start others before it finishes this one */

    /* In a sum of F32 between processes: the terms travel as BF16, and are added in FP32. */
    bool as_bf16;
} collective;

/* The elements of a run of the whole's rows. */
static inline range collective_elements(const collective *what, range rows) {
    int64_t total = what->rows * what->row_elements - what->shortfall;
    int64_t first = min_i64(rows.first * what->row_elements, total);
    return (range){first, min_i64(rows.count * what->row_elements, total - first)};
}

typedef struct communicator communicator;

/* Numbers the collectives that a rank has started, from 1. */
typedef uint64_t ticket;

/* What the ranks that are to form a communicator know each other by. It may cross processes. */
typedef struct communicator_id {
    unsigned char bytes[128];
} communicator_id;

/* How ranks hear of each other's failures, where their transport cannot tell them. */
typedef struct lifeline {
    double timeout; /* in seconds, for any one wait */

    /* Reports this rank's status, with this thread's message, and returns the first failure of any
     * rank, or TRGA_OK. It is polled, so it never waits. */
    trga_status (*confer)(void *user, trga_status own);
    void *user;
} lifeline;

/* A rank passes the same stream to all its calls. */
typedef struct transport {
    const char *name;
    bool recordable; /* its calls only queue work on streams, so a back end can record them */

    /* Starts a collective behind the work queued on `s`, without waiting for other ranks. Any
     * number may be under way. Its memory is left alone until it has been finished. */
    trga_status (*start)(ticket *started, communicator *c, stream *s, const collective *what);

    /* Puts later work on `s` behind this rank's collectives up to `last`. Fails at the deadline, or
     * as soon as another rank has failed; no rank touches this rank's memory after a failure. */
    trga_status (*finish)(communicator *c, stream *s, ticket last);

    /* All NULL, or else: one rank makes an id, and then all connect with it at once, each on its
     * own thread. A stream may have several communicators, and outlives them. Disconnecting one
     * ends the stream's recordings of collectives, and leaves this thread's message alone. */
    trga_status (*make_id)(communicator_id *id);
    trga_status (*connect)(communicator **made, stream *s, const communicator_id *id, int rank,
                           int size, const lifeline *line);
    void (*disconnect)(communicator *c);
} transport;

/* A transport's own struct begins with this one. */
struct communicator {
    const transport *transport;
    int rank;
    int size;
};

static inline trga_status communicator_run(communicator *c, stream *s, const collective *what) {
    ticket started = 0;
    collective at_once = *what;
    at_once.blocking = true;
    TRY(c->transport->start(&started, c, s, &at_once));
    return c->transport->finish(c, s, started);
}

#endif
