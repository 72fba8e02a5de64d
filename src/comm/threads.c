/* Matches the collectives that threads post, shares out their chunks, and explains failures. */
#include "comm/threads.h"

#include "base/thread.h"
#include "comm/collective.h"

typedef struct endpoint endpoint;

/* One rank's call, from `start` to `finish`. */
typedef struct post {
    collective what;
    bool moves; /* or else it is only to be agreed on */
    ticket ticket;
    event *ready;      /* the work that its rank had queued before it */
    struct post *next; /* in its rank's queue, or among its spares */
    enum { UNMATCHED, MATCHED, DONE } state;

    /* While MATCHED, the posts of a collective are chained in the order of collective_calls. */
    struct post *head;
    struct post *partner;

    /* Kept in the head. Even a collective without elements has one chunk, which orders streams. */
    range unclaimed; /* the next chunk */
    bool all_claimed;
    int movers; /* ranks that are at work on a chunk */
} post;

struct endpoint {
    communicator communicator;
    thread_group *group;
    const device *device;
    int number;          /* that messages know it by */
    event *moved;        /* follows the last chunk that this rank has moved */
    post *queue;         /* oldest first */
    const post *awaited; /* while it sleeps in `finish` */
    bool left;

    /* The rest is for the rank's own thread, and needs no lock. */
    ticket started;
    post *spares;
    arena posts;
};

struct thread_group {
    monitor monitor;
    double timeout;
    int size;
    int movers;
    int left;
    int stuck; /* ranks that have found nothing to do since the last change */
    saved_error failure;
    bool failure_is_final;
    const endpoint *culprit; /* if the failure is one rank's own */
    endpoint ranks[];
};

static void announce_change(thread_group *group) {
    group->stuck = 0;
    monitor_notify(&group->monitor);
}

/* ---- Failure -------------------------------------------------------------------------------- */

static short_text rank_text(const endpoint *e) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "rank %d (%s)", e->number, e->device->name);
    return text;
}

static bool has_failed(const thread_group *group) {
    return group->failure.status != TRGA_OK;
}

/* Does nothing for TRGA_OK, or for an echo of an earlier failure. */
static void fail_group(thread_group *group, const endpoint *culprit, trga_status status) {
    if (status != TRGA_OK && !has_failed(group)) {
        error_save(&group->failure, status);
        group->culprit = culprit;
        announce_change(group);
    }
}

static trga_status restore_failure(const thread_group *group, bool name_the_rank) {
    trga_status status = error_restore(&group->failure);
    if (name_the_rank && group->culprit != NULL) {
        error_prefix("%s failed", rank_text(group->culprit).chars);
    }
    return status;
}

static trga_status failure_for(const endpoint *self) {
    bool own = self->group->culprit == self;
    trga_status status = restore_failure(self->group, !own);
    return own ? status : TRGA_ERROR_RANK;
}

static trga_status await_moves(const thread_group *group, stream *s) {
    for (int rank = 0; rank < group->size; rank++) {
        TRY(stream_backend(s)->event_await(s, group->ranks[rank].moved));
    }
    return TRGA_OK;
}

/* Nobody claims a chunk after a failure, so this waits only for those that are under way. */
static trga_status withdraw(endpoint *self, stream *s) {
    thread_group *group = self->group;
    while (group->movers > 0) {
        monitor_wait(&group->monitor);
    }
    (void)await_moves(group, s);
    monitor_unlock(&group->monitor); /* the stream's watch may confer */
    (void)stream_backend(s)->synchronize(s);
    monitor_lock(&group->monitor);
    return failure_for(self);
}

/* ---- Matching ------------------------------------------------------------------------------- */

static int member_count(const endpoint *self, const post *p) {
    return collective_is_pairwise(&p->what) ? 2 : self->group->size;
}

static endpoint *member(const endpoint *self, const post *p, int index) {
    if (collective_is_pairwise(&p->what)) {
        bool is_self = (index == 0) == (p->what.kind == COLLECTIVE_SEND);
        index = is_self ? self->communicator.rank : p->what.peer;
    }
    return &self->group->ranks[index];
}

/* The oldest unmatched post of member `index` that could belong with `p`, or NULL. Collectives of
 * all the ranks match in their order, and so do those from each sender to each receiver. */
