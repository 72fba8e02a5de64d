/* The threads transport through the communicator interface, with many collectives under way. */
#include <pthread.h>

#include "backends/reference/reference.h"
#include "base/numbers.h"
#include "comm/threads.h"
#include "support/lazy_backend.h"
#include "support/random.h"
#include "support/ranks.h"
#include "support/testing.h"

typedef struct rank_thread {
    communicator *c;
    stream *s;
    arena arena;
    trga_status (*run)(struct rank_thread *self);
    void *user;
    pthread_t thread;
} rank_thread;

static void *serve(void *argument) {
    rank_thread *self = argument;
    thread_group_leave(self->c, self->s, self->run(self));
    arena_release(&self->arena);
    return NULL;
}

static trga_status run_ranks(const backend *kind, int size, trga_status (*run)(rank_thread *),
                             void *user) {
    device devices[LAZY_MAX_DEVICES];
    const device *list[LAZY_MAX_DEVICES] = {NULL};
    rank_thread ranks[LAZY_MAX_DEVICES];
    for (int i = 0; i < size; i++) {
        devices[i] = (device){kind, i, "test"};
        list[i] = &devices[i];
    }
    thread_group *group = NULL;
    assert_ok(thread_group_create(&group, list, size, 120, size > 2));
    for (int i = 0; i < size; i++) {
        ranks[i] =
            (rank_thread){.c = thread_group_communicator(group, i), .run = run, .user = user};
        assert_ok(kind->stream_create(&ranks[i].s, list[i], 1, false));
        assert_int_equal(pthread_create(&ranks[i].thread, NULL, serve, &ranks[i]), 0);
    }
    for (int i = 0; i < size; i++) {
        pthread_join(ranks[i].thread, NULL);
    }
    trga_status status = thread_group_reset(group, true);
    thread_group_free(group);
    for (int i = 0; i < size; i++) {
        kind->stream_destroy(ranks[i].s);
    }
    return status;
}

static trga_status start(ticket *started, rank_thread *self, const collective *what) {
    return self->c->transport->start(started, self->c, self->s, what);
}

static trga_status finish(rank_thread *self, ticket last) {
    return self->c->transport->finish(self->c, self->s, last);
}

static collective sum_in_place(void *data, trga_dtype dtype, int64_t count) {
    return (collective){.kind = COLLECTIVE_ALL_REDUCE,
                        .from = data,
                        .to = data,
                        .dtype = dtype,
                        .rows = count,
                        .row_elements = 1};
}

/* ---- Random sequences ----------------------------------------------------------------------- */

enum { SEQUENCE_LENGTH = 48, UNTOUCHED = -1 };

typedef struct call {
    collective what;
    int64_t salt;
    ticket ticket;
    int64_t *result; /* where the stream copies `what.to` once the call is finished */
    int64_t result_count;
} call;

/* What a rank gives as an element of the whole. */
static int64_t given(const call *c, int rank, int64_t element) {
    return c->salt + 1000 * element + rank;
}

static range part_of(const collective *what, int size, int rank) {
    range rows = range_part(what->rows, size, rank);
    return (range){rows.first * what->row_elements, rows.count * what->row_elements};
}

static int64_t expected(const call *c, int size, int rank, int64_t index) {
    const collective *what = &c->what;
    bool into_part = what->kind == COLLECTIVE_SCATTER || what->kind == COLLECTIVE_REDUCE_SCATTER;
    int64_t element = index + (into_part ? part_of(what, size, rank).first : 0);
    int owner = size - 1;
    switch (what->kind) {
    case COLLECTIVE_ALL_REDUCE:
    case COLLECTIVE_REDUCE_SCATTER:
        return what->reduction == TRGA_SUM
                   ? size * given(c, 0, element) + size * (size - 1) / 2
                   : given(c, what->reduction == TRGA_MAX ? size - 1 : 0, element);
    case COLLECTIVE_GATHER:
    case COLLECTIVE_ALL_GATHER:
        while (part_of(what, size, owner).first > element) {
            owner--;
        }
        return what->kind == COLLECTIVE_GATHER && rank != what->peer ? UNTOUCHED
                                                                     : given(c, owner, element);
    case COLLECTIVE_BARRIER:
    case COLLECTIVE_SEND:
        return UNTOUCHED;
    default:
        return given(c, what->peer, element);
    }
}

