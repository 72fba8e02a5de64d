#include "cuda/sim/work.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/graph.h"
#include "cuda/sim/memory.h"

enum { HANG_SECONDS = 120 };

typedef struct work {
    struct work *next;
    task task;
    sim_stream *stream;
    sim_clock clock; /* itself included */
    bool begun;
    alignas(max_align_t) char arguments[];
} work;

typedef struct use {
    const char *start, *end;
    const char *name;
    uint32_t number; /* of the work, in its stream */
    bool writes;
} use;

/* In order, since the host last waited for the stream. */
typedef struct use_log {
    use *items;
    size_t count, capacity;
} use_log;

static sim_stream streams[MOST_STREAMS];
static int slots_used;
static use_log logs[PINNED + 1][MOST_STREAMS]; /* by the memory's owner, and the stream */
static sim_clock done;
static sim_clock known_done; /* to any of the host's threads, whose own order is not followed */
static _Thread_local const work *running;

void clock_merge(sim_clock *into, const sim_clock *other) {
    for (int i = 0; i < MOST_STREAMS; i++) {
        into->of[i] = into->of[i] > other->of[i] ? into->of[i] : other->of[i];
    }
}

/* ---- Streams ---- */

/* A slot's numbers go on from its last stream's. */
sim_stream *stream_open(int device) {
    for (int i = 0; i < MOST_STREAMS; i++) {
        if (!streams[i].exists && streams[i].first == NULL) {
            streams[i] = (sim_stream){.exists = true, .device = device};
            streams[i].clock.of[i] = done.of[i];
            slots_used = i < slots_used ? slots_used : i + 1;
            return &streams[i];
        }
    }
    sim_violation("more than %d streams exist at once", MOST_STREAMS);
}

void stream_close(sim_stream *s) {
    s->exists = false;
    for (int lane = 0; lane < MOST_LANES; lane++) {
        if (s->branches[lane] != NULL) {
            s->branches[lane]->exists = false;
        }
    }
}

sim_stream *stream_checked(cudaStream_t queue, const char *call) {
    if ((uintptr_t)queue - (uintptr_t)streams >= sizeof streams || !queue->exists) {
        sim_violation("%s on the default stream, or one that does not exist", call);
    }
    return queue;
}

int stream_slot(const sim_stream *s) {
    return (int)(s - streams);
}

void stream_push(sim_stream *s, const task *what) {
    work *w = must_allocate(sizeof *w + what->size);
    clock_merge(&s->clock, &known_done);
    s->clock.of[stream_slot(s)]++;
    w->task = *what;
    w->stream = s;
    w->clock = s->clock;
    if (what->size > 0) {
        memcpy(w->arguments, what->arguments, what->size);
    }
    *(s->first == NULL ? &s->first : &s->last->next) = w;
    s->last = w;
}

void stream_submit(sim_stream *s, const task *what) {
    s->has_launched |= !what->is_copy;
    if (s->capture != NULL) {
        capture_task(s, what);
    } else {
        counted.launches += !what->is_copy;
        stream_push(s, what);
    }
}

static void launch(cudaStream_t queue, const task *what) {
    LOCKED;
    if (stream_checked(queue, what->name)->device != sim_device()) {
        sim_violation("%s on a stream of device %d, while device %d is current", what->name,
                      queue->device, sim_device());
    }
    stream_submit(queue, what);
}

void sim_enqueue(cudaStream_t queue, const char *name, void (*run)(const void *arguments),
                 const void *arguments, size_t size) {
    launch(queue, &(task){.name = name, .run = run, .arguments = arguments, .size = size});
}

void sim_enqueue_blocking(cudaStream_t queue, const char *name,
                          bool (*attempt)(void *arguments, bool first), const void *arguments,
                          size_t size) {
    launch(queue, &(task){.name = name, .attempt = attempt, .arguments = arguments, .size = size});
}

/* ---- Running ---- */

static bool is_done(const sim_clock *point, int except) {
    for (int i = 0; i < slots_used; i++) {
        if (i != except && done.of[i] < point->of[i]) {
            return false;
        }
    }
    return true;
}

/* Whether anything happened. */
static bool run_next(sim_stream *s) {
    work *w = s->first;
    if (w == NULL || !is_done(&w->clock, stream_slot(s))) {
        return false;
    }
    bool first = !w->begun;
    bool finished = true;
    w->begun = true;
    running = w;
    if (w->task.run != NULL) {
        w->task.run(w->arguments);
    } else {
        finished = w->task.attempt(w->arguments, first);
    }
    running = NULL;
    if (finished) {
        done.of[stream_slot(s)]++;
        s->first = w->next;
        free(w);
    }
    return first || finished;
}

