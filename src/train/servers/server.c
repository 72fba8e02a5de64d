#include "train/servers/server.h"

#include <string.h>

#include "base/system.h"

#define WATCH_SECONDS 0.1

/* At its end the fast workers wait for a slow one's last two batches, so a stretch lasts many. */
#define STRETCH_BATCHES 40.0
#define SHORTEST_STRETCH_SECONDS 1.0
#define LONGEST_STRETCH_SECONDS 60.0

/* With the lock held: sleeps until something may have changed, unless any rank has failed. */
static trga_status await_change(server *s, double *waited) {
    double seconds = WATCH_SECONDS;
    (void)monitor_wait_for(&s->lock, &seconds);
    *waited += WATCH_SECONDS - fmax(seconds, 0);
    TRY(commons_confer(s->commons, TRGA_OK));
    return *waited <= s->commons->options->timeout
               ? TRGA_OK
               : FAIL(TRGA_ERROR_RANK,
                      "server %d waited %g s for a worker; raise the timeout if it is only slow",
                      s->shard.server, s->commons->options->timeout);
}

#define AWAIT(s, condition)                                                                        \
    for (double waited_ = 0; !(condition);) {                                                      \
        TRY(await_change(s, &waited_));                                                            \
    }

/* ---- With the lock held ---- */

/* The last to arrive adds up the gradients. */
static trga_status pool_gradients(attendant *a, const note *asked, void *squares) {
    (void)asked;
    server *s = a->server;
    int64_t round = s->summed;
    if (++s->arrived == s->commons->workers) {
        TRY(shard_sum(&s->shard, s->inboxes, s->arrived));
        s->squares = shard_squares(&s->shard, s->inboxes[0]);
        s->arrived = 0;
        s->summed++;
    }
    AWAIT(s, s->summed > round);
    *(double *)squares = s->squares;
    return TRGA_OK;
}

static bool stretch_is_over(const server *s, const note *asked) {
    double length = fmax(SHORTEST_STRETCH_SECONDS,
                         fmin(STRETCH_BATCHES * s->longest_batch, LONGEST_STRETCH_SECONDS));
    return asked->wants_to_stop || atomic_load(&s->commons->job->model->interrupted) ||
           s->shard.state->diverged_step != 0 || system_seconds() - s->began_at > length;
}

static trga_status give_turn(attendant *a, const note *asked, void *reply) {
    server *s = a->server;
    sequencer *order = &s->sequencer;
    s->longest_batch = fmax(s->longest_batch, system_seconds() - a->entered_at);
    AWAIT(s, sequencer_may_grant(order, a->worker));
    if (stretch_is_over(s, asked)) {
        sequencer_stop(order);
    }
    int64_t turn = order->granted;
    applied_batch *record = &s->records[turn - s->first_turn];
    *record = (applied_batch){
        .batch = order->hands[a->worker].batch, .rows = asked->rows, .rank = a - s->attendants};
    record->staleness = sequencer_grant(order, a->worker);
    *(grant *)reply = (grant){turn, order->hands[a->worker].queued, sequencer_is_done(order)};
    return TRGA_OK;
}

static trga_status apply(attendant *a, const note *asked, void *unused) {
    (void)unused;
    server *s = a->server;
    AWAIT(s, s->applied == asked->turn);
    TRY(shard_apply(&s->shard, s->inboxes[a->worker], asked));
    if (s->records != NULL) {
        s->records[s->applied - s->first_turn].state = *s->shard.state;
    }
    s->applied++;
    return TRGA_OK;
}

static trga_status give_entry(attendant *a, const note *asked, void *version) {
    (void)asked;
    server *s = a->server;
    AWAIT(s, sequencer_may_enter(&s->sequencer, a->worker));
    sequencer_enter(&s->sequencer, a->worker);
    a->entered_at = system_seconds();
    *(int64_t *)version = s->sequencer.granted;
    return TRGA_OK;
}

/* In step, no update comes before every rank has the weights, so they need no copy. */
static trga_status ready_weights(attendant *a, const note *asked, void *state) {
    server *s = a->server;
    AWAIT(s, s->applied >= asked->version);
    *(update_state *)state = *s->shard.state;
    if (s->commons->is_async) {
        memcpy(s->inboxes[a->worker], s->shard.weights,
               (size_t)s->shard.blocks->server_floats * sizeof(float));
    }
    return TRGA_OK;
}

/* ---- An attendant ---- */

static trga_status locked(trga_status (*work)(attendant *, const note *, void *), attendant *a,
                          const note *asked, void *result) {
    monitor_lock(&a->server->lock);
    trga_status status = work(a, asked, result);
    monitor_notify(&a->server->lock);
    monitor_unlock(&a->server->lock);
    return status;
}

static trga_status reply(attendant *a, const void *data, size_t bytes) {
    TRY(link_send(&a->link, data, bytes));
    return link_finish(&a->link, a->link.last);
}

static trga_status take_push(attendant *a, const note *asked) {
    const server *s = a->server;
    const blocks *b = s->shard.blocks;
    float *inbox = s->inboxes[a->worker];
    for (const int *block = b->order; block < b->order + b->count; block++) {
        range elements = block_elements(b, *block);
        if (block_server(b, *block) == s->shard.server) {
            TRY(link_pass_gradient(&a->link, COLLECTIVE_RECEIVE,
                                   inbox + server_index(b, elements.first), elements.count,
                                   s->commons->options->bf16_gradients));
        }
    }
    TRY(link_finish(&a->link, a->link.last));
    double squares = s->commons->is_async ? shard_squares(&s->shard, inbox) : 0;
    TRY(s->commons->is_async ? TRGA_OK : locked(pool_gradients, a, asked, &squares));
    return reply(a, &squares, sizeof squares);
}