static post *candidate(const endpoint *self, const post *p, int index) {
    bool pairwise = collective_is_pairwise(&p->what);
    collective_kind side = index == 0 ? COLLECTIVE_SEND : COLLECTIVE_RECEIVE;
    for (post *q = member(self, p, index)->queue; q != NULL; q = q->next) {
        if (q->state == UNMATCHED &&
            (pairwise ? q->what.kind == side &&
                            q->what.peer == member(self, p, 1 - index)->communicator.rank
                      : !collective_is_pairwise(&q->what))) {
            return q;
        }
    }
    return NULL;
}

/* A rank that `p` is waiting for, or NULL. One that has left comes first, then one that is busy. */
static const endpoint *absentee(const endpoint *self, const post *p) {
    const endpoint *absent = NULL;
    for (int i = 0; p->state == UNMATCHED && i < member_count(self, p); i++) {
        const endpoint *other = member(self, p, i);
        bool likelier =
            absent == NULL || (!absent->left && (other->left || absent->awaited != NULL));
        if (likelier && candidate(self, p, i) == NULL) {
            absent = other;
        }
    }
    return absent;
}

static collective_calls calls_of(const post *head, const collective *storage[TRGA_MAX_DEVICES]) {
    collective_calls calls = {storage, 0};
    for (const post *p = head; p != NULL; p = p->partner) {
        calls.of[calls.count++] = &p->what;
    }
    return calls;
}

static trga_status check_agreement(const endpoint *self, const post *p,
                                   const collective_calls *calls) {
    int odd = collective_dissenter(calls);
    if (odd < 0) {
        return TRGA_OK;
    }
    int other = collective_authority(calls);
    return FAIL(TRGA_ERROR_RANK, "the ranks disagree: %s called %s, but %s called %s",
                rank_text(member(self, p, odd)).chars, collective_text(calls->of[odd]).chars,
                rank_text(member(self, p, other)).chars, collective_text(calls->of[other]).chars);
}

/* If `p` is the last post that its collective lacked, makes that ready to be moved. */
static void match(endpoint *self, const post *p) {
    post *head = candidate(self, p, 0);
    post *last = head;
    for (int i = 1; last != NULL && i < member_count(self, p); i++) {
        last = last->partner = candidate(self, p, i);
    }
    if (last == NULL) {
        return;
    }
    for (post *q = head; q != NULL; q = q->partner) {
        q->state = MATCHED;
        q->head = head;
    }
    const collective *storage[TRGA_MAX_DEVICES];
    collective_calls calls = calls_of(head, storage);
    fail_group(self->group, NULL, check_agreement(self, p, &calls));
    if (!has_failed(self->group)) {
        head->unclaimed = head->moves ? collective_chunk(&calls, 0) : (range){0, 0};
        announce_change(self->group);
    }
}

