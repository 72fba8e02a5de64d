#include "base/philox.h"
#include "support/testing.h"

/* The known-answer vectors that the generator's authors publish with Random123. */
TEST(matches_the_published_vectors) {
    static const struct {
        uint64_t key;
        philox_block counter, expected;
    } vectors[] = {
        {0, {{0, 0, 0, 0}}, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {UINT64_MAX,
         {{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff}},
         {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {0x299f31d0a4093822,
         {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };
    for (size_t i = 0; i < 3; i++) {
        philox_block actual = philox(vectors[i].key, vectors[i].counter);
        assert_memory_equal(&actual, &vectors[i].expected, sizeof actual);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matches_the_published_vectors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
