#include "comm/relay/relay.h"

#include <math.h>
#include <sched.h>
#include <time.h>

#include "base/system.h"
#include "comm/collective.h"
#include "comm/relay/courier.h"

#define WATCH_SECONDS 0.1
#define SPIN_SECONDS 5e-3 /* as far as ranks that do the same work drift apart in a step */
#define BRIEF_SPIN_SECONDS 20e-6
#define PARTING_SECONDS 10.0

typedef struct errand {
    collective what;
    event *ready; /* on a GPU, the point in the rank's stream at which it was started */
    struct errand *next;
} errand;

typedef struct relay {
    communicator base;
    transport transport;
    wire_group group;
    lifeline line;
    bool crowded;
    arena arrays;
    courier courier;

    monitor lock;                 /* over this paragraph */
    errand *first, *last, *spare; /* those that are not done, and those to use again */
    ticket started, done;
    ticket released; /* the last that does not wait for the next to start */
    bool open, busy, closing;
    saved_error failure;

    /* Of the thread that is `busy`. */
    bool on_rank_thread;
    unsigned paused_round;
    double paused_since;

    /* Of the rank's thread. */
    atomic_bool awaited;
    unsigned watched_round;
    double watched_at, stalled;

    /* Under `all_lock`. */
    struct relay *next;
    bool interruptible, parting;
} relay;

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER;
static relay *all_relays; /* whose threads run */

static void nap(double seconds) {
    (void)nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}

static bool halted(relay *r) {
    return atomic_load(&r->courier.depot.sealed);
}

/* ---- Failure ---- */

/* A process is one rank, so all its communicators fail together. */
static void relays_halt(void) {
    pthread_mutex_lock(&all_lock);
    for (relay *r = all_relays; r != NULL; r = r->next) {
        depot_seal(&r->courier.depot);
    }
    pthread_mutex_unlock(&all_lock);
}

/* With the lock held, on the rank's thread. A suspension counts as a second at most. */
static trga_status watch(relay *r) {
    double now = system_seconds();
    unsigned round = atomic_load(&r->courier.rounds);
    r->stalled = round == r->watched_round ? r->stalled + fmin(now - r->watched_at, 1) : 0;
    r->watched_round = round;
    r->watched_at = now;
    TRY(r->line.confer(r->line.user, TRGA_OK));
    if (r->stalled > r->line.timeout) {
        return FAIL(TRGA_ERROR_RANK, "rank %d waited %g s for the others in %s, over %s",
                    r->group.world_rank, r->line.timeout,
                    r->first != NULL ? collective_text(&r->first->what).chars : "connecting",
                    r->courier.wire->library);
    }
    return halted(r) ? FAIL(TRGA_ERROR_RANK, "rank %d has failed before", r->group.world_rank)
                     : TRGA_OK;
}

/* Gives up the lock, and returns the first cause of any rank's failure if this one has failed. */
static trga_status conclude(relay *r) {
    trga_status status = error_restore(&r->failure);
    monitor_unlock(&r->lock);
    if (status == TRGA_OK) {
        return TRGA_OK;
    }
    relays_halt();
    trga_status heard = r->line.confer(r->line.user, TRGA_OK);
    heard = heard != TRGA_OK ? heard : r->line.confer(r->line.user, status);
    return heard != TRGA_OK ? heard : status;
}

/* ---- Carrying ---- */

/* It spins only on a core that the rank has left free by waiting. */
static bool pause_between_polls(void *user) {
    relay *r = user;
    double now = system_seconds();
    unsigned round = atomic_load(&r->courier.rounds);
    if (round != r->paused_round || r->paused_since == 0) {
        r->paused_round = round;
        r->paused_since = now;
    }
    if (r->on_rank_thread && now - r->watched_at > WATCH_SECONDS) {
        monitor_lock(&r->lock);
        error_save(&r->failure, watch(r));
        bool failed = r->failure.status != TRGA_OK;
        monitor_unlock(&r->lock);
        if (failed) {
            return false;
        }
    }
    double waited = now - r->paused_since;
    bool has_core = atomic_load(&r->awaited) && !r->crowded;
    if (waited > (has_core ? SPIN_SECONDS : BRIEF_SPIN_SECONDS)) {
        nap(fmin(waited / 8, 1e-3));
    } else if (r->crowded || waited > BRIEF_SPIN_SECONDS) {
        (void)sched_yield();
    }
    return !halted(r);
}

static trga_status carry(relay *r, const collective *batch, int count, event *ready) {
    stream *copies = r->courier.depot.copies;
    if (copies != NULL) {
        TRY(stream_backend(copies)->event_await(copies, ready));
        TRY(stream_backend(copies)->synchronize(copies));
    }
    return courier_carry(&r->courier, batch, count);
}

static bool has_work(relay *r) {
    return r->done < r->released && !r->busy && r->failure.status == TRGA_OK && !halted(r);
}

