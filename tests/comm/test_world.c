/* The control plane's messages, and what becomes of them when a rank fails. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"
#include "comm/world/world.h"
#include "support/processes.h"

enum { RANKS = 3, SHORT_TIMEOUT = 2 };

static int odd_rank;

static void start_three(process *all, trga_status (*work)(int rank), double timeout,
                        double patience) {
    trga_world_options like = loopback_options(0, RANKS, free_port());
    like.timeout = timeout;
    like.patience = patience;
    ranks_start(all, work, like);
}

/* All but the odd rank fail with words that name it. */
static void others_say(const process *all, const char *words) {
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "rank %d ", odd_rank);
    for (int rank = 0; rank < RANKS; rank++) {
        if (rank != odd_rank) {
            assert_fails(process_finish(all[rank]), TRGA_ERROR_RANK, words);
            assert_memory_equal(trga_error_message(), name.chars, strlen(name.chars));
        }
    }
}

static trga_status gather_squares(int rank) {
    static int32_t squares[1024];
    trga_world_info info = TRGA_INIT(trga_world_info);
    TRY(trga_world_describe(&info));
    EXPECT(info.rank == rank && info.local_rank == rank && info.local_ranks == info.ranks);
    EXPECT(info.hosts == 1 && strcmp(world()->address, "127.0.0.1") == 0);
    EXPECT(world()->cores == max_i64(system_core_count() / info.ranks, 1));
    TRY(world_all_gather(squares, &(int32_t){rank * rank}, sizeof(int32_t), "squares"));
    for (int i = 0; i < info.ranks; i++) {
        EXPECT(squares[i] == i * i);
    }
    return TRGA_OK;
}

TEST(a_process_alone_is_a_world_of_one) {
    assert_ok(trga_world_join(TRGA_OPTIONS(trga_world_options, .ranks = 1)));
    assert_fails(trga_world_join(NULL), TRGA_ERROR_INVALID, "already");
    int all = 0;
    assert_ok(world_all_gather(&all, &(int){7}, sizeof all, "a number"));
    assert_int_equal(all, 7);
    assert_fails(trga_world_leave(FAIL(TRGA_ERROR_IO, "its own")), TRGA_ERROR_IO, "its own");
}

/* TRIGA_TEST_RANKS=1024 tries that many. */
TEST(many_ranks_know_their_places_and_gather_in_order) {
    const char *count = getenv("TRIGA_TEST_RANKS");
    ranks_succeed(count != NULL ? (int)min_i64(strtol(count, NULL, 10), 1024) : 16, gather_squares);
}

static trga_status pass_messages(int rank) {
    static uint32_t words[700001];
    for (int i = 0; rank == 1 && i < COUNT_OF(words); i++) {
        words[i] = (uint32_t)i * 2654435761U;
    }
    TRY(world_broadcast(words, sizeof words, 1, "words"));
    for (int i = 0; i < COUNT_OF(words); i++) {
        EXPECT(words[i] == (uint32_t)i * 2654435761U);
    }
    const char *keys[RANKS] = {"a", "bb", "ccc"};
    const char *next = keys[(rank + 1) % RANKS];
    char got[8] = "";
    size_t size = sizeof got;
    TRY(world_put(keys[rank], keys[rank], strlen(keys[rank])));
    TRY(world_get(got, &size, next));
    EXPECT(size == strlen(next) && strcmp(got, next) == 0);
    return world_agree("lr", "0.1");
}

TEST(large_broadcasts_and_keyed_values_arrive_whole) {
    ranks_succeed(RANKS, pass_messages);
}

static trga_status differ(int rank) {
    return world_agree("lr", rank == 2 ? "0.2" : "0.1");
}

static trga_status differ_at_the_end(int rank) {
    char text[5000] = "";
    memset(text, 'a', sizeof text - 2);
    text[sizeof text - 2] = rank == 2 ? 'b' : 'a';
    return world_agree("classes", text);
}

static trga_status leave_early(int rank) {
    return rank == 2 ? TRGA_OK : world_barrier("the next step");
}

