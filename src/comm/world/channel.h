/* The control plane's messages, and a connection that carries them without ever blocking. */
#ifndef TRIGA_COMM_WORLD_CHANNEL_H
#define TRIGA_COMM_WORLD_CHANNEL_H

#include <poll.h>

#include "base/error.h"

typedef enum frame_kind {
    /* The rendezvous. */
    FRAME_CHALLENGE =
        0x57475254, /* "TRGW", which other protocols do not begin with; data: a nonce */
    FRAME_JOIN,     /* text: the job; data: an application */
    FRAME_ADMIT,    /* text: rank 0's proof */
    FRAME_WELCOME,  /* text: rank 0's address */

    /* From a rank to the hub. */
    FRAME_OFFER,   /* text: the subject; data: its part of the result */
    FRAME_LEAVE,   /* an offer that is its last; number: as in a beat */
    FRAME_PUT,     /* text: a key; data: its value */
    FRAME_GET,     /* text: a key */
    FRAME_SUSPECT, /* text: a failure that may be an echo */
    FRAME_ANSWER,  /* to a probe; number: whether it is waiting for others */

    /* From the hub. */
    FRAME_RESULT, /* data: all the parts in rank order, or a value; number: whether it is the last
                   */
    FRAME_PROBE,

    /* Both ways. */
    FRAME_BEAT,    /* number: the pieces of work that a rank has begun */
    FRAME_FAILURE, /* text */
    FRAME_KIND_END
} frame_kind;

typedef struct frame {
    frame_kind kind;
    uint64_t number;
    const char *text; /* never NULL in one that was received */
    const void *data; /* unaligned */
    size_t size;
} frame;

enum { FRAME_MOST_DATA = 1 << 26 };

typedef enum frame_state { FRAME_WHOLE, FRAME_PARTIAL, FRAME_JUNK } frame_state;

/* Reads the frame that `bytes` begin with, which it points into, and its length. */
frame_state frame_parse(frame *f, size_t *length, const uint8_t *bytes, size_t size,
                        size_t most_data);

typedef struct byte_queue {
    uint8_t *bytes;
    size_t first, end, room;
} byte_queue;

typedef struct channel {
    int socket;   /* or -1 */
    bool trusted; /* or else it may send only small frames */
    bool ended;   /* closed by the other end, broken, or sent junk */
    byte_queue in, out;
} channel;

#define NO_CHANNEL ((channel){.socket = -1})

void channel_close(channel *c);

/* Sends what the socket takes, and keeps the rest for `channel_flush`. A failure shows only when
 * receiving, after all that the other end had sent. */
void channel_send(channel *c, const frame *f);
void channel_flush(channel *c);

static inline bool channel_has_backlog(const channel *c) {
    return c->out.end > c->out.first;
}

/* What to poll for, after which `channel_serve` moves the bytes. */
struct pollfd channel_interest(const channel *c);
void channel_serve(channel *c);

/* The next whole frame, if there is one. It is valid until the channel is served again. */
bool channel_take(frame *f, channel *c);

/* Serves one channel until it has a frame, has ended or `seconds` are over. */
bool channel_await(frame *f, channel *c, double seconds);

#endif
