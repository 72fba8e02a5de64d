/* Collectives between GPUs, which NCCL carries, and the ways in which they fail. */
#include <string.h>

#include "base/numbers.h"
#include "comm/threads.h"
#include "runtime/team.h"
#include "runtime/tensor.h"
#include "support/collectives.h"
#include "support/gpus.h"
#include "support/ranks.h"

#define PAIR "cuda:0,1"
#define TIMEOUT(seconds) TRGA_OPTIONS(trga_device_options, .timeout = (seconds))

static trga_status start(ticket *started, communicator *c, trga_comm *comm, collective what) {
    return c->transport->start(started, c, comm->stream, &what);
}

static trga_status finish(communicator *c, trga_comm *comm, ticket last) {
    return c->transport->finish(c, comm->stream, last);
}

static collective of_ints(collective_kind kind, device_memory *data, int64_t count, int peer) {
    return (collective){.kind = kind,
                        .from = data,
                        .to = data,
                        .dtype = TRGA_I32,
                        .rows = count,
                        .row_elements = 1,
                        .peer = peer};
}

/* ---- Ranks that have a tensor: element i is i + 1000 * rank ---- */

enum { COUNT = 200 };

typedef struct script {
    trga_status (*run)(trga_comm *comm, trga_tensor *numbers, struct script *self);
    int culprit;
    communicator_id id;
    atomic_int stage;
    saved_error seen; /* by the rank that is not the culprit */
} script;

static trga_status follow(trga_comm *comm, void *user) {
    script *s = user;
    int32_t values[COUNT];
    for (int i = 0; i < COUNT; i++) {
        values[i] = i + 1000 * trga_comm_rank(comm);
    }
    trga_tensor *numbers = NULL;
    TRY(trga_tensor_create(&numbers, trga_comm_device(comm), TRGA_I32, TRGA_SHAPE(COUNT), values));
    trga_status status = s->run(comm, numbers, s);
    trga_tensor_free(numbers);
    return status;
}

static trga_status expect_numbers(trga_comm *comm, const trga_tensor *numbers, range where,
                                  int64_t first, int64_t step) {
    int32_t values[COUNT];
    TRY(stream_backend(comm->stream)->synchronize(comm->stream));
    TRY(trga_tensor_read(numbers, values, sizeof values));
    for (int64_t i = 0; i < where.count; i++) {
        EXPECT(values[where.first + i] == first + step * i);
    }
    return TRGA_OK;
}

/* ---- Results ---- */

static trga_status name_transport(trga_comm *comm, void *expected) {
    EXPECT(strcmp(comm->communicator->transport->name, expected) == 0);
    return trga_barrier(comm);
}

TEST(several_gpus_use_nccl_and_one_does_without) {
    assert_string_equal(trga_transport(1), "nccl");
    assert_null(trga_transport(2));
    assert_ok(trga_spawn("cuda:0", NULL, name_transport, (char[]){"threads"}));
    need_gpus(2);
    assert_ok(trga_spawn(PAIR, NULL, name_transport, (char[]){"nccl"}));
}

static void check_team(const char *devices) {
    for (int form = 0; form < FORM_COUNT; form++) {
        check_closed_form(devices, (closed_form)form);
    }
    check_barriers(devices);
    check_extremes(devices);
}

TEST(two_gpus_give_the_closed_forms) {
    need_gpus(2);
    check_team("cuda:1,0");
}

TEST(three_gpus_give_the_closed_forms) {
    need_gpus(3);
    check_team("cuda:0-2");
}

/* So that a machine with one GPU tries NCCL too. */
static trga_status connect_alone(trga_comm *comm, trga_tensor *numbers, script *s) {
    const transport *nccl = stream_backend(comm->stream)->transport;
    lifeline line = thread_group_lifeline(comm->among_threads);
    communicator *c = NULL;
    TRY(nccl->make_id(&s->id));
    TRY(nccl->connect(&c, comm->stream, &s->id, 0, 1, &line));
    collective what = of_ints(COLLECTIVE_ALL_REDUCE, numbers->memory, COUNT / 2, 0);
    what.to = device_offset(numbers->memory, COUNT / 2 * sizeof(int32_t));
    trga_status status = communicator_run(c, comm->stream, &what);
    nccl->disconnect(c);
    TRY(status);
    return expect_numbers(comm, numbers, (range){COUNT / 2, COUNT / 2}, 0, 1);
}

TEST(a_communicator_may_have_one_rank) {
    assert_ok(trga_spawn("cuda:0", NULL, follow, &(script){.run = connect_alone}));
}

