/* Rank 0's part of the rendezvous. A caller is a stranger until it has proved itself, and can then
 * only cost a bounded place in the queue, which the next caller takes from it. */
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"
#include "comm/world/rendezvous.h"

enum { MOST_STRANGERS = 128, MOST_WARNINGS = 8, MOST_NAMED = 8 };

typedef struct stranger {
    channel channel;
    nonce challenge;
} stranger;

typedef struct lobby {
    const invitation *invitation;
    guest *guests;
    int absent;
    stopwatch watch;
    double deadline; /* on the watch: the first at which any rank gives up */
    int refused;
    stranger strangers[MOST_STRANGERS]; /* a ring */
    int oldest;
    struct pollfd interests[]; /* the guests by rank with the listener for rank 0, then strangers */
} lobby;

static trga_status check_application(application *a, const lobby *l, const stranger *s,
                                     const frame *f) {
    const invitation *i = l->invitation;
    memcpy(a, f->data, sizeof *a);
    if (!proof_matches(a->proof, sizeof a->proof,
                       admission_proof(i->token, true, s->challenge, a))) {
        return FAIL(TRGA_ERROR_RANK, "its TRIGA_JOB_TOKEN is not that of rank 0");
    }
    if (strcmp(f->text, i->job.chars) != 0) {
        return FAIL(TRGA_ERROR_RANK, "its job has %.200s, but rank 0's has %s", f->text,
                    i->job.chars);
    }
    if (a->rank < 1 || a->rank >= i->size || l->guests[a->rank].channel.socket >= 0) {
        return FAIL(TRGA_ERROR_RANK, "another process has that rank");
    }
    return TRGA_OK;
}

static void consider(lobby *l, stranger *s, const frame *f) {
    application a;
    if (check_application(&a, l, s, f) != TRGA_OK) {
        error_prefix("a process was refused as rank %d", a.rank);
        if (l->refused++ < MOST_WARNINGS) {
            log_line(TRGA_LOG_WARNING, "%s", trga_error_message());
        }
        channel_send(&s->channel, &(frame){FRAME_FAILURE, .text = trga_error_message()});
        return;
    }
    short_text proof = admission_proof(l->invitation->token, false, s->challenge, &a);
    channel_send(&s->channel, &(frame){FRAME_ADMIT, .text = proof.chars});
    a.host.chars[sizeof a.host.chars - 1] = '\0';
    s->channel.trusted = true;
    l->guests[a.rank] = (guest){s->channel, a.host};
    s->channel = NO_CHANNEL;
    l->absent--;
    l->deadline = fmin(l->deadline, l->watch.seconds + a.seconds_left + 1);
}

static void hear_stranger(lobby *l, stranger *s) {
    frame f;
    channel_serve(&s->channel);
    bool spoke = channel_take(&f, &s->channel);
    if (spoke && f.kind == FRAME_JOIN && f.size == sizeof(application)) {
        consider(l, s, &f);
    }
    if (spoke || s->channel.ended) {
        channel_close(&s->channel);
    }
}

/* A guest says nothing until it is welcomed. If it goes, a process that was restarted may come. */
static void hear_guest(lobby *l, channel *c) {
    channel_serve(c);
    if (c->ended || c->in.end > c->in.first) {
        channel_close(c);
        l->absent++;
    }
}

static trga_status greet(lobby *l, int listener) {
    int socket = socket_accept(listener);
    if (socket < 0) {
        return TRGA_OK;
    }
    for (int i = 0; i < MOST_STRANGERS && l->strangers[l->oldest].channel.socket >= 0; i++) {
        l->oldest = (l->oldest + 1) % MOST_STRANGERS;
    }
    stranger *s = &l->strangers[l->oldest];
    l->oldest = (l->oldest + 1) % MOST_STRANGERS;
    channel_close(&s->channel);
    s->channel.socket = socket;
    TRY(system_random(&s->challenge, sizeof s->challenge));
    channel_send(&s->channel,
                 &(frame){FRAME_CHALLENGE, .data = &s->challenge, .size = sizeof s->challenge});
    return TRGA_OK;
}

static trga_status name_the_absent(const lobby *l) {
    short_text ranks = {""};
    for (int rank = 1, named = 0; rank < l->invitation->size && named < MOST_NAMED; rank++) {
        if (l->guests[rank].channel.socket < 0) {
            text_append(ranks.chars, sizeof ranks.chars, "%srank %d", named++ > 0 ? ", " : "",
                        rank);
        }
    }
    if (l->absent > MOST_NAMED) {
        text_append(ranks.chars, sizeof ranks.chars, " and %d more", l->absent - MOST_NAMED);
    }
    return FAIL(TRGA_ERROR_RANK,
                "%s did not arrive within %g s%s; start every rank, or raise the timeout",
                ranks.chars, l->invitation->timeout,
                l->refused > 0 ? ", though rank 0 refused some callers" : "");
}

static trga_status admit_all(lobby *l, int listener) {
    int size = l->invitation->size;
    while (l->absent > 0) {
        if (l->watch.seconds >= l->deadline) {
            return name_the_absent(l);
        }
        for (int n = 0; n < size + MOST_STRANGERS; n++) {
            l->interests[n] = channel_interest(n < size ? &l->guests[n].channel
                                                        : &l->strangers[n - size].channel);
        }
        l->interests[0].fd = listener;
        if (!sockets_poll(l->interests, size + MOST_STRANGERS, l->deadline - l->watch.seconds,
                          &l->watch)) {
            continue;
        }
        for (int n = 1; n < size + MOST_STRANGERS; n++) {
            if (l->interests[n].revents != 0 && n < size) {
                hear_guest(l, &l->guests[n].channel);
            } else if (l->interests[n].revents != 0) {
                hear_stranger(l, &l->strangers[n - size]);
            }
        }
        TRY(l->interests[0].revents != 0 ? greet(l, listener) : TRGA_OK);
    }
    return TRGA_OK;
}

/* The address at which a guest from another host arrived, if there is one. */
static address_text outward_address(const guest *guests, int size) {
    address_text own = socket_address(guests[1].channel.socket);
    for (int rank = 2; rank < size && address_is_loopback(own.chars); rank++) {
        own = socket_address(guests[rank].channel.socket);
    }
    return own;
}

trga_status lobby_gather(guest *guests, address_text *own, int listener, const invitation *i) {
    lobby *l =
        memory_allocate(1, sizeof *l + (size_t)(i->size + MOST_STRANGERS) * sizeof(struct pollfd));
    if (l == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *l = (lobby){.invitation = i, .guests = guests, .absent = i->size - 1, .deadline = i->timeout};
    for (int n = 0; n < MOST_STRANGERS; n++) {
        l->strangers[n].channel = NO_CHANNEL;
    }
    trga_status status = admit_all(l, listener);
    for (int n = 0; n < MOST_STRANGERS; n++) {
        channel_close(&l->strangers[n].channel);
    }
    memory_free(l);

    frame news = {FRAME_FAILURE, .text = trga_error_message()};
    if (status == TRGA_OK) {
        *own = outward_address(guests, i->size);
        news = (frame){FRAME_WELCOME, .text = own->chars};
    }
    for (int rank = 1; rank < i->size; rank++) {
        if (guests[rank].channel.socket >= 0) {
            channel_send(&guests[rank].channel, &news);
        }
    }
    return status;
}
