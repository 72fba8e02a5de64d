/* What workers and servers say to each other, and share within a process.
 *
 * Each rank has a link to each server, which is a communicator of two, on the host's memory. The
 * rank sends notes, and a thread of the server does what each asks. Servers never talk to each
 * other: a worker adds up their parts of the gradient's norm, and passes on the order that server 0
 * decides. */
#ifndef TRIGA_TRAIN_SERVERS_PROTOCOL_H
#define TRIGA_TRAIN_SERVERS_PROTOCOL_H

#include <pthread.h>

#include "runtime/pooling.h"
#include "train/servers/blocks.h"

/* In the order in which they are done. */
enum {
    ASK_PUSH = 1 << 0,  /* the server's blocks follow; it replies with their sum of squares */
    ASK_TURN = 1 << 1,  /* of server 0: it replies with a `grant` */
    ASK_APPLY = 1 << 2, /* as update number `turn` */
    ASK_ENTRY = 1 << 3, /* of server 0: it replies with the `version` to begin the next batch at */
    ASK_PULL =
        1 << 4,      /* once `version` updates are made: server 0's update_state, then the blocks */
    ASK_END = 1 << 5 /* of this step, or of this stretch of steps */
};

typedef struct note {
    int64_t turn, version;
    int64_t made_at; /* the version of the weights that the gradient is of */
    int64_t rows;
    step_figures figures;
    float loss_scale; /* that the gradient was made with */
    int32_t asks;
    int32_t wants_to_stop;
} note;

typedef struct grant {
    int64_t turn;
    int64_t queued; /* the batch to read next, or NO_BATCH */
    int64_t is_last;
} grant;

/* One side of a link. One thread uses it at a time. */
typedef struct link_end {
    communicator *communicator;
    stream *stream; /* on the host */
    ticket last;
} link_end;

/* These only start. Gradients may travel as BF16. */
trga_status link_send(link_end *end, const void *data, size_t bytes);
trga_status link_receive(link_end *end, void *data, size_t bytes);
trga_status link_pass_gradient(link_end *end, collective_kind kind, float *data, int64_t count,
                               bool as_bf16);

static inline trga_status link_finish(const link_end *end, ticket last) {
    return last > 0 ? end->communicator->transport->finish(end->communicator, end->stream, last)
                    : TRGA_OK;
}

static inline trga_status link_hear(link_end *end, void *data, size_t bytes) {
    TRY(link_receive(end, data, bytes));
    return link_finish(end, end->last);
}

/* One gives it its stream. The other takes a zeroed one too. */
trga_status link_open(link_end *end);
void link_close(link_end *end);

/* After a failure: fails the other side too, if that is in this process. */
void link_abandon(const link_end *end, trga_status status);

/* What a process's workers and servers have in common. */
typedef struct commons {
    job *job;
    const trga_device_options *options;
    blocks blocks;
    int ranks, workers;
    bool is_async;
    pthread_mutex_t lock; /* over the next */
    saved_error failure;
} commons;

/* Reports a status, to the other processes too, and returns the first failure of any. It is final.
 */
trga_status commons_confer(commons *c, trga_status own);

#endif