/* More than NCCL's scratch holds, with negative numbers, cut unevenly. */
static trga_status compare_many(trga_comm *comm, void *user) {
    enum { MANY = 140001 };
    (void)user;
    int rank = trga_comm_rank(comm);
    range own = range_part(MANY, 2, rank);
    static double buffers[2][MANY];
    double *values = buffers[rank];
    for (int i = 0; i < MANY; i++) {
        values[i] = i % 2 == rank ? -i : -2.0 * i;
    }
    trga_tensor *whole = NULL;
    trga_tensor *part = NULL;
    TRY(trga_tensor_create(&whole, trga_comm_device(comm), TRGA_F64, TRGA_SHAPE(MANY), values));
    TRY(trga_tensor_create(&part, trga_comm_device(comm), TRGA_F64, TRGA_SHAPE(own.count), NULL));
    TRY(trga_reduce_scatter(comm, part, whole, TRGA_MAX));
    TRY(trga_tensor_read(part, values, trga_tensor_bytes(part)));
    trga_tensor_free(whole);
    trga_tensor_free(part);
    for (int64_t i = 0; i < own.count; i++) {
        EXPECT(values[i] == -(double)(own.first + i));
    }
    return TRGA_OK;
}

TEST(the_maximum_of_many_negative_floats_is_right) {
    need_gpus(2);
    assert_ok(trga_spawn(PAIR, NULL, compare_many, NULL));
}

static trga_status sum_one_by_one(trga_comm *comm, trga_tensor *numbers, script *s) {
    (void)s;
    ticket last = 0;
    for (uint64_t i = 0; i < COUNT; i++) {
        TRY(start(&last, comm->communicator, comm,
                  of_ints(COLLECTIVE_ALL_REDUCE, device_offset(numbers->memory, 4 * i), 1, 0)));
    }
    TRY(finish(comm->communicator, comm, last - COUNT + 1));
    TRY(finish(comm->communicator, comm, last));
    return expect_numbers(comm, numbers, (range){0, COUNT}, 1000, 2);
}

TEST(many_collectives_may_be_under_way) {
    need_gpus(2);
    assert_ok(trga_spawn(PAIR, NULL, follow, &(script){.run = sum_one_by_one}));
}

static trga_status swap_halves(trga_comm *comm, trga_tensor *numbers, script *s) {
    (void)s;
    int other = 1 - trga_comm_rank(comm);
    collective send = of_ints(COLLECTIVE_SEND, numbers->memory, COUNT / 2, other);
    send.with_next = true;
    ticket last = 0;
    TRY(start(&last, comm->communicator, comm, send));
    TRY(start(
        &last, comm->communicator, comm,
        of_ints(COLLECTIVE_RECEIVE, device_offset(numbers->memory, 2 * COUNT), COUNT / 2, other)));
    TRY(finish(comm->communicator, comm, last));
    return expect_numbers(comm, numbers, (range){COUNT / 2, COUNT / 2}, 1000 * other, 1);
}

TEST(two_ranks_may_both_send_first_if_they_receive_with_it) {
    need_gpus(2);
    assert_ok(trga_spawn(PAIR, NULL, follow, &(script){.run = swap_halves}));
}

/* The ranks of the second communicator are the other way round. */
static trga_status connect_again(communicator **second, trga_comm *comm, script *s) {
    const transport *nccl = comm->communicator->transport;
    lifeline line = thread_group_lifeline(comm->among_threads);
    TRY(trga_comm_rank(comm) == 0 ? nccl->make_id(&s->id) : TRGA_OK);
    TRY(trga_barrier(comm));
    return nccl->connect(second, comm->stream, &s->id, 1 - trga_comm_rank(comm), 2, &line);
}

static trga_status use_two(trga_comm *comm, trga_tensor *numbers, script *s) {
    communicator *second = NULL;
    TRY(connect_again(&second, comm, s));
    collective what = of_ints(COLLECTIVE_BROADCAST, numbers->memory, COUNT, 0);
    trga_status status = communicator_run(second, comm->stream, &what);
    second->transport->disconnect(second);
    TRY(status);
    TRY(trga_all_reduce(comm, numbers, TRGA_SUM));
    return expect_numbers(comm, numbers, (range){0, COUNT}, 2000, 2);
}

TEST(a_stream_may_have_two_communicators) {
    need_gpus(2);
    assert_ok(trga_spawn(PAIR, NULL, follow, &(script){.run = use_two}));
}

/* ---- Failures ---- */

static trga_status disagree(trga_comm *comm, trga_tensor *numbers, script *s) {
    return trga_all_reduce(comm, numbers, trga_comm_rank(comm) == s->culprit ? TRGA_MAX : TRGA_SUM);
}

TEST(a_mismatch_is_named_before_nccl_sees_it) {
    need_gpus(2);
    assert_fails(trga_spawn(PAIR, NULL, follow, &(script){.run = disagree, .culprit = 1}),
                 TRGA_ERROR_RANK, "rank 1 (cuda:1) called all_reduce (max of I32");
}

/* As the executor does, without the public calls' agreement. The culprit fails only once the other
 * rank has its collective on the device. */
static trga_status sum_or_break(trga_comm *comm, trga_tensor *numbers, script *s) {
    if (trga_comm_rank(comm) == s->culprit) {
        TRY(trga_all_reduce(comm, numbers, TRGA_SUM));
        wait_for_count(&s->stage, 1);
        return FAIL(TRGA_ERROR_IO, "the disk is gone");
    }
    ticket last = 0;
    TRY(trga_all_reduce(comm, numbers, TRGA_SUM));
    TRY(start(&last, comm->communicator, comm,
              of_ints(COLLECTIVE_ALL_REDUCE, numbers->memory, COUNT, 0)));
    atomic_fetch_add(&s->stage, 1);
    trga_status status = finish(comm->communicator, comm, last);
    error_save(&s->seen, status);
    return status;
}

