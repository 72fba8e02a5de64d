/* Every way for one rank to let the others down ends in an error that names it. */
#include "support/ranks.h"
#include "support/testing.h"

enum { MAX_RANKS = 4 };

/* The call that a rank makes, which is an all-reduce of F32 [4, 2] if all is left zero. */
typedef struct behaviour {
    enum { ALL_REDUCE, BROADCAST, SCATTER, BARRIER, SEND, RECEIVE, RETURN, BREAK, STALL } action;
    int peer;
    trga_reduction reduction;
    bool doubles;
    int64_t extra_rows, extra_columns;
} behaviour;

typedef struct scene {
    int size;
    behaviour ranks[MAX_RANKS];
    double timeout;
    atomic_int finished;
    saved_error seen[MAX_RANKS];
} scene;

static trga_status scatter_from(trga_comm *comm, trga_tensor *part, int root) {
    trga_tensor *whole = NULL;
    TRY(trga_tensor_create(&whole, trga_comm_device(comm), TRGA_F32,
                           TRGA_SHAPE(4 * trga_comm_size(comm), 2), NULL));
    trga_status status = trga_scatter(comm, part, whole, root);
    trga_tensor_free(whole);
    return status;
}

static trga_status act(trga_comm *comm, scene *play, const behaviour *b, trga_tensor *tensor) {
    switch (b->action) {
    case ALL_REDUCE:
        return trga_all_reduce(comm, tensor, b->reduction);
    case BROADCAST:
        return trga_broadcast(comm, tensor, b->peer);
    case SCATTER:
        return scatter_from(comm, tensor, b->peer);
    case BARRIER:
        return trga_barrier(comm);
    case SEND:
        return trga_send(comm, tensor, b->peer);
    case RECEIVE:
        return trga_receive(comm, tensor, b->peer);
    case BREAK:
        return FAIL(TRGA_ERROR_IO, "the disk is gone");
    case STALL:
        wait_for_count(&play->finished, play->size - 1);
        return trga_barrier(comm);
    default:
        return TRGA_OK;
    }
}

static trga_status perform(trga_comm *comm, void *user) {
    scene *play = user;
    const behaviour *b = &play->ranks[trga_comm_rank(comm)];
    trga_tensor *tensor = NULL;
    TRY(trga_tensor_create(&tensor, trga_comm_device(comm), b->doubles ? TRGA_F64 : TRGA_F32,
                           TRGA_SHAPE(4 + b->extra_rows, 2 + b->extra_columns), NULL));
    trga_status status = act(comm, play, b, tensor);
    trga_tensor_free(tensor);
    error_save(&play->seen[trga_comm_rank(comm)], status);
    atomic_fetch_add(&play->finished, 1);
    return status;
}

/* Unless a scene sets a timeout, it has one that no test outlasts. */
static trga_status stage(scene *play) {
    const char devices[] = {(char)('0' + play->size), '\0'};
    double timeout = play->timeout > 0 ? play->timeout : 1e9;
    return trga_spawn(devices, TRGA_OPTIONS(trga_device_options, .timeout = timeout), perform,
                      play);
}

/* With each rank of each team size as the odd one out. */
static void check_odd_one(behaviour usual, behaviour odd, trga_status outcome, const char *words) {
    static const char *const names[] = {"rank 0 (cpu:0)", "rank 1 (cpu:1)", "rank 2 (cpu:2)",
                                        "rank 3 (cpu:3)"};
    for (int size = 2; size <= MAX_RANKS; size++) {
        for (int culprit = 0; culprit < size; culprit++) {
            scene play = {.size = size};
            for (int rank = 0; rank < size; rank++) {
                play.ranks[rank] = rank == culprit ? odd : usual;
            }
            assert_fails(stage(&play), outcome, words);
            for (int rank = 0; rank < size; rank++) {
                if (rank != culprit) {
                    assert_fails(error_restore(&play.seen[rank]), TRGA_ERROR_RANK, words);
                    assert_message(names[culprit]);
                }
            }
        }
    }
}

static const behaviour all_reduce = {.action = ALL_REDUCE};

TEST(another_kind_of_call_is_named) {
    check_odd_one(all_reduce, (behaviour){.action = BARRIER}, TRGA_ERROR_RANK, "called barrier");
}

TEST(another_type_is_named) {
    check_odd_one(all_reduce, (behaviour){.doubles = true}, TRGA_ERROR_RANK, "sum of F64, 4 x 2");
}

TEST(another_size_is_named) {
    check_odd_one(all_reduce, (behaviour){.extra_rows = 1}, TRGA_ERROR_RANK, "sum of F32, 5 x 2");
    check_odd_one(all_reduce, (behaviour){.extra_rows = -4}, TRGA_ERROR_RANK, "sum of F32, 0 x 2");
}

TEST(the_same_size_in_another_shape_is_named) {
    check_odd_one(all_reduce, (behaviour){.extra_rows = -2, .extra_columns = 2}, TRGA_ERROR_RANK,
                  "sum of F32, 2 x 4");
}

