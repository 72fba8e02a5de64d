#include "comm/world/connect.h"

#include <string.h>

#include "base/digest.h"
#include "base/memory.h"
#include "base/system.h"
#include "comm/world/agent_store.h"

/* Where rank 0 is. MPI carries this where no variable says. */
typedef struct whereabouts {
    char hosts[1024]; /* separated by spaces */
    int port;
    nonce secret;
} whereabouts;

/* The ranks of a one-host job meet on loopback, by whatever name they were told. */
static const char *meeting_host(const invitation *i) {
    bool numeric = address_is_loopback(i->host) && strcmp(i->host, "localhost") != 0;
    return i->one_host && !numeric ? "127.0.0.1" : i->host;
}

static trga_status introduce(whereabouts *w, const invitation *i, const network *mpi) {
    if (i->rank == 0 && w->hosts[0] == '\0') {
        text_append(w->hosts, sizeof w->hosts, "%s", own_host_name().chars);
        system_append_addresses(w->hosts, sizeof w->hosts);
    }
    TRY(system_random(&w->secret, sizeof w->secret));
    return mpi->introduce(w, sizeof *w, i->rank, i->size, i->timeout);
}

static trga_status gather(guest *guests, control_plane *c, int listener, const invitation *i) {
    if (i->master != FOUND_IN_STORE) {
        return lobby_gather(guests, &c->address, listener, i);
    }
    TRY(agent_store_publish(i, socket_port(listener), i->timeout));
    saved_error outcome = {0};
    error_save(&outcome, lobby_gather(guests, &c->address, listener, i));
    (void)agent_store_publish(i, 0, 1);
    return error_restore(&outcome);
}

static trga_status host(channel *to_hub, control_plane *c, int *listener, const invitation *i) {
    guest *guests = NULL;
    TRY(ALLOCATE(guests, i->size));
    for (int rank = 0; rank < i->size; rank++) {
        guests[rank].channel = NO_CHANNEL;
    }
    trga_status status = gather(guests, c, *listener, i);
    socket_close(listener);
    guests[0].host = own_host_name();
    guests[0].channel.trusted = to_hub->trusted = true;
    status = status == TRGA_OK ? socket_pair(&guests[0].channel.socket, &to_hub->socket) : status;
    status = status == TRGA_OK ? hub_start(&c->hub, guests, i->size, i->timeout) : status;
    for (int rank = 0; rank < i->size; rank++) {
        channel_close(&guests[rank].channel);
    }
    memory_free(guests);
    return status;
}

static trga_status meet(channel *to_hub, control_plane *c, int *listener, invitation i,
                        const network *mpi) {
    whereabouts w = {.port = 0};
    short_text secret;
    text_append(w.hosts, sizeof w.hosts, "%s", meeting_host(&i));
    if (i.rank == 0) {
        TRY(socket_listen(listener, w.hosts, i.master == FOUND_IN_STORE ? 0 : i.port));
        w.port = socket_port(*listener);
    }
    if (i.master == FOUND_BY_MPI) {
        TRY(introduce(&w, &i, mpi));
        secret = digest_keyed(i.token, &w.secret, sizeof w.secret);
        i.token = secret.chars;
        i.port = w.port;
    }
    return i.rank == 0 ? host(to_hub, c, listener, &i)
                       : rendezvous_call(to_hub, &c->address, w.hosts, &i);
}

trga_status control_plane_open(control_plane *made, invitation i, const network *mpi) {
    *made = (control_plane){0};
    TRY(sockets_allow(i.size));
    int listener = -1;
    channel to_hub = NO_CHANNEL;
    trga_status status = meet(&to_hub, made, &listener, i, mpi);
    status = status == TRGA_OK ? tether_start(&made->tether, &to_hub, i.timeout) : status;
    socket_close(&listener);
    channel_close(&to_hub);
    return status;
}

void control_plane_close(control_plane *c) {
    tether_free(c->tether);
    hub_free(c->hub);
    *c = (control_plane){0};
}
