/* The integer kernels, and cuBLASLt's sums of bytes. */
#include "ops/packed.h"
#include "support/gpus.h"
#include "support/integers.h"

TEST(products_equal_the_reference) {
    for (uint64_t seed = 0; seed < (gpus_are_simulated() ? 16 : 300); seed++) {
        check_integer_product("cuda", seed);
    }
}

TEST(no_sum_saturates) {
    check_extreme_sums("cuda", gpus_are_simulated() ? 1024 : DEEPEST_INTEGER_SUM);
}

TEST(conversions_and_pools_equal_the_reference) {
    for (uint64_t seed = 0; seed < 6; seed++) {
        check_conversions("cuda", seed);
    }
}

int main(void) {
    gpus_install();
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_equal_the_reference),
                                       cmocka_unit_test(no_sum_saturates),
                                       cmocka_unit_test(conversions_and_pools_equal_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
