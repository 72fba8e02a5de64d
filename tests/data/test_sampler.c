#include <math.h>
#include <string.h>

#include "data/sampler.h"
#include "support/testing.h"

TEST(an_epoch_has_each_sample_once) {
    static bool seen[5000];
    for (int64_t size = 1; size < 5000; size += size < 260 ? 1 : 959) {
        memset(seen, 0, sizeof seen);
        sampler order = sampler_for_epoch(size, 7, size % 3);
        for (int64_t i = 0; i < size; i++) {
            int64_t sample = sampler_at(&order, i);
            assert_in_range(sample, 0, size - 1);
            assert_false(seen[sample]);
            seen[sample] = true;
        }
    }
}

TEST(the_order_depends_on_the_seed_and_the_epoch) {
    const int64_t size = INT64_C(1) << 48;
    sampler orders[] = {sampler_for_epoch(size, 1, 0), sampler_for_epoch(size, 1, 0),
                        sampler_for_epoch(size, 1, 1), sampler_for_epoch(size, 2, 0)};
    for (int64_t i = 0; i < 100; i++) {
        assert_int_equal(sampler_at(&orders[0], i), sampler_at(&orders[1], i));
        assert_int_not_equal(sampler_at(&orders[0], i), sampler_at(&orders[2], i));
        assert_int_not_equal(sampler_at(&orders[0], i), sampler_at(&orders[3], i));
    }
}

/* Chi-squared, with 23 degrees of freedom, exceeds 50 once in a thousand times. */
TEST(every_order_of_four_samples_is_as_likely) {
    int counts[64] = {0};
    for (int epoch = 0; epoch < 24 * 200; epoch++) {
        sampler order = sampler_for_epoch(4, 0, epoch);
        counts[16 * sampler_at(&order, 0) + 4 * sampler_at(&order, 1) + sampler_at(&order, 2)]++;
    }
    int orders = 0;
    double chi_squared = 0;
    for (int i = 0; i < 64; i++) {
        orders += counts[i] > 0;
        chi_squared += counts[i] > 0 ? pow(counts[i] - 200, 2) / 200 : 0;
    }
    assert_int_equal(orders, 24);
    assert_true(chi_squared < 50);
}

/* With 81 degrees of freedom, that bound is 126. */
TEST(neighbours_in_an_epoch_come_from_unrelated_tenths_of_the_data) {
    int counts[100] = {0};
    sampler order = sampler_for_epoch(60000, 0, 0);
    for (int i = 0; i < 60000; i += 2) {
        counts[sampler_at(&order, i) / 6000 * 10 + sampler_at(&order, i + 1) / 6000]++;
    }
    double chi_squared = 0;
    for (int i = 0; i < 100; i++) {
        chi_squared += pow(counts[i] - 300, 2) / 300;
    }
    assert_true(chi_squared < 126);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_has_each_sample_once),
        cmocka_unit_test(the_order_depends_on_the_seed_and_the_epoch),
        cmocka_unit_test(every_order_of_four_samples_is_as_likely),
        cmocka_unit_test(neighbours_in_an_epoch_come_from_unrelated_tenths_of_the_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
