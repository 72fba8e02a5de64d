/* The public collectives against closed forms, on teams of several sizes. */
#include <string.h>

#include "base/numbers.h"
#include "support/collectives.h"
#include "support/ranks.h"
#include "support/testing.h"

static void check_on_all_teams(closed_form which) {
    static const char *const teams[] = {"cpu", "cpu:0-1", "reference:5,1,3", "4", "cpu:1-7"};
    for (int i = 0; i < COUNT_OF(teams); i++) {
        check_closed_form(teams[i], which);
    }
}

TEST(broadcast_gives_every_rank_the_roots_tensor) {
    check_on_all_teams(FORM_BROADCAST);
}

TEST(all_reduce_and_reduce_scatter_combine_all_the_ranks) {
    check_on_all_teams(FORM_SUM);
    check_on_all_teams(FORM_MAXIMUM);
    check_on_all_teams(FORM_MINIMUM);
}

TEST(scatter_deals_out_the_roots_rows) {
    check_on_all_teams(FORM_SCATTER);
}

TEST(gather_joins_the_parts_on_the_root_alone) {
    check_on_all_teams(FORM_GATHER);
}

TEST(all_gather_joins_the_parts_on_every_rank) {
    check_on_all_teams(FORM_ALL_GATHER);
}

TEST(send_and_receive_pass_a_tensor_along) {
    check_on_all_teams(FORM_RELAY);
}

TEST(nobody_passes_a_barrier_before_everybody_has_reached_it) {
    static const char *const teams[] = {"1", "2", "3", "4", "7"};
    for (int i = 0; i < COUNT_OF(teams); i++) {
        check_barriers(teams[i]);
    }
}

TEST(a_nan_wins_from_any_rank_and_integer_sums_wrap) {
    check_extremes("3");
}

TEST(the_largest_team_works) {
    check_census("cpu:0-255");
}

#define EXPECT_REFUSAL(call, status, words)                                                        \
    EXPECT((call) == (status) && strstr(trga_error_message(), words) != NULL)

enum { ELSEWHERE, BYTES, SCALAR, MATRIX, BAD_CALL_TENSORS };

static trga_status make_bad_calls(trga_comm *comm, void *user) {
    trga_tensor **t = user;
    if (trga_comm_rank(comm) == 1) {
        EXPECT_REFUSAL(trga_all_reduce(comm, t[ELSEWHERE], TRGA_SUM), TRGA_ERROR_DEVICE,
                       "trga_all_reduce: `tensor` is on cpu:0, but rank 1 is on cpu:1");
        EXPECT_REFUSAL(trga_all_gather(comm, t[ELSEWHERE], t[MATRIX]), TRGA_ERROR_DEVICE,
                       "`whole` is on cpu:0");
        EXPECT_REFUSAL(trga_all_reduce(comm, t[BYTES], TRGA_SUM), TRGA_ERROR_UNSUPPORTED, "U8");
        EXPECT_REFUSAL(trga_all_reduce(comm, t[MATRIX], (trga_reduction)3), TRGA_ERROR_INVALID,
                       "3 is not a reduction");
        EXPECT_REFUSAL(trga_broadcast(comm, t[MATRIX], 2), TRGA_ERROR_INVALID, "no rank 2");
        EXPECT_REFUSAL(trga_receive(comm, t[MATRIX], -1), TRGA_ERROR_INVALID, "no rank -1");
        EXPECT_REFUSAL(trga_send(comm, t[MATRIX], 1), TRGA_ERROR_INVALID, "names itself");
        EXPECT_REFUSAL(trga_scatter(comm, t[MATRIX], NULL, 1), TRGA_ERROR_INVALID,
                       "`whole` is NULL");
        EXPECT_REFUSAL(trga_scatter(comm, t[SCALAR], NULL, 0), TRGA_ERROR_INVALID, "scalar");
        EXPECT_REFUSAL(trga_all_gather(comm, t[SCALAR], t[MATRIX]), TRGA_ERROR_INVALID, "scalar");
        EXPECT_REFUSAL(trga_all_gather(comm, t[MATRIX], t[MATRIX]), TRGA_ERROR_INVALID,
                       "the part of F32 [5, 2] for rank 1 of 2 is F32 [2, 2]");
        EXPECT_REFUSAL(trga_barrier(NULL), TRGA_ERROR_INVALID, "`comm` is NULL");
    }
    return trga_barrier(comm);
}

TEST(bad_arguments_are_refused_before_other_ranks_are_involved) {
    trga_tensor *t[BAD_CALL_TENSORS];
    assert_ok(trga_tensor_create(&t[ELSEWHERE], "cpu:0", TRGA_F32, TRGA_SHAPE(2), NULL));
    assert_ok(trga_tensor_create(&t[BYTES], "cpu:1", TRGA_U8, TRGA_SHAPE(2), NULL));
    assert_ok(trga_tensor_create(&t[SCALAR], "cpu:1", TRGA_F32, TRGA_SCALAR, NULL));
    assert_ok(trga_tensor_create(&t[MATRIX], "cpu:1", TRGA_F32, TRGA_SHAPE(5, 2), NULL));
    assert_ok(trga_spawn("2", NULL, make_bad_calls, (void *)t));
    for (int i = 0; i < BAD_CALL_TENSORS; i++) {
        trga_tensor_free(t[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(broadcast_gives_every_rank_the_roots_tensor),
        cmocka_unit_test(all_reduce_and_reduce_scatter_combine_all_the_ranks),
        cmocka_unit_test(scatter_deals_out_the_roots_rows),
        cmocka_unit_test(gather_joins_the_parts_on_the_root_alone),
        cmocka_unit_test(all_gather_joins_the_parts_on_every_rank),
        cmocka_unit_test(send_and_receive_pass_a_tensor_along),
        cmocka_unit_test(nobody_passes_a_barrier_before_everybody_has_reached_it),
        cmocka_unit_test(a_nan_wins_from_any_rank_and_integer_sums_wrap),
        cmocka_unit_test(the_largest_team_works),
        cmocka_unit_test(bad_arguments_are_refused_before_other_ranks_are_involved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