/* With the lock held, which it gives up meanwhile. */
static void carry_next(relay *r, bool on_rank_thread) {
    collective batch[COURIER_MOST_TOGETHER];
    int count = 0;
    errand *last = r->first;
    for (; (batch[count++] = last->what).with_next; last = last->next) {
    }
    r->busy = true;
    r->on_rank_thread = on_rank_thread;
    monitor_unlock(&r->lock);
    trga_status status = carry(r, batch, count, last->ready);
    monitor_lock(&r->lock);
    r->busy = false;
    error_save(&r->failure, status);
    errand *rest = last->next;
    last->next = r->spare;
    r->spare = r->first;
    r->first = rest;
    r->done += (ticket)count;
}

/* With the lock held. Waits until the channel is open and has carried `last`, or a failure. */
static void await(relay *r, ticket last) {
    r->watched_at = system_seconds();
    r->stalled = 0;
    atomic_store(&r->awaited, true);
    while (r->failure.status == TRGA_OK && (!r->open || r->done < last)) {
        double seconds = WATCH_SECONDS;
        if (r->courier.wire->polls && has_work(r)) {
            carry_next(r, true);
        } else if (halted(r) || !monitor_wait_for(&r->lock, &seconds) ||
                   system_seconds() - r->watched_at > WATCH_SECONDS) {
            error_save(&r->failure, watch(r));
        }
    }
    atomic_store(&r->awaited, false);
    if (has_work(r)) {
        monitor_notify(&r->lock);
    }
}

/* ---- The transport ---- */

