#include "comm/world/hub.h"

#include <string.h>

#include "base/memory.h"
#include "base/thread.h"

#define LINGER_SECONDS 1.0

enum { STORE_BUCKETS = 4096 };

typedef struct entry {
    struct entry *next;
    const char *key;
    const void *value;
    size_t size;
} entry;

typedef struct seat {
    channel channel;
    short_text name;
    double heard_at;
    uint64_t work;
    const char *wanted; /* the key that it waits for */
    const void *part;   /* that it has offered for the exchange under way, or NULL */
    size_t part_size;
    enum { UNHEARD, BUSY, WAITING } answer; /* in an inquiry */
} seat;

struct hub {
    pthread_t thread;
    int size;
    double timeout;
    stopwatch watch;
    struct pollfd *interests;
    bool over;

    /* The exchange under way. */
    int offers;
    const seat *opener;
    const char *subject;
    size_t result_size;
    arena parts;
    const seat *leaver; /* the first to have left */

    saved_error suspicion; /* which opens an inquiry */
    double inquiry_ends_at;

    entry *store[STORE_BUCKETS];
    arena entries;
    seat seats[];
};

/* Rank 0 hears last, because its process may then end. */
static void tell_all(hub *h, const frame *f) {
    for (int rank = h->size - 1; rank >= 0; rank--) {
        channel_send(&h->seats[rank].channel, f);
    }
}

/* ---- Values by key ---- */

static entry **bucket_of(hub *h, const char *key) {
    uint32_t hash = 0;
    for (; *key != '\0'; key++) {
        hash = hash * 131 + (uint8_t)*key;
    }
    return &h->store[hash % STORE_BUCKETS];
}

static void hand_over(seat *s, const entry *e) {
    channel_send(&s->channel, &(frame){FRAME_RESULT, .data = e->value, .size = e->size});
    s->wanted = NULL;
}