TEST(a_difference_is_named_to_all) {
    const struct {
        trga_status (*work)(int rank);
        const char *words;
    } cases[] = {{differ, "has lr 0.1, but rank 2 has lr 0.2"},
                 {differ_at_the_end, "but rank 2 has classes aaa"},
                 {leave_early, "has the next step, but rank 2 has the end of its work"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        process all[RANKS];
        start_three(all, cases[i].work, 120, 0);
        for (int rank = 0; rank < RANKS; rank++) {
            assert_fails(process_finish(all[rank]), TRGA_ERROR_RANK, cases[i].words);
        }
    }
}

/* As a transport does in a collective that never ends. */
static trga_status wait_in_transport(void) {
    lifeline line = world_lifeline(1e9);
    TRY(world_begin_work());
    for (;; pause_for(0.02)) {
        TRY(line.confer(line.user, TRGA_OK));
    }
}

static trga_status skip_work(int rank) {
    return rank == odd_rank ? TRGA_OK : wait_in_transport();
}

TEST(a_rank_that_has_left_is_missed_in_a_transport) {
    process all[RANKS];
    odd_rank = 1;
    start_three(all, skip_work, 120, 0);
    others_say(all, "has left");
    assert_fails(process_finish(all[odd_rank]), TRGA_ERROR_RANK, "has left");
}

static int fatal_signal;

static trga_status be_struck(int rank) {
    trga_status status = world_barrier("the start");
    if (rank == odd_rank) {
        pause_for(0.1);
        (void)raise(fatal_signal);
    }
    return status == TRGA_OK ? wait_in_transport() : status;
}

TEST(a_killed_or_frozen_rank_is_named_even_rank_0) {
    for (int i = 0; i < 4; i++) {
        process all[RANKS];
        odd_rank = i % 2 * 2;
        fatal_signal = i < 2 ? SIGKILL : SIGSTOP;
        start_three(all, be_struck, i < 2 ? 120 : SHORT_TIMEOUT, 0);
        others_say(all, i < 2 ? "is lost: its process ended" : "silent for 2 s");
        process_kill(all[odd_rank]);
    }
}

static trga_status dawdle(int rank) {
    pause_for(rank == odd_rank ? 2 * SHORT_TIMEOUT : 0);
    return world_barrier("the checkpoint");
}

TEST(a_slow_rank_outlasts_the_timeout) {
    process all[RANKS];
    odd_rank = 0;
    start_three(all, dawdle, SHORT_TIMEOUT, 0);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_ok(process_finish(all[rank]));
    }
}

static trga_status never_come(int rank) {
    pause_for(rank == odd_rank ? 200 : 0);
    return world_barrier("the checkpoint");
}

TEST(a_living_rank_that_never_comes_is_named_when_patience_ends) {
    process all[RANKS];
    odd_rank = 1;
    start_three(all, never_come, 120, 1.5);
    others_say(all, "is alive, but not where the others wait");
    assert_message("waited 1.5 s for the checkpoint");
    process_kill(all[odd_rank]);
}

/* The others have sent their echoes, or are about to, when the cause is reported. */
static trga_status echo_first(int rank) {
    TRY(world_barrier("the start"));
    if (rank == odd_rank) {
        pause_for(0.1);
        return FAIL(TRGA_ERROR_IO, "the disk is full");
    }
    lifeline line = world_lifeline(1e9);
    return line.confer(line.user, FAIL(TRGA_ERROR_DEVICE, "connection reset"));
}

TEST(a_cause_wins_over_echoes_that_came_sooner) {
    for (odd_rank = 0; odd_rank < 2; odd_rank++) {
        process all[RANKS];
        start_three(all, echo_first, 120, 0);
        others_say(all, "failed: the disk is full");
        assert_fails(process_finish(all[odd_rank]), TRGA_ERROR_IO, "the disk is full");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_alone_is_a_world_of_one),
        cmocka_unit_test(many_ranks_know_their_places_and_gather_in_order),
        cmocka_unit_test(large_broadcasts_and_keyed_values_arrive_whole),
        cmocka_unit_test(a_difference_is_named_to_all),
        cmocka_unit_test(a_rank_that_has_left_is_missed_in_a_transport),
        cmocka_unit_test(a_killed_or_frozen_rank_is_named_even_rank_0),
        cmocka_unit_test(a_slow_rank_outlasts_the_timeout),
        cmocka_unit_test(a_living_rank_that_never_comes_is_named_when_patience_ends),
        cmocka_unit_test(a_cause_wins_over_echoes_that_came_sooner)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
