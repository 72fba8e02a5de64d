#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "support/testing.h"

TEST(names_are_those_of_safetensors) {
    trga_dtype dtype = TRGA_SAME_DTYPE;
    assert_string_equal(trga_dtype_name(TRGA_BF16), "BF16");
    assert_true(dtype_from_name(&dtype, "BOOL") && dtype == TRGA_BOOL);
    assert_false(dtype_from_name(&dtype, "unknown"));
    assert_int_equal(dtype_size((trga_dtype)-1) + dtype_size((trga_dtype)11), 0);
}

TEST(small_integers_survive_every_pair_of_types_unaligned) {
    enum { COUNT = 700 };
    static char from[8 * COUNT + 1];
    static char to[8 * COUNT + 3];
    int32_t numbers[COUNT];
    int32_t back[COUNT];
    for (int i = 0; i < COUNT; i++) {
        numbers[i] = i % 127;
    }
    for (trga_dtype a = TRGA_F32; a <= TRGA_U8; a++) {
        for (trga_dtype b = TRGA_F32; b <= TRGA_U8; b++) {
            dtype_convert(from + 1, a, numbers, TRGA_I32, COUNT);
            dtype_convert(to + 3, b, from + 1, a, COUNT);
            dtype_convert(back, TRGA_I32, to + 3, b, COUNT);
            assert_memory_equal(back, numbers, sizeof back);
        }
    }
}

TEST(conversion_to_integers_truncates_and_saturates) {
    const float from[] = {-2.9F, 2.9F, 300, -1e30F, INFINITY, NAN, 0};
    int8_t i8[7];
    uint8_t u8[7];
    int64_t i64[7];
    dtype_convert(i8, TRGA_I8, from, TRGA_F32, 7);
    assert_memory_equal(i8, ((int8_t[]){-2, 2, 127, -128, 127, 0, 0}), sizeof i8);
    dtype_convert(i64, TRGA_I64, from, TRGA_F32, 7);
    assert_memory_equal(i64, ((int64_t[]){-2, 2, 300, INT64_MIN, INT64_MAX, 0, 0}), sizeof i64);
    dtype_convert(u8, TRGA_U8, i64, TRGA_I64, 7);
    assert_memory_equal(u8, ((uint8_t[]){0, 2, 255, 0, 255, 0, 0}), sizeof u8);
    dtype_convert(u8, TRGA_BOOL, (const float[]){0.25F, -1, -0.0F}, TRGA_F32, 3);
    assert_memory_equal(u8, ((uint8_t[]){1, 1, 0}), 3);
}

TEST(a_long_integer_is_rounded_once) {
    const int64_t past_a_tie = (INT64_C(1) << 60) + (INT64_C(1) << 36) + 1;
    float to[2];
    dtype_convert(to, TRGA_F32, (const int64_t[]){past_a_tie, -past_a_tie}, TRGA_I64, 2);
    assert_true(to[0] == 0x1.000002p60F && to[1] == -0x1.000002p60F);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_those_of_safetensors),
        cmocka_unit_test(small_integers_survive_every_pair_of_types_unaligned),
        cmocka_unit_test(conversion_to_integers_truncates_and_saturates),
        cmocka_unit_test(a_long_integer_is_rounded_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