/* All the ranks draw the same call. False for one that a rank has no part in. */
static bool draw_call(call *c, rng *r, int size, int rank) {
    *c = (call){.what = {.dtype = TRGA_I64}};
    c->what.kind = (collective_kind)rng_int(r, COLLECTIVE_BARRIER, COLLECTIVE_SEND);
    c->what.rows = rng_int(r, 0, 9);
    c->what.row_elements = rng_int(r, 0, rng_one_in(r, 4) ? 3000 : 5);
    c->what.reduction = (trga_reduction)rng_int(r, TRGA_SUM, TRGA_MIN);
    c->what.peer = (int)rng_int(r, 0, size - 1);
    c->salt = rng_int(r, 0, 1 << 30);
    int sender = (int)rng_int(r, 0, size - 1);
    if (c->what.kind != COLLECTIVE_SEND) {
        return true;
    }
    if (rank == c->what.peer && rank != sender) {
        c->what.kind = COLLECTIVE_RECEIVE;
        c->what.peer = sender;
        return true;
    }
    return rank == sender && rank != c->what.peer;
}

/* The input reaches its buffer through the stream, so it is there only for who waits properly. */
static trga_status start_call(call *c, rank_thread *self) {
    collective_kind kind = c->what.kind;
    range whole = {0, c->what.rows * c->what.row_elements};
    range part = part_of(&c->what, self->c->size, self->c->rank);
    range in = kind == COLLECTIVE_GATHER || kind == COLLECTIVE_ALL_GATHER ? part : whole;
    c->result_count =
        kind == COLLECTIVE_SCATTER || kind == COLLECTIVE_REDUCE_SCATTER ? part.count : whole.count;

    int64_t *input = arena_allocate(&self->arena, (size_t)in.count, sizeof *input);
    int64_t *output = arena_allocate(&self->arena, (size_t)c->result_count, sizeof *output);
    device_memory *from = arena_allocate(&self->arena, (size_t)in.count, sizeof *input);
    c->result = arena_allocate(&self->arena, (size_t)c->result_count, sizeof *output);
    EXPECT(input != NULL && output != NULL && from != NULL && c->result != NULL);
    for (int64_t i = 0; i < in.count; i++) {
        input[i] = given(c, self->c->rank, in.first + i);
    }
    for (int64_t i = 0; i < c->result_count; i++) {
        output[i] = UNTOUCHED;
    }
    bool in_place = (kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_BROADCAST) && c->salt % 2;
    c->what.from = from;
    c->what.to = in_place ? from : (device_memory *)output;
    TRY(stream_backend(self->s)->copy(self->s, from, (void *)input, (uint64_t)in.count * 8));
    return start(&c->ticket, self, &c->what);
}

static trga_status finish_calls(rank_thread *self, const call *calls, int first, int end) {
    TRY(finish(self, end > 0 ? calls[end - 1].ticket : 0));
    for (const call *c = calls + first; c < calls + end; c++) {
        TRY(stream_backend(self->s)->copy(self->s, (void *)c->result, c->what.to,
                                          (uint64_t)c->result_count * 8));
    }
    return TRGA_OK;
}

static trga_status run_sequence(rank_thread *self) {
    uint64_t seed = *(const uint64_t *)self->user;
    rng shared = {seed, 0};
    rng own = {seed + 1000 * (uint64_t)(self->c->rank + 1), 0};
    call calls[SEQUENCE_LENGTH];
    int started = 0;
    int finished = 0;
    for (int i = 0; i < SEQUENCE_LENGTH; i++) {
        if (draw_call(&calls[started], &shared, self->c->size, self->c->rank)) {
            TRY(start_call(&calls[started++], self));
        }
        if (rng_one_in(&own, 8)) {
            int end = (int)rng_int(&own, finished, started);
            TRY(finish_calls(self, calls, finished, end));
            finished = end;
        }
    }
    TRY(finish_calls(self, calls, finished, started));
    TRY(stream_backend(self->s)->synchronize(self->s));
    for (const call *c = calls; c < calls + started; c++) {
        for (int64_t i = 0; i < c->result_count; i++) {
            EXPECT(c->result[i] == expected(c, self->c->size, self->c->rank, i));
        }
    }
    return TRGA_OK;
}

static void check_sequences(const backend *kind) {
    static const int sizes[] = {1, 2, 3, 4, 7};
    for (uint64_t seed = 0; seed < 30; seed++) {
        assert_ok(run_ranks(kind, sizes[seed % COUNT_OF(sizes)], run_sequence, &seed));
    }
}

TEST(random_sequences_give_their_closed_forms) {
    check_sequences(&backend_reference);
}

TEST(random_sequences_work_on_streams_that_run_late) {
    check_sequences(&backend_lazy);
}

/* ---- Overlap -------------------------------------------------------------------------------- */

enum { BUCKET = 100000, BUCKETS = 3 };

/* Rank 1 starts its buckets before rank 0 has started any, and then makes no call until it has
 * seen their sums. If `start` waited, or a rank had to move its own data, this would never end. */
