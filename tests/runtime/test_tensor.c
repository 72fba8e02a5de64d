/* Tensors: making, reading, writing, moving and converting them. */
#include <math.h>

#include "base/memory.h"
#include "base/system.h"
#include "support/ranks.h"
#include "support/testing.h"

TEST(a_tensor_without_data_is_zeros) {
    trga_tensor *t = NULL;
    assert_ok(trga_tensor_create(&t, "cpu:3", TRGA_I16, TRGA_SHAPE(2, 3), NULL));
    assert_string_equal(trga_tensor_device(t), "cpu:3");
    assert_int_equal(trga_tensor_dtype(t), TRGA_I16);
    assert_int_equal(trga_tensor_shape(t).dims[1], 3);
    int16_t read[6] = {1, 1, 1, 1, 1, 1};
    assert_ok(trga_tensor_read(t, read, sizeof read));
    assert_memory_equal(read, (int16_t[6]){0}, sizeof read);
    trga_tensor_free(t);
}

TEST(a_copy_is_independent_even_on_the_same_device) {
    static const char *const targets[] = {"cpu:0", "cpu:1", "reference:0"};
    for (int i = 0; i < 3; i++) {
        const float values[] = {1, -2, 3};
        float read[3];
        trga_tensor *t = NULL;
        trga_tensor *copy = NULL;
        assert_ok(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SHAPE(3), values));
        assert_ok(trga_tensor_to(&copy, t, targets[i], TRGA_SAME_DTYPE));
        assert_ok(trga_tensor_write(t, (float[3]){0}, sizeof values));
        assert_ok(trga_tensor_read(copy, read, sizeof read));
        assert_memory_equal(read, values, sizeof read);
        assert_string_equal(trga_tensor_device(copy), targets[i]);
        trga_tensor_free(t);
        trga_tensor_free(copy);
    }
}

static void check_conversion(const float from[4], trga_dtype dtype, const void *expected) {
    trga_tensor *t = NULL;
    trga_tensor *converted = NULL;
    assert_ok(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SHAPE(2, 2), from));
    assert_ok(trga_tensor_to(&converted, t, "cpu:1", dtype));
    char read[32];
    assert_ok(trga_tensor_read(converted, read, trga_tensor_bytes(converted)));
    assert_memory_equal(read, expected, trga_tensor_bytes(converted));
    trga_tensor_free(t);
    trga_tensor_free(converted);
}

TEST(floats_round_to_even_and_integers_saturate) {
    check_conversion((float[]){1, 2049, 2051, 1e6F}, TRGA_F16,
                     (uint16_t[]){0x3C00, 0x6800, 0x6802, 0x7C00});
    check_conversion((float[]){1, 257, 259, -2}, TRGA_BF16,
                     (uint16_t[]){0x3F80, 0x4380, 0x4382, 0xC000});
    check_conversion((float[]){-1.9F, 300, -300, NAN}, TRGA_I8, (int8_t[]){-1, 127, -128, 0});
    check_conversion((float[]){0, 0.5F, -3, 1}, TRGA_BOOL, (uint8_t[]){0, 1, 1, 1});
}

TEST(a_large_tensor_is_converted_throughout) {
    enum { COUNT = 200003 };
    static int32_t values[COUNT];
    static double read[COUNT];
    for (int i = 0; i < COUNT; i++) {
        values[i] = i;
    }
    trga_tensor *t = NULL;
    trga_tensor *wide = NULL;
    assert_ok(trga_tensor_create(&t, "reference", TRGA_I32, TRGA_SHAPE(COUNT), values));
    assert_ok(trga_tensor_to(&wide, t, "cpu", TRGA_F64));
    assert_ok(trga_tensor_read(wide, read, sizeof read));
    for (int i = 0; i < COUNT; i++) {
        assert_true(read[i] == i);
    }
    trga_tensor_free(t);
    trga_tensor_free(wide);
}

TEST(an_empty_tensor_moves_and_needs_no_buffer) {
    trga_tensor *t = NULL;
    trga_tensor *moved = NULL;
    assert_ok(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SHAPE(0, 5), NULL));
    assert_ok(trga_tensor_to(&moved, t, "reference", TRGA_U8));
    assert_int_equal(trga_tensor_shape(moved).dims[1], 5);
    assert_ok(trga_tensor_write(moved, NULL, 0));
    assert_ok(trga_tensor_read(moved, NULL, 0));
    trga_tensor_free(t);
    trga_tensor_free(moved);
}