static trga_status send_weights(attendant *a, const note *asked) {
    const server *s = a->server;
    const blocks *b = s->shard.blocks;
    update_state state;
    TRY(locked(ready_weights, a, asked, &state));
    TRY(s->shard.server == 0 ? reply(a, &state, sizeof state) : TRGA_OK);
    const float *weights = s->commons->is_async ? s->inboxes[a->worker] : s->shard.weights;
    for (int turn = 0; turn < b->count; turn++) {
        range elements = block_elements(b, pulled_block(b, turn));
        if (block_server(b, pulled_block(b, turn)) == s->shard.server) {
            TRY(link_send(&a->link, weights + server_index(b, elements.first),
                          (size_t)elements.count * sizeof(float)));
        }
    }
    return link_finish(&a->link, a->link.last);
}

static trga_status answer(attendant *a, note *asked) {
    TRY(asked->asks & ASK_PUSH ? take_push(a, asked) : TRGA_OK);
    if (asked->asks & ASK_TURN) {
        grant given;
        TRY(locked(give_turn, a, asked, &given));
        TRY(reply(a, &given, sizeof given));
        asked->turn = given.turn;
    }
    TRY(asked->asks & ASK_APPLY ? locked(apply, a, asked, NULL) : TRGA_OK);
    if (asked->asks & ASK_ENTRY) {
        TRY(locked(give_entry, a, asked, &asked->version));
        TRY(reply(a, &asked->version, sizeof asked->version));
    }
    return asked->asks & ASK_PULL ? send_weights(a, asked) : TRGA_OK;
}

static trga_status converse(attendant *a) {
    note asked;
    do {
        TRY(link_hear(&a->link, &asked, sizeof asked));
        TRY(commons_confer(a->server->commons, TRGA_OK));
        TRY(answer(a, &asked));
    } while (!(asked.asks & ASK_END));
    return TRGA_OK;
}

static void *attend(void *argument) {
    attendant *a = argument;
    server *s = a->server;
    trga_status status = TRGA_OK;
    monitor_lock(&s->lock);
    while (status == TRGA_OK && (a->served < s->sessions || !s->closing)) {
        if (a->served == s->sessions) {
            monitor_wait(&s->lock);
            continue;
        }
        monitor_unlock(&s->lock);
        status = converse(a);
        if (status != TRGA_OK) {
            link_abandon(&a->link, commons_confer(s->commons, status));
        }
        monitor_lock(&s->lock);
        a->served += status == TRGA_OK;
        monitor_notify(&s->lock);
    }
    monitor_unlock(&s->lock);
    return NULL;
}

/* ---- The server ---- */

void server_open(server *s, range batches, applied_batch *records) {
    monitor_lock(&s->lock);
    if (s->shard.server == 0 && records != NULL) {
        sequencer_begin(&s->sequencer, batches);
        s->records = records;
        s->first_turn = s->applied;
        s->began_at = system_seconds();
        s->longest_batch = 0;
    }
    s->sessions++;
    monitor_notify(&s->lock);
    monitor_unlock(&s->lock);
}

static trga_status await_attendants(server *s) {
    for (const attendant *a = s->attendants; a < s->attendants + s->commons->ranks; a++) {
        int64_t applied = s->applied;
        for (double waited = 0; a->running && a->served < s->sessions; applied = s->applied) {
            TRY(await_change(s, &waited));
            waited = s->applied == applied ? waited : 0;
        }
    }
    return TRGA_OK;
}

trga_status server_await_idle(server *s) {
    monitor_lock(&s->lock);
    trga_status status = await_attendants(s);
    monitor_unlock(&s->lock);
    return status;
}

trga_status server_create(server **created, commons *c, int index) {
    server *s = NULL;
    TRY(ALLOCATE(s, 1));
    trga_status status = monitor_init(&s->lock, false);
    if (status != TRGA_OK) {
        memory_free(s);
        return status;
    }
    *created = s;
    s->commons = c;
    s->sequencer = (sequencer){.workers = c->workers, .bound = c->options->staleness};
    TRY(ALLOCATE(s->sequencer.hands, c->workers));
    TRY(ALLOCATE(s->attendants, c->ranks));
    TRY(ALLOCATE(s->inboxes, c->workers));
    for (int worker = 0; worker < c->workers; worker++) {
        TRY(shard_allocate(&s->inboxes[worker], &c->blocks));
    }
    for (int rank = 0; rank < c->ranks; rank++) {
        s->attendants[rank] = (attendant){s, .worker = rank - first_worker(c->options)};
    }
    return shard_create(&s->shard, c, index);
}

trga_status server_start(server *s) {
    for (attendant *a = s->attendants; a < s->attendants + s->commons->ranks; a++) {
        if (a->link.communicator != NULL) {
            TRY(thread_start(&a->thread, attend, a));
            a->running = true;
        }
    }
    return TRGA_OK;
}

void server_free(server *s) {
    if (s == NULL) {
        return;
    }
    monitor_lock(&s->lock);
    s->closing = true;
    monitor_notify(&s->lock);
    monitor_unlock(&s->lock);
    for (int rank = 0; s->attendants != NULL && rank < s->commons->ranks; rank++) {
        if (s->attendants[rank].running) {
            pthread_join(s->attendants[rank].thread, NULL);
        }
        link_close(&s->attendants[rank].link);
    }
    for (int worker = 0; s->inboxes != NULL && worker < s->commons->workers; worker++) {
        memory_free(s->inboxes[worker]);
    }
    shard_release(&s->shard);
    monitor_destroy(&s->lock);
    memory_free(s->sequencer.hands);
    memory_free(s->attendants);
    memory_free(s->inboxes);
    memory_free(s);
}