static trga_status enqueue(relay *r, stream *s, const collective *what) {
    ticket held = r->started - r->released;
    if (held == COURIER_MOST_TOGETHER ||
        (!collective_is_pairwise(what) && (what->with_next || held > 0))) {
        return FAIL(TRGA_ERROR_INTERNAL, "only up to %d sends and receives can start together",
                    COURIER_MOST_TOGETHER);
    }
    if (r->spare == NULL && (r->spare = arena_allocate(&r->arrays, 1, sizeof(errand))) == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    errand *added = r->spare;
    if (r->courier.depot.copies != NULL) {
        TRY(added->ready == NULL ? stream_backend(s)->event_create(&added->ready, s->device)
                                 : TRGA_OK);
        TRY(stream_backend(s)->event_record(s, added->ready));
    }
    r->spare = added->next;
    *added = (errand){.what = *what, .ready = added->ready};
    *(r->first != NULL ? &r->last->next : &r->first) = added;
    r->last = added;
    r->started++;
    r->released = what->with_next ? r->released : r->started;
    if (!what->blocking || !r->courier.wire->polls) {
        monitor_notify(&r->lock);
    }
    return TRGA_OK;
}

static trga_status start(ticket *started, communicator *c, stream *s, const collective *what) {
    relay *r = (relay *)c;
    monitor_lock(&r->lock);
    error_save(&r->failure, r->failure.status == TRGA_OK ? enqueue(r, s, what) : TRGA_OK);
    *started = r->started;
    return conclude(r);
}

/* The results are in the device's memory by then, so the stream has nothing to wait for. */
static trga_status finish(communicator *c, stream *s, ticket last) {
    (void)s;
    relay *r = (relay *)c;
    monitor_lock(&r->lock);
    if (last > r->released) {
        error_save(&r->failure, FAIL(TRGA_ERROR_INTERNAL,
                                     "a send or receive is finished before its partner starts"));
    }
    await(r, last);
    return conclude(r);
}

/* ---- Lifetime ---- */

static void destroy_events(errand *list) {
    for (errand *e = list; e != NULL; e = e->next) {
        if (e->ready != NULL) {
            e->ready->device->backend->event_destroy(e->ready);
            e->ready = NULL;
        }
    }
}

static void free_device_parts(relay *r) {
    static void *volatile kept_by_library;
    destroy_events(r->first);
    destroy_events(r->spare);
    if (r->courier.wire_failed && r->courier.wire->polls && r->courier.depot.memory != NULL) {
        kept_by_library = r->courier.depot.memory;
        r->courier.depot.memory = NULL;
    }
    depot_free(&r->courier.depot);
    (void)kept_by_library;
}

static void relay_free(relay *r) {
    free_device_parts(r);
    monitor_destroy(&r->lock);
    arena_release(&r->arrays);
    memory_free(r);
}

static void set_interruptible(relay *r, bool interruptible) {
    pthread_mutex_lock(&all_lock);
    r->interruptible = interruptible && r->courier.wire->interrupt != NULL;
    pthread_mutex_unlock(&all_lock);
}

static void unlist(relay *r) {
    pthread_mutex_lock(&all_lock);
    relay **link = &all_relays;
    while (*link != r) {
        link = &(*link)->next;
    }
    *link = r->next;
    relay_free(r);
    pthread_mutex_unlock(&all_lock);
}

/* The thread owns the relay, so that nobody has to wait for it. */
static void *serve(void *argument) {
    relay *r = argument;
    const wire *w = r->courier.wire;
    wire_error error;
    wire_channel *channel = r->courier.channel = w->open(&r->group, &error);
    set_interruptible(r, channel != NULL);
    monitor_lock(&r->lock);
    r->open = channel != NULL;
    error_save(&r->failure, r->open ? TRGA_OK
                                    : FAIL(TRGA_ERROR_DEVICE, "%s cannot connect the ranks: %s",
                                           w->library, error.text));
    monitor_notify(&r->lock);
    while (!r->closing) {
        if (has_work(r)) {
            carry_next(r, false);
            monitor_notify(&r->lock);
        } else {
            monitor_wait(&r->lock);
        }
    }
    monitor_unlock(&r->lock);
    if (channel != NULL && w->linger != NULL && !halted(r)) {
        w->linger(channel);
    }
    set_interruptible(r, false);
    if (channel != NULL) {
        w->close(channel);
    }
    unlist(r);
    return NULL;
}

static void disconnect(communicator *c) {
    relay *r = (relay *)c;
    monitor_lock(&r->lock);
    if (r->done < r->started) {
        depot_seal(&r->courier.depot);
    }
    monitor_unlock(&r->lock);

    pthread_mutex_lock(&all_lock);
    r->parting = true;
    if (r->interruptible && halted(r)) {
        r->courier.wire->interrupt(r->courier.channel);
    }
    monitor_lock(&r->lock);
    if (!r->busy) {
        free_device_parts(r); /* now, since a driver may be gone by the time the thread ends */
    }
    r->closing = true;
    monitor_notify(&r->lock);
    monitor_unlock(&r->lock);
    pthread_mutex_unlock(&all_lock);
}

static trga_status set_up(relay *r, const wire *w, stream *s, const network_group *group) {
    r->group = (wire_group){
        .name = arena_copy_string(&r->arrays, group->name),
        .serial = group->serial,
        .members = arena_copy(&r->arrays, group->members, (size_t)group->size, sizeof(int)),
        .rank = group->rank,
        .size = group->size,
        .world_rank = group->world_rank,
        .world_size = group->world_size,
        .address = arena_copy_string(&r->arrays, group->address),
        .put = group->put,
        .get = group->get,
        .pause = pause_between_polls,
        .user = r};
    if (r->group.name == NULL || r->group.members == NULL || r->group.address == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(courier_init(&r->courier, w, &r->group, s != NULL ? s->device : NULL, &r->arrays));
    pthread_t thread;
    pthread_mutex_lock(&all_lock);
    trga_status status = thread_start(&thread, serve, r);
    if (status == TRGA_OK) {
        pthread_detach(thread);
        r->next = all_relays;
        all_relays = r;
    }
    pthread_mutex_unlock(&all_lock);
    return status;
}

trga_status relay_connect(communicator **made, const char *name, const wire *w, stream *s,
                          const network_group *group) {
    *made = NULL;
    relay *r = NULL;
    TRY(ALLOCATE(r, 1));
    r->transport =
        (transport){.name = name, .start = start, .finish = finish, .disconnect = disconnect};
    r->base = (communicator){&r->transport, group->rank, group->size};
    r->line = group->line;
    r->crowded = group->crowded;
    trga_status status = monitor_init(&r->lock, false);
    if (status != TRGA_OK) {
        memory_free(r);
        return status;
    }
    if ((status = set_up(r, w, s, group)) != TRGA_OK) {
        relay_free(r);
        return status;
    }
    if ((status = finish(&r->base, s, 0)) != TRGA_OK) {
        disconnect(&r->base);
        return status;
    }
    *made = &r->base;
    return TRGA_OK;
}

/* ---- The end of a world ---- */

/* Whether any relay that has been disconnected still has its thread. */
static bool any_parting(bool interrupt) {
    bool found = false;
    pthread_mutex_lock(&all_lock);
    for (relay *r = all_relays; r != NULL; r = r->next) {
        found = found || r->parting;
        if (interrupt && r->interruptible) {
            r->courier.wire->interrupt(r->courier.channel);
        }
    }
    pthread_mutex_unlock(&all_lock);
    return found;
}

static void await_parting(double seconds) {
    double end = system_seconds() + seconds;
    while (any_parting(false) && system_seconds() < end) {
        nap(1e-3);
    }
}

void relays_end(bool orderly) {
    await_parting(orderly ? PARTING_SECONDS : 0);
    relays_halt();
    await_parting(any_parting(true) ? 3 * WATCH_SECONDS : 0);
}

static atomic_bool wire_ended;

static void *end_wire(void *w) {
    ((const wire *)w)->end();
    atomic_store(&wire_ended, true);
    return NULL;
}

void relay_end_wire(const wire *w) {
    pthread_t thread;
    atomic_store(&wire_ended, false);
    if (w->end != NULL && thread_start(&thread, end_wire, (void *)w) == TRGA_OK) {
        pthread_detach(thread);
        double end = system_seconds() + 3 * PARTING_SECONDS;
        while (!atomic_load(&wire_ended) && system_seconds() < end) {
            nap(1e-3);
        }
    }
}