void sim_advance(void) {
    LOCKED;
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i < slots_used; i++) {
            while (run_next(&streams[i])) {
                moved = true;
            }
        }
        if (moved) {
            announce_news();
        }
    }
    memory_close();
}

/* Uses that nothing still to run can race with. */
static void forget_uses(void) {
    for (int slot = 0; slot < slots_used; slot++) {
        uint32_t safe = known_done.of[slot];
        for (const sim_stream *s = streams; s < streams + slots_used; s++) {
            safe = s->first != NULL && s->first->clock.of[slot] < safe ? s->first->clock.of[slot]
                                                                       : safe;
        }
        for (int owner = 0; owner <= PINNED; owner++) {
            use_log *log = &logs[owner][slot];
            if (log->count > 0 && log->items[log->count - 1].number <= safe) {
                log->count = 0;
            }
        }
    }
}

bool poll_for(const sim_clock *point) {
    if (!is_done(point, -1)) {
        counted.waits++;
        sim_advance();
    }
    if (!is_done(point, -1)) {
        return false;
    }
    clock_merge(&known_done, point);
    forget_uses();
    return true;
}

void wait_for(const sim_clock *point) {
    sim_clock fixed = *point; /* other threads run meanwhile */
    while (!poll_for(&fixed)) {
        if (!sleep_until_news(HANG_SECONDS)) {
            sim_violation("the host waits, with no deadline, for work that cannot finish");
        }
    }
}

void wait_for_device(int device) {
    sim_clock all = {0};
    for (const sim_stream *s = streams; s < streams + slots_used; s++) {
        if (s->device == device) {
            clock_merge(&all, &s->clock);
        }
    }
    wait_for(&all);
}

/* ---- Uses of memory ---- */

const char *running_name(void) {
    return running != NULL ? running->task.name : NULL;
}

int running_device(void) {
    return running->stream->device;
}

void check_owner(int owner) {
    int device = running_device();
    if (owner != device && owner != PINNED && !running->task.is_copy &&
        !visible_gpus[device].reaches[owner]) {
        sim_violation("%s on device %d was given memory of another device, %d", running_name(),
                      device, owner);
    }
}

static void check_races(const use *new, int owner) {
    for (int slot = 0; slot < slots_used; slot++) {
        const use_log *log = &logs[owner][slot];
        for (size_t i = log->count; i > 0 && log->items[i - 1].number > running->clock.of[slot];) {
            const use *old = &log->items[--i];
            if (old->start < new->end &&new->start < old->end && (old->writes || new->writes)) {
                sim_violation("missing stream dependency: %s %s what %s %s on another stream, and "
                              "no event orders them",
                              new->name, new->writes ? "writes" : "reads", old->name,
                              old->writes ? "writes" : "reads");
            }
        }
    }
}

static void declare(const char *start, size_t bytes, bool writes) {
    if (running == NULL) {
        sim_violation("the host touched device memory at %p", (const void *)start);
    }
    allocation *a = allocation_near(start);
    if (a == NULL) {
        sim_violation("%s was given %p, which is not device memory", running_name(),
                      (const void *)start);
    }
    check_owner(a->owner);
    if (start < a->start || bytes > a->bytes || (size_t)(start - a->start) > a->bytes - bytes) {
        sim_violation("%s %s out of bounds: %zu bytes from offset %td of an allocation of %zu",
                      running_name(), writes ? "writes" : "reads", bytes, start - a->start,
                      a->bytes);
    }
    memory_open(a);
    int slot = stream_slot(running->stream);
    use new = {start, start + bytes, running_name(), running->clock.of[slot], writes};
    check_races(&new, a->owner);
    use_log *log = &logs[a->owner][slot];
    log->items = with_room(log->items, &log->capacity, log->count, sizeof new);
    log->items[log->count++] = new;
}

const void *sim_read(const void *memory, size_t bytes) {
    if (bytes > 0) {
        declare(memory, bytes, false);
    }
    return memory;
}

void *sim_write(void *memory, size_t bytes) {
    if (bytes > 0) {
        declare(memory, bytes, true);
    }
    return memory;
}
