#include "comm/world/tether.h"

#include <string.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"
#include "comm/world/hub.h"

/* A rank that has polled for failures this recently is taken to be waiting still. */
#define WAITING_SECONDS 1.0

struct tether {
    pthread_t thread;
    double timeout;

    monitor monitor; /* over the rest */
    channel channel;
    saved_error failure;
    bool over; /* all the ranks have left */
    uint64_t work;
    double polled_at;

    bool asking; /* one thread at a time */
    bool answered;
    void *result;
    size_t *result_size;
};

static bool has_failed(const tether *t) {
    return t->failure.status != TRGA_OK;
}

static void fail(tether *t, trga_status status) {
    error_save(&t->failure, status);
    monitor_notify(&t->monitor);
}

/* ---- The thread ---- */

static trga_status take_result(tether *t, const frame *f) {
    if (!t->asking || t->answered || f->size > *t->result_size) {
        return FAIL(TRGA_ERROR_RANK, "rank 0 sent %zu bytes that were not asked for", f->size);
    }
    if (f->size > 0) {
        memcpy(t->result, f->data, f->size);
    }
    *t->result_size = f->size;
    t->answered = true;
    t->over = f->number != 0;
    monitor_notify(&t->monitor);
    return TRGA_OK;
}

static trga_status hear(tether *t, double silence) {
    frame f;
    while (!t->over && channel_take(&f, &t->channel)) {
        if (f.kind == FRAME_FAILURE) {
            return FAIL(TRGA_ERROR_RANK, "%s", f.text);
        }
        if (f.kind == FRAME_PROBE) {
            bool waiting =
                (t->asking && !t->answered) || system_seconds() - t->polled_at < WAITING_SECONDS;
            channel_send(&t->channel, &(frame){FRAME_ANSWER, .number = waiting});
        }
        TRY(f.kind == FRAME_RESULT ? take_result(t, &f) : TRGA_OK);
    }
    if (!t->over && t->channel.ended) {
        return FAIL(TRGA_ERROR_RANK,
                    "rank 0 is lost: its process ended, or the connection to it broke");
    }
    if (!t->over && silence > t->timeout) {
        return FAIL(TRGA_ERROR_RANK,
                    "rank 0 is lost: it has been silent for %g s, so it is frozen, or this rank is "
                    "cut off from it",
                    t->timeout);
    }
    return TRGA_OK;
}

static trga_status listen_and_beat(tether *t) {
    stopwatch watch = {0};
    double beat_at = 0;
    double heard_at = 0;
    TRY(hear(t, 0));
    while (!t->over && !has_failed(t)) {
        if (watch.seconds >= beat_at) {
            channel_send(&t->channel, &(frame){FRAME_BEAT, .number = t->work});
            beat_at = watch.seconds + beat_seconds(t->timeout);
        }
        struct pollfd interest = channel_interest(&t->channel);
        monitor_unlock(&t->monitor);
        bool ready = sockets_poll(&interest, 1, beat_at - watch.seconds, &watch);
        monitor_lock(&t->monitor);
        if (ready) {
            channel_serve(&t->channel);
            heard_at = watch.seconds;
        }
        TRY(has_failed(t) ? TRGA_OK : hear(t, watch.seconds - heard_at));
    }
    return TRGA_OK;
}

static void *run(void *argument) {
    tether *t = argument;
    monitor_lock(&t->monitor);
    fail(t, listen_and_beat(t));
    (void)shutdown(t->channel.socket, SHUT_WR);
    monitor_unlock(&t->monitor);
    return NULL;
}

trga_status tether_start(tether **started, channel *to_hub, double timeout) {
    tether *t = NULL;
    TRY(ALLOCATE(t, 1));
    *t = (tether){.timeout = timeout, .channel = *to_hub};
    trga_status status = monitor_init(&t->monitor, false);
    if (status == TRGA_OK && (status = thread_start(&t->thread, run, t)) != TRGA_OK) {
        monitor_destroy(&t->monitor);
    }
    if (status != TRGA_OK) {
        memory_free(t);
        return status;
    }
    *to_hub = NO_CHANNEL;
    *started = t;
    return TRGA_OK;
}

void tether_free(tether *t) {
    if (t != NULL) {
        (void)shutdown(t->channel.socket, SHUT_RDWR);
        pthread_join(t->thread, NULL);
        channel_close(&t->channel);
        monitor_destroy(&t->monitor);
        memory_free(t);
    }
}

/* ---- Calls ---- */

/* The thread may be asleep, without knowing that there is more to send. */
static void send_whole(tether *t, const frame *f) {
    channel_send(&t->channel, f);
    while (channel_has_backlog(&t->channel) && !has_failed(t)) {
        monitor_unlock(&t->monitor);
        (void)sockets_poll(&(struct pollfd){t->channel.socket, POLLOUT, 0}, 1, 0.1,
                           &(stopwatch){0});
        monitor_lock(&t->monitor);
        channel_flush(&t->channel);
    }
}

static void report(tether *t, frame_kind kind) {
    if (has_failed(t)) {
        return;
    }
    channel_send(&t->channel, &(frame){kind, .text = trga_error_message()});
    double patience = 2 * INQUIRY_SECONDS;
    while (!has_failed(t)) {
        if (!monitor_wait_for(&t->monitor, &patience)) {
            fail(t, FAIL(TRGA_ERROR_RANK, "rank 0 does not answer; noticed here: %s",
                         trga_error_message()));
        }
    }
}

static trga_status unlock_with_outcome(tether *t) {
    trga_status status = error_restore(&t->failure);
    monitor_unlock(&t->monitor);
    return status;
}

trga_status tether_tell(tether *t, const frame *f) {
    monitor_lock(&t->monitor);
    if (!has_failed(t)) {
        send_whole(t, f);
    }
    return unlock_with_outcome(t);
}

trga_status tether_ask(void *result, size_t *size, tether *t, frame question, double patience) {
    monitor_lock(&t->monitor);
    while (t->asking && !has_failed(t)) {
        monitor_wait(&t->monitor);
    }
    if (has_failed(t)) {
        return unlock_with_outcome(t);
    }
    t->asking = true;
    t->answered = false;
    t->result = result;
    t->result_size = size;
    question.number = t->work;
    send_whole(t, &question);
    double left = patience;
    while (!t->answered && !has_failed(t)) {
        if (!monitor_wait_for(&t->monitor, &left)) {
            error_set("it waited %g s for %s", patience, question.text);
            report(t, FRAME_SUSPECT);
        }
    }
    t->asking = false;
    monitor_notify(&t->monitor);
    trga_status status = t->answered ? TRGA_OK : error_restore(&t->failure);
    monitor_unlock(&t->monitor);
    return status;
}

void tether_count_work(tether *t) {
    monitor_lock(&t->monitor);
    t->work++;
    monitor_unlock(&t->monitor);
}

trga_status tether_check(tether *t, bool waiting) {
    monitor_lock(&t->monitor);
    t->polled_at = waiting ? system_seconds() : t->polled_at;
    return unlock_with_outcome(t);
}

trga_status tether_report(tether *t, frame_kind kind) {
    monitor_lock(&t->monitor);
    report(t, kind);
    return unlock_with_outcome(t);
}