TEST(a_rank_that_fails_ends_the_others_and_the_team) {
    need_gpus(2);
    for (int culprit = 0; culprit < 2; culprit++) {
        team *t = NULL;
        assert_ok(team_create(&t, PAIR, TIMEOUT(1e9)));
        script s = {.run = sum_or_break, .culprit = culprit};
        assert_fails(team_run(t, follow, &s), TRGA_ERROR_IO, "the disk is gone");
        assert_fails(error_restore(&s.seen), TRGA_ERROR_RANK, "failed: the disk is gone");
        assert_fails(team_run(t, name_transport, (char[]){"nccl"}), TRGA_ERROR_IO,
                     "failed: the disk is gone");
        team_free(t);
    }
}

static trga_status sum_alone(trga_comm *comm, trga_tensor *numbers, script *s) {
    TRY(trga_all_reduce(comm, numbers, TRGA_SUM));
    if (trga_comm_rank(comm) == s->culprit) {
        return TRGA_OK;
    }
    collective what = of_ints(COLLECTIVE_ALL_REDUCE, numbers->memory, COUNT, 0);
    return communicator_run(comm->communicator, comm->stream, &what);
}

/* Real GPUs take seconds to connect, which the deadline covers too. */
static double short_deadline(void) {
    return gpus_are_simulated() ? 2 : 15;
}

TEST(a_collective_that_a_rank_never_joins_ends_at_the_deadline) {
    need_gpus(2);
    assert_fails(trga_spawn(PAIR, TIMEOUT(short_deadline()), follow, &(script){.run = sum_alone}),
                 TRGA_ERROR_RANK, "while rank 1 (cuda:1) waited in NCCL's collectives");
    assert_message("did not arrive within");
}

/* Both replay a recorded sum twice, and then only rank 0 does, as often as it is let. */
static trga_status replay_alone(trga_comm *comm, trga_tensor *numbers, script *s) {
    const backend *cuda = stream_backend(comm->stream);
    collective what = of_ints(COLLECTIVE_ALL_REDUCE, numbers->memory, COUNT, 0);
    recording *sum = NULL;
    TRY(communicator_run(comm->communicator, comm->stream, &what));
    TRY(cuda->record_begin(comm->stream));
    TRY(communicator_run(comm->communicator, comm->stream, &what));
    TRY(cuda->record_end(&sum, comm->stream));
    TRY(cuda->replay(comm->stream, sum));
    TRY(cuda->replay(comm->stream, sum));
    TRY(expect_numbers(comm, numbers, (range){0, COUNT}, 4000, 8));
    TRY(trga_barrier(comm));
    trga_status status = TRGA_OK;
    if (trga_comm_rank(comm) == s->culprit) {
        wait_for_count(&s->stage, 1);
        status = FAIL(TRGA_ERROR_IO, "the disk is gone");
    } else {
        TRY(cuda->replay(comm->stream, sum));
        TRY(cuda->replay(comm->stream, sum));
        atomic_fetch_add(&s->stage, 1);
        EXPECT(cuda->replay(comm->stream, sum) == TRGA_ERROR_RANK);
        error_save(&s->seen, cuda->replay(comm->stream, sum));
    }
    cuda->recording_free(comm->stream, sum);
    return status;
}

TEST(a_recorded_collective_is_replayed_and_can_be_aborted) {
    need_gpus(2);
    script s = {.run = replay_alone, .culprit = 1};
    assert_fails(trga_spawn(PAIR, TIMEOUT(1e9), follow, &s), TRGA_ERROR_IO,
                 "rank 1 (cuda:1) failed: the disk is gone");
    assert_fails(error_restore(&s.seen), TRGA_ERROR_RANK, "cuda:0 cannot replay a step");
}

int main(void) {
    gpus_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(several_gpus_use_nccl_and_one_does_without),
        cmocka_unit_test(two_gpus_give_the_closed_forms),
        cmocka_unit_test(three_gpus_give_the_closed_forms),
        cmocka_unit_test(a_communicator_may_have_one_rank),
        cmocka_unit_test(the_maximum_of_many_negative_floats_is_right),
        cmocka_unit_test(many_collectives_may_be_under_way),
        cmocka_unit_test(two_ranks_may_both_send_first_if_they_receive_with_it),
        cmocka_unit_test(a_stream_may_have_two_communicators),
        cmocka_unit_test(a_mismatch_is_named_before_nccl_sees_it),
        cmocka_unit_test(a_rank_that_fails_ends_the_others_and_the_team),
        cmocka_unit_test(a_collective_that_a_rank_never_joins_ends_at_the_deadline),
        cmocka_unit_test(a_recorded_collective_is_replayed_and_can_be_aborted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