TEST(another_reduction_is_named) {
    check_odd_one(all_reduce, (behaviour){.reduction = TRGA_MAX}, TRGA_ERROR_RANK, "max of F32");
}

TEST(another_root_is_named) {
    check_odd_one((behaviour){.action = BROADCAST}, (behaviour){.action = BROADCAST, .peer = 1},
                  TRGA_ERROR_RANK, "broadcast from rank 1");
}

TEST(two_ranks_that_each_take_the_other_for_the_root_are_named) {
    scene play = {.size = 2, .ranks = {{.action = SCATTER, .peer = 1}, {.action = SCATTER}}};
    assert_fails(stage(&play), TRGA_ERROR_RANK, "rank 0 (cpu:0) called scatter from rank 1");
}

TEST(a_part_of_the_wrong_size_is_named_though_only_the_root_knows_the_whole) {
    const behaviour scatter = {.action = SCATTER, .peer = 1};
    scene play = {.size = 3, .ranks = {scatter, scatter, scatter}};
    play.ranks[2].extra_rows = 1;
    assert_fails(stage(&play), TRGA_ERROR_RANK, "rank 2 (cpu:2) called scatter from rank 1");
    assert_message("a part of 5 x 2");
}

TEST(a_receive_of_the_wrong_size_is_named) {
    scene play = {.size = 2, .ranks = {{SEND, .peer = 1}, {RECEIVE, .extra_columns = 1}}};
    assert_fails(stage(&play), TRGA_ERROR_RANK, "rank 1 (cpu:1) called receive from rank 0");
}

TEST(a_rank_that_fails_is_named_with_its_reason) {
    check_odd_one(all_reduce, (behaviour){.action = BREAK}, TRGA_ERROR_IO,
                  "failed: the disk is gone");
}

TEST(a_rank_that_returns_early_is_named) {
    check_odd_one(all_reduce, (behaviour){.action = RETURN}, TRGA_ERROR_RANK, "has returned");
}

TEST(a_rank_that_misses_the_deadline_is_named) {
    /* Of three or more, another could be late as well, on a busy machine. */
    for (int culprit = 0; culprit < 2; culprit++) {
        scene play = {.size = 2, .timeout = 0.02};
        play.ranks[culprit].action = STALL;
        assert_fails(stage(&play), TRGA_ERROR_RANK, "did not arrive within 0.02 s");
        assert_message(culprit == 0 ? "rank 0 (cpu:0) did not" : "rank 1 (cpu:1) did not");
        assert_int_equal(play.seen[0].status, TRGA_ERROR_RANK);
        assert_int_equal(play.seen[1].status, TRGA_ERROR_RANK);
    }
}

TEST(a_timeout_blames_the_rank_at_the_end_of_the_line) {
    scene play = {.size = 3,
                  .timeout = 0.5,
                  .ranks = {{RECEIVE, .peer = 1}, {RECEIVE, .peer = 2}, {.action = STALL}}};
    assert_fails(stage(&play), TRGA_ERROR_RANK, "rank 2 (cpu:2) did not arrive");
}

TEST(ranks_that_wait_for_each_other_fail_without_waiting_for_the_deadline) {
    scene ring = {.size = 3, .ranks = {{SEND, .peer = 1}, {SEND, .peer = 2}, {SEND, .peer = 0}}};
    assert_fails(stage(&ring), TRGA_ERROR_RANK, "the ranks wait for each other");

    scene crossed = {.size = 2, .ranks = {{SEND, .peer = 1}, {.action = BARRIER}}};
    assert_fails(stage(&crossed), TRGA_ERROR_RANK, "rank 0 (cpu:0) in send to rank 1");
    assert_message("rank 1 (cpu:1) in barrier");
}

TEST(a_rank_may_return_while_others_talk_among_themselves) {
    scene play = {.size = 3,
                  .ranks = {{.action = RETURN}, {SEND, .peer = 2}, {RECEIVE, .peer = 1}}};
    assert_ok(stage(&play));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_kind_of_call_is_named),
        cmocka_unit_test(another_type_is_named),
        cmocka_unit_test(another_size_is_named),
        cmocka_unit_test(the_same_size_in_another_shape_is_named),
        cmocka_unit_test(another_reduction_is_named),
        cmocka_unit_test(another_root_is_named),
        cmocka_unit_test(two_ranks_that_each_take_the_other_for_the_root_are_named),
        cmocka_unit_test(a_part_of_the_wrong_size_is_named_though_only_the_root_knows_the_whole),
        cmocka_unit_test(a_receive_of_the_wrong_size_is_named),
        cmocka_unit_test(a_rank_that_fails_is_named_with_its_reason),
        cmocka_unit_test(a_rank_that_returns_early_is_named),
        cmocka_unit_test(a_rank_that_misses_the_deadline_is_named),
        cmocka_unit_test(a_timeout_blames_the_rank_at_the_end_of_the_line),
        cmocka_unit_test(ranks_that_wait_for_each_other_fail_without_waiting_for_the_deadline),
        cmocka_unit_test(a_rank_may_return_while_others_talk_among_themselves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
