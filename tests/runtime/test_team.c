/* A team's options, its threads, and what happens from one run to the next. */
#include <math.h>
#include <pthread.h>
#include <signal.h>

#include "base/numbers.h"
#include "base/system.h"
#include "runtime/team.h"
#include "support/ranks.h"
#include "support/testing.h"

#define OPTIONS(...) TRGA_OPTIONS(trga_device_options, __VA_ARGS__)

static trga_device_options resolved(const char *devices, const trga_device_options *options) {
    team *t = NULL;
    assert_ok(team_create(&t, devices, options));
    trga_device_options result = *team_options(t);
    team_free(t);
    return result;
}

TEST(devices_share_out_the_cores_and_the_memory) {
    int cores = system_core_count();
    assert_int_equal(resolved("cpu", NULL).threads, cores);
    assert_int_equal(resolved("2", NULL).threads, cores < 2 ? 1 : cores / 2);
    assert_int_equal(resolved("reference", NULL).threads, 1);

    trga_device_options eight = resolved("8", NULL);
    assert_in_range(eight.threads, 1, cores);
    assert_in_range(eight.memory_limit, 1, system_memory().total / 8);
    assert_int_equal(eight.micro_batches, 0); /* left for each job to choose */
    assert_close(eight.timeout, 600, 0);
}

TEST(options_are_kept_but_cannot_add_memory) {
    trga_device_options kept = resolved(
        "2", OPTIONS(.threads = 3, .micro_batches = 4, .memory_limit = 1000, .timeout = INFINITY));
    assert_int_equal(kept.threads, 3);
    assert_int_equal(kept.micro_batches, 4);
    assert_int_equal(kept.memory_limit, 1000);
    assert_true(isinf(kept.timeout));
    assert_in_range(resolved("1", OPTIONS(.memory_limit = UINT64_MAX)).memory_limit, 1,
                    system_memory().total);
}

TEST(bad_options_are_refused) {
    const struct {
        const trga_device_options *options;
        const char *words;
    } cases[] = {
        {OPTIONS(.threads = -1), "threads is -1"},
        {OPTIONS(.threads = 2049), "give 1 to 2048 per device"},
        {OPTIONS(.threads = INT32_MAX), "threads is 2147483647"},
        {OPTIONS(.micro_batches = -2), "micro_batches is -2"},
        {OPTIONS(.timeout = -1), "timeout is -1"},
        {OPTIONS(.timeout = NAN), "nan"},
        {&(trga_device_options){0}, "TRGA_INIT"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        team *t = NULL;
        assert_fails(team_create(&t, "2", cases[i].options), TRGA_ERROR_INVALID, cases[i].words);
        assert_null(t);
    }
}

static void count_warning(trga_log_level level, const char *line, void *user) {
    assert_int_equal(level, TRGA_LOG_WARNING);
    assert_contains(line, "a reference device uses one thread");
    ++*(int *)user;
}

TEST(threads_that_a_back_end_cannot_use_get_a_warning) {
    int warnings = 0;
    trga_set_log(count_warning, &warnings);
    assert_int_equal(resolved("reference", OPTIONS(.threads = 4)).threads, 1);
    trga_set_log(NULL, NULL);
    assert_int_equal(warnings, 1);
}

static trga_status check_thread(trga_comm *comm, void *user) {
    bool first = trga_comm_rank(comm) == 0;
    EXPECT((pthread_equal(pthread_self(), *(pthread_t *)user) != 0) == first);
    sigset_t blocked;
    EXPECT(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0);
    EXPECT(first || (sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGTERM)));
    EXPECT(!first || !sigismember(&blocked, SIGTERM));
    return TRGA_OK;
}

TEST(rank_0_is_the_caller_and_the_others_block_signals) {
    pthread_t caller = pthread_self();
    assert_ok(trga_spawn("1", NULL, check_thread, &caller));
    assert_ok(trga_spawn("3", NULL, check_thread, &caller));
}

/* The rank that `user` points to fails before the last of several barriers. */
static trga_status meet(trga_comm *comm, void *user) {
    communicator *c = comm->communicator;
    ticket last = 0;
    for (int i = 0; i < 5; i++) {
        TRY(c->transport->start(&last, c, comm->stream, &(collective){.kind = COLLECTIVE_BARRIER}));
    }
    if (c->rank == *(int *)user) {
        return FAIL(TRGA_ERROR_DIVERGED, "the loss is NaN");
    }
    TRY(c->transport->finish(c, comm->stream, last));
    return trga_barrier(comm);
}

TEST(a_team_reports_the_cause_of_a_failure_and_runs_again) {
    team *t = NULL;
    assert_ok(team_create(&t, "3", NULL));
    for (int round = 0; round < 60; round++) {
        assert_fails(team_run(t, meet, &(int){round % 3}), TRGA_ERROR_DIVERGED, "");
        assert_string_equal(trga_error_message(), "the loss is NaN");
        assert_ok(team_run(t, meet, &(int){-1}));
    }
    team_free(t);
}

TEST(runs_after_the_first_allocate_nothing) {
    team *t = NULL;
    assert_ok(team_create(&t, "2", NULL));
    assert_ok(team_run(t, meet, &(int){-1}));
    uint64_t before = memory_allocation_count();
    for (int round = 0; round < 200; round++) {
        assert_ok(team_run(t, meet, &(int){-1}));
    }
    assert_int_equal(memory_allocation_count(), before);
    team_free(t);
}

static trga_status fail_silently(trga_comm *comm, void *user) {
    (void)user;
    return trga_comm_rank(comm) == 0 ? TRGA_ERROR_CALLBACK : TRGA_OK;
}

TEST(a_failure_without_a_message_does_not_get_an_old_one) {
    error_set("stale");
    assert_fails(trga_spawn("2", NULL, fail_silently, NULL), TRGA_ERROR_CALLBACK,
                 "rank 0 (cpu:0) failed: its function returned an error");
}

static trga_status ignore_failure(trga_comm *comm, void *user) {
    (void)user;
    if (trga_comm_rank(comm) == 0) {
        EXPECT(trga_barrier(comm) == TRGA_ERROR_RANK);
        EXPECT(trga_barrier(comm) == TRGA_ERROR_RANK);
    }
    return TRGA_OK;
}

TEST(a_failed_collective_is_reported_even_if_its_rank_ignores_it) {
    assert_fails(trga_spawn("2", NULL, ignore_failure, NULL), TRGA_ERROR_RANK,
                 "rank 1 (cpu:1) has returned");
}

TEST(spawn_refuses_what_it_cannot_honour) {
    assert_fails(trga_spawn("2", NULL, NULL, NULL), TRGA_ERROR_INVALID, "`run` is NULL");
    assert_fails(trga_spawn("2", OPTIONS(.micro_batches = 2), fail_silently, NULL),
                 TRGA_ERROR_INVALID, "apply to models");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_share_out_the_cores_and_the_memory),
        cmocka_unit_test(options_are_kept_but_cannot_add_memory),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(threads_that_a_back_end_cannot_use_get_a_warning),
        cmocka_unit_test(rank_0_is_the_caller_and_the_others_block_signals),
        cmocka_unit_test(a_team_reports_the_cause_of_a_failure_and_runs_again),
        cmocka_unit_test(runs_after_the_first_allocate_nothing),
        cmocka_unit_test(a_failure_without_a_message_does_not_get_an_old_one),
        cmocka_unit_test(a_failed_collective_is_reported_even_if_its_rank_ignores_it),
        cmocka_unit_test(spawn_refuses_what_it_cannot_honour),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
