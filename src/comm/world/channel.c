#include "comm/world/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "comm/world/sockets.h"

enum { STRANGER_MOST_DATA = 256, READ_BYTES = 4096 };

/* Little-endian. The text, with its NUL, and then the data follow. */
typedef struct header {
    uint32_t kind, text_size;
    uint64_t data_size, number;
} header;

frame_state frame_parse(frame *f, size_t *length, const uint8_t *bytes, size_t size,
                        size_t most_data) {
    header h;
    if (size < sizeof h) {
        return FRAME_PARTIAL;
    }
    memcpy(&h, bytes, sizeof h);
    if (h.kind < FRAME_CHALLENGE || h.kind >= FRAME_KIND_END || h.text_size == 0 ||
        h.text_size > ERROR_MESSAGE_SIZE || h.data_size > most_data) {
        return FRAME_JUNK;
    }
    *length = sizeof h + h.text_size + (size_t)h.data_size;
    if (size < *length) {
        return FRAME_PARTIAL;
    }
    const char *text = (const char *)bytes + sizeof h;
    *f = (frame){(frame_kind)h.kind, h.number, text, text + h.text_size, (size_t)h.data_size};
    return text[h.text_size - 1] == '\0' ? FRAME_WHOLE : FRAME_JUNK;
}

/* For `more` bytes at the end. */
static bool make_room(byte_queue *q, size_t more) {
    size_t held = q->end - q->first;
    if (q->room - q->end >= more) {
        return true;
    }
    size_t room = q->room < held + more ? 2 * held + more : q->room;
    uint8_t *bytes = room > q->room ? memory_allocate(room, 1) : q->bytes;
    if (bytes == NULL) {
        return false;
    }
    if (held > 0) {
        memmove(bytes, q->bytes + q->first, held);
    }
    if (bytes != q->bytes) {
        memory_free(q->bytes);
    }
    *q = (byte_queue){bytes, 0, held, room};
    return true;
}

static void append(byte_queue *q, const void *bytes, size_t size) {
    if (size > 0) {
        memcpy(q->bytes + q->end, bytes, size);
        q->end += size;
    }
}

static void consume(byte_queue *q, size_t size) {
    q->first += size;
    if (q->first == q->end) {
        q->first = q->end = 0;
    }
}

void channel_close(channel *c) {
    socket_close(&c->socket);
    memory_free(c->in.bytes);
    memory_free(c->out.bytes);
    *c = NO_CHANNEL;
}

void channel_send(channel *c, const frame *f) {
    size_t letters = f->text != NULL ? strnlen(f->text, ERROR_MESSAGE_SIZE - 1) : 0;
    header h = {f->kind, (uint32_t)letters + 1, f->size, f->number};
    if (c->ended || !make_room(&c->out, sizeof h + h.text_size + f->size)) {
        c->ended = true;
        return;
    }
    append(&c->out, &h, sizeof h);
    append(&c->out, f->text, letters);
    append(&c->out, "", 1);
    append(&c->out, f->data, f->size);
    channel_flush(c);
}

static bool would_block(void) {
    return errno == EAGAIN || errno == EINTR;
}

void channel_flush(channel *c) {
    byte_queue *q = &c->out;
    if (channel_has_backlog(c)) {
        ssize_t sent = send(c->socket, q->bytes + q->first, q->end - q->first, MSG_NOSIGNAL);
        consume(q, sent >= 0 ? (size_t)sent : would_block() ? 0 : q->end - q->first);
    }
}

struct pollfd channel_interest(const channel *c) {
    return (struct pollfd){.fd = c->ended ? -1 : c->socket,
                           .events = channel_has_backlog(c) ? POLLIN | POLLOUT : POLLIN};
}

void channel_serve(channel *c) {
    byte_queue *q = &c->in;
    channel_flush(c);
    if (!make_room(q, READ_BYTES)) {
        c->ended = true;
        return;
    }
    ssize_t got = recv(c->socket, q->bytes + q->end, q->room - q->end, 0);
    q->end += got > 0 ? (size_t)got : 0;
    c->ended = c->ended || got == 0 || (got < 0 && !would_block());
}

bool channel_take(frame *f, channel *c) {
    byte_queue *q = &c->in;
    size_t length = 0;
    if (q->end == q->first) {
        return false;
    }
    frame_state state = frame_parse(f, &length, q->bytes + q->first, q->end - q->first,
                                    c->trusted ? FRAME_MOST_DATA : STRANGER_MOST_DATA);
    c->ended = c->ended || state == FRAME_JUNK;
    consume(q, state == FRAME_WHOLE ? length : 0);
    return state == FRAME_WHOLE;
}

bool channel_await(frame *f, channel *c, double seconds) {
    stopwatch watch = {0};
    while (!channel_take(f, c)) {
        if (c->ended || watch.seconds >= seconds) {
            return false;
        }
        struct pollfd interest = channel_interest(c);
        if (sockets_poll(&interest, 1, seconds - watch.seconds, &watch)) {
            channel_serve(c);
        }
    }
    return true;
}