/* A rank owns its posts, so when it allocates depends on its own calls and never on timing. */
static trga_status prepare_post(endpoint *self, stream *s) {
    if (self->spares == NULL) {
        post *p = arena_allocate(&self->posts, 1, sizeof *p);
        if (p == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        TRY(stream_backend(s)->event_create(&p->ready, self->device));
        self->spares = p;
    }
    return stream_backend(s)->event_record(s, self->spares->ready);
}

static trga_status add_post(ticket *started, communicator *c, stream *s, const collective *what,
                            bool moves) {
    endpoint *self = (endpoint *)c;
    thread_group *group = self->group;
    trga_status status = prepare_post(self, s);
    monitor_lock(&group->monitor);
    fail_group(group, self, status);
    if (!has_failed(group)) {
        post *p = self->spares;
        self->spares = p->next;
        *started = ++self->started;
        *p = (post){.what = *what, .moves = moves, .ticket = *started, .ready = p->ready};
        post **end = &self->queue;
        while (*end != NULL) {
            end = &(*end)->next;
        }
        *end = p;
        match(self, p);
    }
    status = has_failed(group) ? withdraw(self, s) : TRGA_OK;
    monitor_unlock(&group->monitor);
    return status;
}

static trga_status start(ticket *started, communicator *c, stream *s, const collective *what) {
    return add_post(started, c, s, what, true);
}

/* ---- Finishing ------------------------------------------------------------------------------ */

static post *claimable(const endpoint *self) {
    for (const post *p = self->queue; p != NULL; p = p->next) {
        if (p->state == MATCHED && !p->head->all_claimed) {
            return p->head;
        }
    }
    return NULL;
}

static trga_status await_posts(const post *head, stream *s) {
    for (const post *p = head; p != NULL; p = p->partner) {
        TRY(stream_backend(s)->event_await(s, p->ready));
    }
    return TRGA_OK;
}

/* Gives up the lock while the data moves. */
static void move_chunk(endpoint *self, stream *s, post *head) {
    thread_group *group = self->group;
    const collective *storage[TRGA_MAX_DEVICES];
    collective_calls calls = calls_of(head, storage);
    range chunk = head->unclaimed;
    head->unclaimed = head->moves ? collective_chunk(&calls, chunk.first + chunk.count) : chunk;
    head->all_claimed = head->unclaimed.count == 0;
    head->movers++;
    group->movers++;

    monitor_unlock(&group->monitor);
    trga_status status = await_posts(head, s);
    if (status == TRGA_OK) {
        status = collective_move(s, &calls, chunk);
    }
    monitor_lock(&group->monitor);

    fail_group(group, self, status);
    fail_group(group, self, stream_backend(s)->event_record(s, self->moved));
    head->movers--;
    group->movers--;
    if (has_failed(group)) {
        announce_change(group);
    } else if (head->all_claimed && head->movers == 0) {
        for (post *p = head; p != NULL; p = p->partner) {
            p->state = DONE;
        }
        announce_change(group);
    }
}

/* Blames the rank at the end of the line, if the one that is missing waits for another itself. */
static trga_status explain_timeout(const endpoint *waiter) {
    const endpoint *absent = absentee(waiter, waiter->awaited);
    for (int hops = 0; hops < waiter->group->size && absent->awaited != NULL; hops++) {
        const endpoint *further = absentee(absent, absent->awaited);
        if (further != NULL) {
            waiter = absent;
            absent = further;
        }
    }
    return FAIL(TRGA_ERROR_RANK,
                "%s did not arrive within %g s, while %s waited in %s; raise the timeout if it is "
                "only slow",
                rank_text(absent).chars, waiter->group->timeout, rank_text(waiter).chars,
                collective_text(&waiter->awaited->what).chars);
}

/* Sleeps until something changes, unless nothing ever can. */
static trga_status await_change(endpoint *self, double *patience) {
    thread_group *group = self->group;
    const endpoint *absent = absentee(self, self->awaited);
    if (absent == NULL) { /* other ranks are moving its last chunks */
        monitor_wait(&group->monitor);
        return TRGA_OK;
    }
    if (absent->left) {
        return FAIL(TRGA_ERROR_RANK, "%s has returned, while %s waits for it in %s",
                    rank_text(absent).chars, rank_text(self).chars,
                    collective_text(&self->awaited->what).chars);
    }
    if (++group->stuck + group->left == group->size) {
        return FAIL(TRGA_ERROR_RANK, "the ranks wait for each other: %s in %s, and %s in %s",
                    rank_text(self).chars, collective_text(&self->awaited->what).chars,
                    rank_text(absent).chars, collective_text(&absent->awaited->what).chars);
    }
    return monitor_wait_for(&group->monitor, patience) ? TRGA_OK : explain_timeout(self);
}

static void retire_oldest(endpoint *self) {
    post *p = self->queue;
    self->queue = p->next;
    p->next = self->spares;
    self->spares = p;
}

static trga_status finish(communicator *c, stream *s, ticket last) {
    endpoint *self = (endpoint *)c;
    thread_group *group = self->group;
    double patience = group->timeout;
    trga_status status = TRGA_OK;
    monitor_lock(&group->monitor);
    while (status == TRGA_OK && self->queue != NULL && self->queue->ticket <= last) {
        post *work = NULL;
        if (self->queue->state == DONE) {
            retire_oldest(self);
            patience = group->timeout;
        } else if (has_failed(group)) {
            status = TRGA_ERROR_RANK;
        } else if ((work = claimable(self)) != NULL) {
            move_chunk(self, s, work);
        } else {
            self->awaited = self->queue;
            fail_group(group, NULL, await_change(self, &patience));
            self->awaited = NULL;
        }
    }
    if (status == TRGA_OK) {
        status = await_moves(group, s);
        fail_group(group, self, status);
    }
    if (status != TRGA_OK) {
        status = withdraw(self, s);
    }
    monitor_unlock(&group->monitor);
    return status;
}

const transport transport_threads = {.name = "threads", .start = start, .finish = finish};

/* ---- Beside another transport ---- */

trga_status thread_group_agree(communicator *c, stream *s, const collective *what) {
    ticket started = 0;
    TRY(add_post(&started, c, s, what, false));
    return finish(c, s, started);
}

static trga_status confer(void *user, trga_status own) {
    endpoint *self = user;
    thread_group *group = self->group;
    monitor_lock(&group->monitor);
    fail_group(group, own == TRGA_ERROR_RANK ? NULL : self, own);
    trga_status status = has_failed(group) ? failure_for(self) : TRGA_OK;
    monitor_unlock(&group->monitor);
    return status;
}

lifeline thread_group_lifeline(communicator *c) {
    thread_group *group = ((endpoint *)c)->group;
    monitor_lock(&group->monitor);
    group->failure_is_final = true;
    monitor_unlock(&group->monitor);
    return (lifeline){group->timeout, confer, c};
}

/* ---- The group ------------------------------------------------------------------------------ */

trga_status thread_group_create(thread_group **created, const device *const *devices, int size,
                                double timeout, bool crowded) {
    *created = NULL;
    thread_group *group = memory_allocate(1, sizeof *group + (size_t)size * sizeof(endpoint));
    if (group == NULL || monitor_init(&group->monitor, !crowded) != TRGA_OK) {
        memory_free(group);
        return TRGA_ERROR_MEMORY;
    }
    group->timeout = timeout;
    for (; group->size < size; group->size++) {
        endpoint *e = &group->ranks[group->size];
        *e = (endpoint){.communicator = {&transport_threads, group->size, size},
                        .group = group,
                        .device = devices[group->size],
                        .number = group->size};
        trga_status status = e->device->backend->event_create(&e->moved, e->device);
        if (status != TRGA_OK) {
            thread_group_free(group);
            return status;
        }
    }
    *created = group;
    return TRGA_OK;
}

static void retire_all(endpoint *e) {
    while (e->queue != NULL) {
        retire_oldest(e);
    }
}

void thread_group_free(thread_group *group) {
    if (group == NULL) {
        return;
    }
    for (endpoint *e = group->ranks; e < group->ranks + group->size; e++) {
        retire_all(e);
        for (const post *p = e->spares; p != NULL; p = p->next) {
            e->device->backend->event_destroy(p->ready);
        }
        e->device->backend->event_destroy(e->moved);
        arena_release(&e->posts);
    }
    monitor_destroy(&group->monitor);
    memory_free(group);
}

communicator *thread_group_communicator(thread_group *group, int rank) {
    return &group->ranks[rank].communicator;
}

void thread_group_number(thread_group *group, int rank, int number) {
    group->ranks[rank].number = number;
}

void thread_group_leave(communicator *c, stream *s, trga_status status) {
    endpoint *self = (endpoint *)c;
    thread_group *group = self->group;
    monitor_lock(&group->monitor);
    if (status == TRGA_OK && self->queue != NULL) {
        status = FAIL(TRGA_ERROR_INTERNAL, "it returned without finishing %s",
                      collective_text(&self->queue->what).chars);
    }
    fail_group(group, self, status);
    if (status != TRGA_OK) {
        (void)withdraw(self, s);
    }
    self->left = true;
    group->left++;
    announce_change(group);
    monitor_unlock(&group->monitor);
}

trga_status thread_group_reset(thread_group *group, bool name_the_rank) {
    trga_status status = restore_failure(group, name_the_rank);
    for (endpoint *e = group->ranks; e < group->ranks + group->size; e++) {
        retire_all(e);
        e->left = false;
    }
    group->left = 0;
    if (!group->failure_is_final) {
        group->failure.status = TRGA_OK;
        group->culprit = NULL;
    }
    return status;
}
