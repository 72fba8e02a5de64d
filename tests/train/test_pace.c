/* Balancing and the naming of stragglers, on made-up times. */
#include "support/random.h"
#include "support/testing.h"
#include "train/pace.h"

enum { PLACES = 3, ROWS = 120 };

typedef struct team_of_three {
    int shares[PLACES];
    double row_seconds[PLACES], fixed_seconds, noise;
    rng rng;
    verdict verdict;
    effort pooled[PLACES];
} team_of_three;

static void measure(effort *window, team_of_three *t) {
    for (int place = 0; place < PLACES; place++) {
        double rows = (double)range_share(ROWS, PLACES, place, t->shares).count;
        double busy = t->fixed_seconds + rows * t->row_seconds[place];
        window[place] = (effort){busy * rng_float(&t->rng, 1 - t->noise, 1 + t->noise), rows};
    }
}

/* Returns how often the shares changed. */
static int balance_for(team_of_three *t, int windows) {
    int changes = 0;
    for (int i = 0; i < windows; i++) {
        effort window[PLACES];
        int proposal[PLACES];
        measure(window, t);
        changes +=
            pace_rebalance(t->shares, &t->verdict, t->pooled, window, PLACES, ROWS, proposal);
    }
    return changes;
}

static void assert_shares(const team_of_three *t, int first, int second, int third) {
    assert_memory_equal(t->shares, ((int[]){first, second, third}), sizeof t->shares);
}

TEST(shares_follow_the_speeds_as_they_change) {
    team_of_three t = {{1, 1, 1}, {1, 2, 2}, .noise = 0};
    assert_int_equal(balance_for(&t, 20), 1);
    assert_shares(&t, 60, 30, 30);
    t.row_seconds[0] = 4;
    assert_int_equal(balance_for(&t, 20), 1);
    assert_shares(&t, 24, 48, 48);
}

TEST(noise_moves_nothing) {
    team_of_three t = {{1, 1, 1}, {1, 1, 1}, .noise = 0.06};
    assert_true(balance_for(&t, 1000) <= 2);
}

TEST(a_fixed_cost_of_a_step_is_allowed_for_in_time) {
    team_of_three t = {{1, 1, 1}, {1, 1, 4}, .fixed_seconds = 30};
    assert_true(balance_for(&t, 100) <= 4);
    assert_true(30 + 4 * t.shares[2] <= 1.1 * (30 + ROWS / 2.25));
}

TEST(the_slowest_keeps_a_row_and_a_server_gets_none) {
    team_of_three t = {{0, 1, 1}, {1, 1, 1e6}, .noise = 0};
    (void)balance_for(&t, 5);
    assert_shares(&t, 0, ROWS - 1, 1);
}

TEST(no_share_of_a_batch_shrinks_as_the_batch_grows) {
    rng r = {.seed = 1};
    for (int trial = 0; trial < 200; trial++) {
        int shares[] = {(int)rng_int(&r, 0, 9), (int)rng_int(&r, 1, 9), (int)rng_int(&r, 0, 9)};
        for (int64_t rows = 0, next = 0; rows < 40; rows++, next = 0) {
            for (int place = 0; place < PLACES; place++) {
                range own = range_share(rows, PLACES, place, shares);
                assert_int_equal(own.first, next);
                assert_true(own.count <= range_share(rows + 1, PLACES, place, shares).count);
                next += own.count;
            }
            assert_int_equal(next, rows);
        }
    }
}

static double straggling_after(team_of_three *t, int windows) {
    double ratio = 0;
    for (int i = 0; i < windows; i++) {
        effort window[PLACES];
        measure(window, t);
        ratio = pace_straggling(&t->verdict, window, PLACES, 2);
    }
    return ratio;
}

TEST(only_a_lasting_straggler_is_named) {
    team_of_three t = {{1, 1, 1}, {1, 3, 1}, .noise = 0};
    assert_true(straggling_after(&t, 2) == 0);
    t.row_seconds[1] = 1.2;
    assert_true(straggling_after(&t, 10) == 0);
    t.row_seconds[2] = 3;
    assert_true(straggling_after(&t, 3) == 3);
    assert_int_equal(t.verdict.slowest, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_the_speeds_as_they_change),
        cmocka_unit_test(noise_moves_nothing),
        cmocka_unit_test(a_fixed_cost_of_a_step_is_allowed_for_in_time),
        cmocka_unit_test(the_slowest_keeps_a_row_and_a_server_gets_none),
        cmocka_unit_test(no_share_of_a_batch_shrinks_as_the_batch_grows),
        cmocka_unit_test(only_a_lasting_straggler_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