static trga_status put(hub *h, const frame *f) {
    entry **bucket = bucket_of(h, f->text);
    entry made = {*bucket, arena_copy_string(&h->entries, f->text),
                  arena_copy(&h->entries, f->data, f->size, 1), f->size};
    entry *e = arena_copy(&h->entries, &made, 1, sizeof made);
    if (e == NULL || made.key == NULL || made.value == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *bucket = e;
    for (seat *s = h->seats; s < h->seats + h->size; s++) {
        if (s->wanted != NULL && strcmp(s->wanted, e->key) == 0) {
            hand_over(s, e);
        }
    }
    return TRGA_OK;
}

static trga_status get(hub *h, seat *s, const char *key) {
    for (const entry *e = *bucket_of(h, key); e != NULL; e = e->next) {
        if (strcmp(e->key, key) == 0) {
            hand_over(s, e);
            return TRGA_OK;
        }
    }
    s->wanted = arena_copy_string(&h->entries, key);
    return s->wanted != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* ---- Exchanges ---- */

static trga_status complete_exchange(hub *h) {
    char *result = arena_allocate(&h->parts, h->result_size, 1);
    if (result == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    size_t at = 0;
    for (seat *s = h->seats; s < h->seats + h->size; s++) {
        memcpy(result + at, s->part, s->part_size);
        at += s->part_size;
        s->part = NULL;
    }
    h->over = h->leaver != NULL;
    tell_all(h, &(frame){FRAME_RESULT, .number = h->over, .data = result, .size = at});
    h->offers = 0;
    h->result_size = 0;
    arena_release(&h->parts);
    return TRGA_OK;
}

static trga_status offer(hub *h, seat *s, const frame *f) {
    if (s->part != NULL || f->size > FRAME_MOST_DATA - h->result_size) {
        return FAIL(TRGA_ERROR_RANK, "%s sent too much for %s", s->name.chars, f->text);
    }
    if (h->offers++ == 0) {
        h->opener = s;
        h->subject = arena_copy_string(&h->parts, f->text);
    }
    s->part = arena_copy(&h->parts, f->data, f->size, 1);
    if (s->part == NULL || h->subject == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    if (strcmp(f->text, h->subject) != 0) {
        bool first = s < h->opener;
        return FAIL(TRGA_ERROR_RANK,
                    "the ranks disagree: rank %td has %.450s, but rank %td has %.450s",
                    (first ? s : h->opener) - h->seats, first ? f->text : h->subject,
                    (first ? h->opener : s) - h->seats, first ? h->subject : f->text);
    }
    s->part_size = f->size;
    h->result_size += f->size;
    return h->offers == h->size ? complete_exchange(h) : TRGA_OK;
}

/* ---- Failure ---- */

static void open_inquiry(hub *h, seat *s, const char *suspicion) {
    s->answer = WAITING;
    if (h->suspicion.status == TRGA_OK) {
        error_save(&h->suspicion, FAIL(TRGA_ERROR_RANK, "%s: %.600s", s->name.chars, suspicion));
        h->inquiry_ends_at = h->watch.seconds + INQUIRY_SECONDS;
        tell_all(h, &(frame){.kind = FRAME_PROBE});
    }
}

/* No cause has come forward. */
static trga_status close_inquiry(const hub *h) {
    const seat *odd = h->seats;
    for (const seat *s = h->seats; s < h->seats + h->size; s++) {
        odd = s->answer < odd->answer ? s : odd;
    }
    if (odd->answer == WAITING) {
        return error_restore(&h->suspicion);
    }
    return FAIL(TRGA_ERROR_RANK, "%s %s; noticed by %s", odd->name.chars,
                odd->answer == BUSY ? "is alive, but not where the others wait for it"
                                    : "does not answer",
                h->suspicion.message);
}

static trga_status check_seat(const hub *h, const seat *s) {
    if (s->channel.ended) {
        return FAIL(TRGA_ERROR_RANK, "%s is lost: its process ended, or its connection broke",
                    s->name.chars);
    }
    if (h->watch.seconds - s->heard_at > h->timeout) {
        return FAIL(TRGA_ERROR_RANK,
                    "%s is lost: it has been silent for %g s, so it is frozen or cut off",
                    s->name.chars, h->timeout);
    }
    if (h->leaver != NULL && s->work > h->leaver->work) {
        return FAIL(
            TRGA_ERROR_RANK,
            "%s has left, while %s has more work for it; all the ranks must make the same calls",
            h->leaver->name.chars, s->name.chars);
    }
    return TRGA_OK;
}

/* ---- The thread ---- */

static trga_status hear(hub *h, seat *s, const frame *f) {
    switch (f->kind) {
    case FRAME_BEAT:
        s->work = f->number;
        return TRGA_OK;
    case FRAME_LEAVE:
        s->work = f->number;
        h->leaver = h->leaver != NULL ? h->leaver : s;
        return offer(h, s, f);
    case FRAME_OFFER:
        return offer(h, s, f);
    case FRAME_PUT:
        return put(h, f);
    case FRAME_GET:
        return get(h, s, f->text);
    case FRAME_SUSPECT:
        open_inquiry(h, s, f->text);
        return TRGA_OK;
    case FRAME_ANSWER:
        s->answer = f->number != 0 || s->answer == WAITING ? WAITING : BUSY;
        return TRGA_OK;
    case FRAME_FAILURE:
        return FAIL(TRGA_ERROR_RANK, "%s failed: %s", s->name.chars, f->text);
    default:
        return FAIL(TRGA_ERROR_RANK, "%s sent a message out of turn", s->name.chars);
    }
}

/* Returns whether any channel is still open. */
static bool serve_channels(hub *h, double seconds) {
    bool open = false;
    for (int rank = 0; rank < h->size; rank++) {
        h->interests[rank] = channel_interest(&h->seats[rank].channel);
        open = open || h->interests[rank].fd >= 0;
    }
    bool ready = open && sockets_poll(h->interests, h->size, seconds, &h->watch);
    for (int rank = 0; ready && rank < h->size; rank++) {
        if (h->interests[rank].revents != 0) {
            channel_serve(&h->seats[rank].channel);
            h->seats[rank].heard_at = h->watch.seconds;
        }
    }
    return open;
}

/* All that has arrived is heard before anyone is missed, so that last words count. */
static trga_status relay(hub *h) {
    for (double beat_at = 0;;) {
        frame f;
        for (seat *s = h->seats; s < h->seats + h->size; s++) {
            while (!h->over && channel_take(&f, &s->channel)) {
                TRY(hear(h, s, &f));
            }
        }
        if (h->over) {
            return TRGA_OK;
        }
        for (const seat *s = h->seats; s < h->seats + h->size; s++) {
            TRY(check_seat(h, s));
        }
        bool inquiring = h->suspicion.status != TRGA_OK;
        TRY(inquiring && h->watch.seconds >= h->inquiry_ends_at ? close_inquiry(h) : TRGA_OK);
        if (h->watch.seconds >= beat_at) {
            tell_all(h, &(frame){.kind = FRAME_BEAT});
            beat_at = h->watch.seconds + beat_seconds(h->timeout);
        }
        (void)serve_channels(h, fmin(beat_at, inquiring ? h->inquiry_ends_at : beat_at) -
                                    h->watch.seconds);
    }
}

/* To close a socket that has unread bytes resets it, which may lose the last that were sent. */
static void linger(hub *h) {
    double end = h->watch.seconds + LINGER_SECONDS;
    while (h->watch.seconds < end && serve_channels(h, end - h->watch.seconds)) {
        for (seat *s = h->seats; s < h->seats + h->size; s++) {
            s->channel.in.first = s->channel.in.end = 0;
        }
    }
}

static void *run(void *argument) {
    hub *h = argument;
    if (relay(h) != TRGA_OK) {
        tell_all(h, &(frame){FRAME_FAILURE, .text = trga_error_message()});
    }
    linger(h);
    for (int rank = 0; rank < h->size; rank++) {
        channel_close(&h->seats[rank].channel);
    }
    return NULL;
}

trga_status hub_start(hub **started, guest *guests, int size, double timeout) {
    hub *h = memory_allocate(1, sizeof *h + (size_t)size * (sizeof(seat) + sizeof(struct pollfd)));
    if (h == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    h->size = size;
    h->timeout = timeout;
    h->interests = (struct pollfd *)(void *)(h->seats + size);
    for (int rank = 0; rank < size; rank++) {
        seat *s = &h->seats[rank];
        s->channel = guests[rank].channel;
        text_append(s->name.chars, sizeof s->name.chars, "rank %d (%s)", rank,
                    guests[rank].host.chars);
    }
    trga_status status = thread_start(&h->thread, run, h);
    if (status != TRGA_OK) {
        memory_free(h);
        return status;
    }
    for (int rank = 0; rank < size; rank++) {
        guests[rank].channel = NO_CHANNEL;
    }
    *started = h;
    return TRGA_OK;
}

void hub_free(hub *h) {
    if (h != NULL) {
        pthread_join(h->thread, NULL);
        arena_release(&h->parts);
        arena_release(&h->entries);
        memory_free(h);
    }
}
