/* A loop is cut into parts, and each thread is dealt the same run of them every time, so that it
 * finds its data in its own cache. A thread that finishes takes parts from the others. Nobody waits
 * for a thread that has not claimed a part, so one that is asleep or descheduled delays nothing. */
#include "backends/cpu/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/thread.h"

/* Longer than the gaps between the kernels of a step, and a few times the cost of waking up. */
#define SPIN_SECONDS 300e-6

enum { MAX_PARTS_PER_WORKER = 1024 };

typedef struct worker {
    /* Its unclaimed parts, as end << 32 | first. */
    _Alignas(MEMORY_ALIGNMENT) _Atomic uint64_t hand;
    workers *pool;
    pthread_t thread;
} worker;

/* Where threads sleep until some atomic variable changes. */
typedef struct bell {
    pthread_cond_t rung;
    _Atomic int sleepers;
} bell;

struct workers {
    int count;
    int started; /* the caller included */
    bool crowded;
    _Atomic bool stopping;
    pthread_mutex_t mutex;
    bell dealt;
    bell finished;

    /* The current loop. Another thread reads it only while it holds a part. */
    work_fn work;
    const void *context;
    int64_t item_count;
    int64_t part_count;
    _Atomic bool backward; /* which a thread may read late, to no harm */

    _Alignas(MEMORY_ALIGNMENT) _Atomic int64_t unfinished_parts;
    worker members[];
};

static uint32_t hand_first(uint64_t hand) {
    return (uint32_t)hand;
}

static uint32_t hand_end(uint64_t hand) {
    return (uint32_t)(hand >> 32);
}

static bool has_work_or_stops(const worker *self) {
    uint64_t hand = atomic_load(&self->hand);
    return hand_first(hand) < hand_end(hand) || atomic_load(&self->pool->stopping);
}

static bool loop_is_finished(const worker *self) {
    return atomic_load(&self->pool->unfinished_parts) == 0;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_until(bool (*ready)(const worker *), const worker *self) {
    double deadline = system_seconds() + SPIN_SECONDS;
    for (unsigned turn = 1; !ready(self); turn++) {
        if (turn % 64 == 0 && system_seconds() > deadline) {
            return false;
        }
        relax();
    }
    return true;
}

/* A sleeper is counted before it looks at its condition, and a ringer changes the condition before
 * it looks at the count. So at least one of them sees the other. */
static void wait_until(bool (*ready)(const worker *), const worker *self, bell *b) {
    workers *pool = self->pool;
    if (ready(self) || (!pool->crowded && spin_until(ready, self))) {
        return;
    }
    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&b->sleepers, 1);
    while (!ready(self)) {
        pthread_cond_wait(&b->rung, &pool->mutex);
    }
    atomic_fetch_sub(&b->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

static void ring(workers *pool, bell *b) {
    if (atomic_load(&b->sleepers) > 0) {
        pthread_mutex_lock(&pool->mutex);
        pthread_mutex_unlock(&pool->mutex);
        pthread_cond_broadcast(&b->rung);
    }
}

/* An owner takes from one end of its hand, and the others from the other. Returns -1 if it is
 * empty.
 */
static int64_t claim(worker *from, bool first) {
    uint64_t hand = atomic_load(&from->hand);
    while (hand_first(hand) < hand_end(hand)) {
        uint64_t rest = first ? hand + 1 : hand - (UINT64_C(1) << 32);
        if (atomic_compare_exchange_weak(&from->hand, &hand, rest)) {
            return first ? hand_first(hand) : hand_end(rest);
        }
    }
    return -1;
}

static void take_parts(workers *pool, int self) {
    for (int distance = 0; distance < pool->count; distance++) {
        worker *from = &pool->members[(self + distance) % pool->count];
        int64_t done = 0;
        bool first = (distance == 0) != atomic_load_explicit(&pool->backward, memory_order_relaxed);
        for (int64_t part; (part = claim(from, first)) >= 0; done++) {
            pool->work(pool->context, range_part(pool->item_count, pool->part_count, part), self);
        }
        if (done > 0 && atomic_fetch_sub(&pool->unfinished_parts, done) == done) {
            ring(pool, &pool->finished);
            return;
        }
    }
}

static void *serve(void *argument) {
    worker *self = argument;
    workers *pool = self->pool;
    while (!atomic_load(&pool->stopping)) {
        wait_until(has_work_or_stops, self, &pool->dealt);
        take_parts(pool, (int)(self - pool->members));
    }
    return NULL;
}

static void run_loop(workers *pool, int64_t count, int64_t grain, work_fn work, const void *context,
                     bool backward) {
    int64_t parts = min_i64(count / max_i64(grain, 1), (int64_t)pool->count * MAX_PARTS_PER_WORKER);
    if (parts <= 1 || pool->count == 1) {
        if (count > 0) {
            work(context, (range){0, count}, 0);
        }
        return;
    }
    if (parts > pool->count) {
        parts = min_i64(round_up(parts, pool->count), count);
    }
    pool->work = work;
    pool->context = context;
    pool->item_count = count;
    pool->part_count = parts;
    atomic_store_explicit(&pool->backward, backward, memory_order_relaxed);
    atomic_store(&pool->unfinished_parts, parts);
    for (int i = 0; i < pool->count && i < parts; i++) {
        range dealt = range_part(parts, pool->count, i);
        uint64_t hand = (uint64_t)(dealt.first + dealt.count) << 32 | (uint64_t)dealt.first;
        atomic_store_explicit(&pool->members[i].hand, hand, memory_order_release);
    }
    /* One ordered write after all the hands, in place of a barrier for each. */
    atomic_fetch_add(&pool->dealt.sleepers, 0);
    ring(pool, &pool->dealt);
    take_parts(pool, 0);
    wait_until(loop_is_finished, &pool->members[0], &pool->finished);
}

void workers_run(workers *pool, int64_t count, int64_t grain, work_fn work, const void *context) {
    run_loop(pool, count, grain, work, context, false);
}

void workers_run_backward(workers *pool, int64_t count, int64_t grain, work_fn work,
                          const void *context) {
    run_loop(pool, count, grain, work, context, true);
}

trga_status workers_create(workers **created, int count, bool crowded) {
    *created = NULL;
    size_t bytes = sizeof(workers) + (size_t)count * sizeof(worker);
    workers *pool = memory_allocate_aligned(bytes);
    if (pool == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    memset(pool, 0, bytes);
    pool->count = count;
    pool->crowded = crowded;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->dealt.rung, NULL);
    pthread_cond_init(&pool->finished.rung, NULL);
    pool->members[0].pool = pool;
    for (pool->started = 1; pool->started < count; pool->started++) {
        worker *member = &pool->members[pool->started];
        member->pool = pool;
        trga_status status = thread_start(&member->thread, serve, member);
        if (status != TRGA_OK) {
            workers_free(pool);
            return status;
        }
    }
    *created = pool;
    return TRGA_OK;
}

void workers_free(workers *pool) {
    if (pool == NULL) {
        return;
    }
    atomic_store(&pool->stopping, true);
    ring(pool, &pool->dealt);
    for (int i = 1; i < pool->started; i++) {
        pthread_join(pool->members[i].thread, NULL);
    }
    pthread_cond_destroy(&pool->finished.rung);
    pthread_cond_destroy(&pool->dealt.rung);
    pthread_mutex_destroy(&pool->mutex);
    memory_free(pool);
}
