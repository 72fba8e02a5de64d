/* A rank's side of its links to the servers.
 *
 * To the executor it is a communicator, whose all-reduce of some gradients pushes the blocks that
 * they complete. Pulled weights are waited for a layer at a time, by the next forward pass. */
#ifndef TRIGA_TRAIN_SERVERS_CLIENT_H
#define TRIGA_TRAIN_SERVERS_CLIENT_H

#include "train/servers/protocol.h"

typedef struct client_link {
    link_end end;
    note said; /* it must last until it has been sent */
    double squares;
} client_link;

typedef struct client {
    communicator base;
    commons *commons;
    trga_comm *rank;
    client_link *links; /* by server */
    bool pushes;        /* the batch that it is running */
    float *staging;     /* the flat array on the host, if its device's memory is not that */
    float *totals;      /* room for SLOT_TOTALS */
    update_state state; /* as it last heard */
    int64_t version;    /* the updates that its weights have had, at least */

    int *missing; /* as blocks.h has it */
    int pushed;
    ticket *arrivals; /* by turn */
    int pulled;       /* turns; all of them unless a pull is under way */
} client;

/* The caller then connects the links. After a failure too, it is to be released. */
trga_status client_create(client *made, commons *c, trga_comm *rank);
void client_release(client *c);

/* Around a batch. Ending it after a failure fails the links, and returns the first of any rank. */
void client_begin(client *c, bool pushes);
trga_status client_end(client *c, trga_status status);

/* After the backward pass: waits for the gradient's norm, and fills in what an update needs. */
trga_status client_report(note *about, client *c, const feed *batch);

trga_status client_tell(client *c, int server, const note *what);
trga_status client_hear(client *c, void *data, size_t bytes); /* from server 0 */

/* For after every server has been asked to pull: waits for the state, and starts on the weights. */
trga_status client_pull(client *c, int64_t version);

/* Gives its device this state, and moves the running statistics unless that says to skip. */
trga_status client_track(client *c, const update_state *state);

/* Waits for the rest of a pull, and for all that it has sent. */
trga_status client_settle(client *c);

#endif
