/* A parameter server: a shard, and a thread for each rank that it has a link to. */
#ifndef TRIGA_TRAIN_SERVERS_SERVER_H
#define TRIGA_TRAIN_SERVERS_SERVER_H

#include "base/thread.h"
#include "train/servers/sequencer.h"
#include "train/servers/servers.h"
#include "train/servers/shard.h"

typedef struct attendant {
    struct server *server;
    int worker; /* negative for a rank that only pulls */
    link_end link;
    pthread_t thread;
    bool running;
    int64_t served; /* sessions */
    double entered_at;
} attendant;

typedef struct server {
    commons *commons;
    attendant *attendants; /* by rank */
    float **inboxes;       /* by worker: its gradient, or the weights on their way to it */

    monitor lock; /* over the rest */
    shard shard;
    int64_t sessions; /* that have been opened */
    bool closing;
    int64_t applied; /* updates, with those that were skipped */

    /* In step. */
    int arrived;
    int64_t summed;
    double squares;

    /* Of server 0, in an asynchronous stretch. */
    sequencer sequencer;
    applied_batch *records;
    int64_t first_turn;
    double began_at, longest_batch;
} server;

/* The caller then connects the attendants' links. After a failure too, it is to be freed. */
trga_status server_create(server **created, commons *c, int index);
trga_status server_start(server *s);
void server_free(server *s);

/* Has it serve every rank until that asks to end. Server 0 deals out any `batches`, and records
 * what becomes of them. */
void server_open(server *s, range batches, applied_batch *records);

/* Waits until they all have. */
trga_status server_await_idle(server *s);

#endif