static void check_refused(const char *device, trga_dtype dtype, trga_shape shape,
                          trga_status status, const char *words) {
    trga_tensor *t = (trga_tensor *)&status;
    assert_fails(trga_tensor_create(&t, device, dtype, shape, NULL), status, words);
    assert_null(t);
}

TEST(bad_descriptions_are_refused) {
    check_refused("cuda", TRGA_F32, TRGA_SCALAR, TRGA_ERROR_DEVICE, "device \"cuda\"");
    check_refused(NULL, TRGA_SAME_DTYPE, TRGA_SCALAR, TRGA_ERROR_INVALID, "not an element type");
    check_refused(NULL, (trga_dtype)99, TRGA_SCALAR, TRGA_ERROR_INVALID, "99 is not");
    check_refused(NULL, TRGA_F32, TRGA_SHAPE(2, -1), TRGA_ERROR_INVALID, "dimension 1");
    check_refused(NULL, TRGA_F32, TRGA_SHAPE(TRGA_BATCH), TRGA_ERROR_INVALID, "dimension 0");
    check_refused(NULL, TRGA_F32, (trga_shape){.rank = 9}, TRGA_ERROR_INVALID, "9 dimensions");
    check_refused(NULL, TRGA_F32, TRGA_SHAPE(INT64_MAX, 2), TRGA_ERROR_MEMORY, "too large");
}

TEST(a_tensor_larger_than_memory_is_refused) {
    check_refused("cpu:1", TRGA_F32, TRGA_SHAPE((int64_t)system_memory().total), TRGA_ERROR_MEMORY,
                  "cpu:1: out of memory: a tensor of F32");
}

TEST(a_buffer_of_the_wrong_size_is_refused) {
    trga_tensor *t = NULL;
    float buffer[7] = {0};
    assert_ok(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SHAPE(2, 3), NULL));
    assert_fails(trga_tensor_read(t, buffer, 6), TRGA_ERROR_INVALID, "F32 [2, 3] has 24 bytes");
    assert_fails(trga_tensor_write(t, buffer, sizeof buffer), TRGA_ERROR_INVALID, "`bytes` is 28");
    assert_fails(trga_tensor_write(t, NULL, 24), TRGA_ERROR_INVALID, "`data` is NULL");
    assert_fails(trga_tensor_read(NULL, buffer, 24), TRGA_ERROR_INVALID, "`tensor` is NULL");
    trga_tensor_free(t);
}

TEST(reading_and_writing_allocate_nothing) {
    trga_tensor *t = NULL;
    float x = 1;
    assert_ok(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SCALAR, NULL));
    uint64_t before = memory_allocation_count();
    assert_ok(trga_tensor_write(t, &x, sizeof x));
    assert_ok(trga_tensor_read(t, &x, sizeof x));
    assert_int_equal(memory_allocation_count(), before);
    trga_tensor_free(t);
}

static trga_status use_one_device(trga_comm *comm, void *user) {
    (void)user;
    for (int32_t i = 0; i < 500; i++) {
        int32_t written = 1000 * trga_comm_rank(comm) + i;
        int32_t read = -1;
        trga_tensor *t = NULL;
        TRY(trga_tensor_create(&t, "cpu:0", TRGA_I32, TRGA_SCALAR, &written));
        trga_status status = trga_tensor_read(t, &read, sizeof read);
        trga_tensor_free(t);
        EXPECT(status == TRGA_OK && read == written);
    }
    return TRGA_OK;
}

TEST(threads_use_their_own_tensors_on_one_device_at_once) {
    assert_ok(trga_spawn("4", NULL, use_one_device, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_without_data_is_zeros),
        cmocka_unit_test(a_copy_is_independent_even_on_the_same_device),
        cmocka_unit_test(floats_round_to_even_and_integers_saturate),
        cmocka_unit_test(a_large_tensor_is_converted_throughout),
        cmocka_unit_test(an_empty_tensor_moves_and_needs_no_buffer),
        cmocka_unit_test(bad_descriptions_are_refused),
        cmocka_unit_test(a_tensor_larger_than_memory_is_refused),
        cmocka_unit_test(a_buffer_of_the_wrong_size_is_refused),
        cmocka_unit_test(reading_and_writing_allocate_nothing),
        cmocka_unit_test(threads_use_their_own_tensors_on_one_device_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
