/* A stream keeps a list of commands, and runs them when it, or one that waits for it, must. */
#include "support/lazy_backend.h"

#include <pthread.h>
#include <string.h>

#include "backends/host.h"

typedef struct lazy_stream lazy_stream;

typedef struct lazy_event {
    event event;
    lazy_stream *stream; /* NULL until it is recorded */
    int position;
} lazy_event;

typedef struct command {
    enum { AWAIT, COPY, COMBINE } kind;
    lazy_event awaited;
    uint64_t bytes;
    combination what;
    device_memory *to[LAZY_MAX_DEVICES];
    const device_memory *from[LAZY_MAX_DEVICES];
} command;

struct lazy_stream {
    stream stream;
    arena arena;
    command *commands;
    int count;
    int done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static trga_status run_until(lazy_stream *s, int position) {
    for (; s != NULL && s->done < position; s->done++) {
        command *c = &s->commands[s->done];
        c->what.to = c->to;
        c->what.from = c->from;
        TRY(c->kind == AWAIT  ? run_until(c->awaited.stream, c->awaited.position)
            : c->kind == COPY ? host_copy(&s->stream, c->to[0], c->from[0], c->bytes)
                              : host_combine(&s->stream, &c->what));
    }
    return TRGA_OK;
}

static trga_status enqueue(stream *s, const command *c) {
    lazy_stream *lazy = (lazy_stream *)s;
    pthread_mutex_lock(&lock);
    command *added = ARENA_APPEND(&lazy->arena, lazy->commands, lazy->count);
    if (added != NULL) {
        *added = *c;
    }
    pthread_mutex_unlock(&lock);
    return added != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static trga_status stream_create(stream **created, const device *d, int threads, bool crowded) {
    (void)threads;
    (void)crowded;
    lazy_stream *s = NULL;
    TRY(ALLOCATE(s, 1));
    s->stream.device = d;
    *created = &s->stream;
    return TRGA_OK;
}

static void stream_destroy(stream *s) {
    arena_release(&((lazy_stream *)s)->arena);
    memory_free(s);
}

static trga_status synchronize(stream *s) {
    pthread_mutex_lock(&lock);
    trga_status status = run_until((lazy_stream *)s, ((lazy_stream *)s)->count);
    pthread_mutex_unlock(&lock);
    return status;
}

static trga_status event_create(event **created, const device *d) {
    lazy_event *e = NULL;
    TRY(ALLOCATE(e, 1));
    e->event.device = d;
    *created = &e->event;
    return TRGA_OK;
}

static trga_status event_record(stream *s, event *e) {
    *(lazy_event *)e = (lazy_event){*e, (lazy_stream *)s, ((lazy_stream *)s)->count};
    return TRGA_OK;
}

static trga_status event_await(stream *s, event *e) {
    return enqueue(s, &(command){.kind = AWAIT, .awaited = *(lazy_event *)e});
}

static trga_status copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes) {
    return enqueue(s, &(command){.kind = COPY, .bytes = bytes, .to = {to}, .from = {from}});
}

static trga_status combine(stream *s, const combination *what) {
    command c = {.kind = COMBINE, .what = *what};
    memcpy(c.to, what->to, (size_t)what->to_count * sizeof(void *));
    memcpy(c.from, what->from, (size_t)what->from_count * sizeof(void *));
    return enqueue(s, &c);
}

const backend backend_lazy = {
    .name = "lazy",
    .allocate = host_allocate,
    .release = host_release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_destroy = host_event_destroy,
    .event_record = event_record,
    .event_await = event_await,
    .copy = copy,
    .combine = combine,
};