static trga_status overlap(rank_thread *self) {
    atomic_int *stage = self->user;
    int32_t *data = arena_allocate(&self->arena, (size_t)BUCKETS * BUCKET, sizeof *data);
    EXPECT(data != NULL);
    wait_for_count(stage, self->c->rank == 0 ? 1 : 0);
    ticket last = 0;
    for (int i = 0; i < BUCKETS * BUCKET; i++) {
        data[i] = i * (self->c->rank + 1);
    }
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        collective what = sum_in_place(data + bucket * BUCKET, TRGA_I32, BUCKET);
        TRY(start(&last, self, &what));
    }
    if (self->c->rank == 0) {
        TRY(finish(self, last));
    }
    atomic_fetch_add(stage, 1);
    wait_for_count(stage, 2);
    for (int i = 0; i < BUCKETS * BUCKET; i++) {
        EXPECT(data[i] == 3 * i);
    }
    return finish(self, last);
}

TEST(a_rank_that_is_ahead_reduces_the_buckets_of_one_that_is_busy) {
    atomic_int stage = 0;
    assert_ok(run_ranks(&backend_reference, 2, overlap, &stage));
}

/* ---- Order of sums -------------------------------------------------------------------------- */

static float noisy(int rank, int index) {
    rng r = {(uint64_t)rank, (uint64_t)index};
    return rng_float(&r, -1, 1) * (float)(1 << (index + 5 * rank) % 20);
}

static trga_status sum_noise(rank_thread *self) {
    enum { COUNT = 30011 };
    float *data = arena_allocate(&self->arena, COUNT, sizeof *data);
    EXPECT(data != NULL);
    for (int i = 0; i < COUNT; i++) {
        data[i] = noisy(self->c->rank, i);
    }
    collective what = sum_in_place(data, TRGA_F32, COUNT);
    TRY(communicator_run(self->c, self->s, &what));
    for (int i = 0; i < COUNT; i++) {
        float sum = noisy(0, i);
        for (int rank = 1; rank < self->c->size; rank++) {
            sum += noisy(rank, i);
        }
        EXPECT(data[i] == sum);
    }
    return TRGA_OK;
}

TEST(floats_are_summed_in_rank_order) {
    assert_ok(run_ranks(&backend_reference, 5, sum_noise, NULL));
}

/* ---- Failure with collectives under way ----------------------------------------------------- */

/* One rank gives up while the others move its data. Each frees its memory as soon as it is out, so
 * that a sanitizer reports any later access. */
static trga_status abandon(rank_thread *self) {
    int quitter = *(const int *)self->user % self->c->size;
    ticket last = 0;
    for (int bucket = 0; bucket < 2 * BUCKETS; bucket++) {
        void *data = arena_allocate(&self->arena, BUCKET, sizeof(float));
        EXPECT(data != NULL);
        collective what = sum_in_place(data, TRGA_F32, BUCKET);
        TRY(start(&last, self, &what));
    }
    if (self->c->rank == quitter) {
        TRY(finish(self, 1));
        return FAIL(TRGA_ERROR_DEVICE, "the kernel broke");
    }
    trga_status status = start(&last, self, &(collective){.kind = COLLECTIVE_BARRIER});
    status = status == TRGA_OK ? finish(self, last) : status;
    arena_release(&self->arena);
    return status;
}

TEST(nobody_touches_the_memory_of_a_rank_that_has_failed) {
    for (int round = 0; round < 24; round++) {
        const backend *kind = round % 2 == 0 ? &backend_reference : &backend_lazy;
        assert_fails(run_ranks(kind, 2 + round % 3, abandon, &(int){round / 6}), TRGA_ERROR_DEVICE,
                     "failed: the kernel broke");
    }
}

static trga_status forget_to_finish(rank_thread *self) {
    ticket last = 0;
    return start(&last, self, &(collective){.kind = COLLECTIVE_BARRIER});
}

TEST(leaving_a_collective_unfinished_is_a_failure) {
    assert_fails(run_ranks(&backend_reference, 2, forget_to_finish, NULL), TRGA_ERROR_INTERNAL,
                 "without finishing barrier");
}

static trga_status refuse_to_combine(stream *s, const combination *what) {
    (void)s;
    (void)what;
    return FAIL(TRGA_ERROR_DEVICE, "the link is down");
}

TEST(a_back_end_that_fails_while_moving_data_stops_every_rank) {
    backend broken = backend_reference;
    broken.combine = refuse_to_combine;
    assert_fails(run_ranks(&broken, 3, sum_noise, NULL), TRGA_ERROR_DEVICE,
                 "failed: the link is down");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_sequences_give_their_closed_forms),
        cmocka_unit_test(random_sequences_work_on_streams_that_run_late),
        cmocka_unit_test(a_rank_that_is_ahead_reduces_the_buckets_of_one_that_is_busy),
        cmocka_unit_test(floats_are_summed_in_rank_order),
        cmocka_unit_test(nobody_touches_the_memory_of_a_rank_that_has_failed),
        cmocka_unit_test(leaving_a_collective_unfinished_is_a_failure),
        cmocka_unit_test(a_back_end_that_fails_while_moving_data_stops_every_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
