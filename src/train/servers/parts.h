/* The inside of `servers`. */
#ifndef TRIGA_TRAIN_SERVERS_PARTS_H
#define TRIGA_TRAIN_SERVERS_PARTS_H

#include "comm/threads.h"
#include "train/servers/client.h"
#include "train/servers/server.h"

/* What one of the team's ranks in this process has. */
typedef struct station {
    client client;
    server *server;       /* or NULL */
    thread_group **pairs; /* by server: the links to those in this process */
    batch_source batches; /* of an asynchronous worker */
} station;

struct servers {
    commons commons;
    team *team;
    station *stations;
    uint64_t revision; /* of the model's weights, as the servers have them */
    bool has_weights;
};

static inline int station_rank(const servers *s, const station *own) {
    return team_first(s->team) + (int)(own - s->stations);
}

/* Before steps: fails if any has, and gives the servers weights that the model has been given. */
trga_status servers_prepare(servers *s);

#endif
