/* Winograd's convolutions. Run alone, this prints the errors that docs/cpu.md quotes. */
#include <stdlib.h>

#include "backends/cpu/cpu.h"
#include "base/numbers.h"
#include "support/products.h"
#include "support/random.h"

static void use(const char *when) {
    assert_int_equal(setenv("TRIGA_WINOGRAD", when, 1), 0);
}

static const char *method_of(const op *operation, conv_case c) {
    return plan_of(convolution_of(operation, c), TRGA_F32, 2).method;
}

static void check_each_direction(conv_case c) {
    for (int i = 0; i < COUNT_OF(convolutions); i++) {
        assert_string_equal(method_of(convolutions[i], c), "winograd");
        product p;
        product_begin(&p, convolution_of(convolutions[i], c), TRGA_F32, TRGA_F32);
        add_any_steps(&p, convolutions[i] == &op_conv2d ? &TRGA_SHAPE(c.out, 1, 1) : NULL);
        check_launches(&p.node);
    }
}

TEST(it_matches_the_reference_across_blocks_and_panels) {
    use("all");
    const conv_case cases[] = {
        {3, 19, 70, 23, 30, square_window(3, 1, 1, 1, 1)}, /* several blocks of tiles */
        {2, 83, 131, 5, 7, square_window(3, 1, 1, 1, 1)},  /* fewer tiles than channels */
        {1, 530, 3, 9, 6, square_window(3, 1, 0, 1, 1)},   /* more than are spread at once */
        {5, 2, 150, 20, 20, square_window(3, 1, 1, 1, 1)}, /* several of those blocks */
        {2, 20, 50, 9, 10, square_window(5, 1, 2, 1, 1)},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_each_direction(cases[i]);
    }
}

TEST(it_matches_the_reference_with_any_padding_and_in_any_type) {
    use("all");
    rng r = {0};
    for (int i = 0; i < 30; i++) {
        int64_t side = rng_one_in(&r, 3) ? 5 : 3;
        conv_case c = {.batch = rng_int(&r, 1, 3), .window = square_window(side, 1, 0, 1, 1)};
        c.in = rng_int(&r, 1, 20);
        c.out = rng_int(&r, 1, 20);
        for (int axis = 0; axis < 2; axis++) {
            int64_t padding = c.window.padding[axis] = rng_int(&r, 0, 6);
            *(axis == 0 ? &c.height : &c.width) =
                max_i64(side - 2 * padding, 1) + rng_int(&r, 0, 6);
        }
        check_each_direction(c);
        check_convolutions(c);
        check_with_master_weight(convolution_of(convolutions[i % 2], c),
                                 i % 4 < 2 ? TRGA_F16 : TRGA_BF16);
    }
}

TEST(its_error_is_a_few_roundings) {
    const conv_case cases[] = {{1, 64, 64, 28, 28, square_window(3, 1, 1, 1, 1)},
                               {2, 256, 64, 8, 8, square_window(3, 1, 1, 1, 1)},
                               {1, 64, 64, 14, 14, square_window(5, 1, 2, 1, 1)}};
    for (int i = 0; i < COUNT_OF(cases) * COUNT_OF(convolutions); i++) {
        conv_case c = cases[i / COUNT_OF(convolutions)];
        const op *operation = convolutions[i % COUNT_OF(convolutions)];
        use("off");
        double direct = relative_error(convolution_of(operation, c));
        use("all");
        double winograd = relative_error(convolution_of(operation, c));
        print_message("%-22s %dx%d, %3d channels: direct %.1e, Winograd %.1e\n", operation->name,
                      (int)c.window.kernel[0], (int)c.window.kernel[1], (int)c.in, direct,
                      winograd);
        assert_true(winograd > 0 && winograd < (c.window.kernel[0] == 3 ? 1.5e-6 : 5e-6));
    }
}

TEST(it_is_chosen_where_it_saves_arithmetic_unless_it_is_turned_off) {
    conv_case usual = {8, 96, 160, 30, 20, square_window(3, 1, 1, 1, 1)};
    conv_case tiny_image = {8, 96, 160, 1, 2, square_window(3, 1, 1, 1, 1)};
    conv_case one_channel = {8, 1, 160, 30, 20, square_window(3, 1, 1, 1, 1)};
    conv_case strided = {8, 96, 160, 30, 20, square_window(3, 2, 1, 1, 1)};
    for (int i = 0; i < COUNT_OF(convolutions); i++) {
        use("auto");
        assert_string_equal(method_of(convolutions[i], usual), "winograd");
        assert_string_equal(method_of(convolutions[i], tiny_image), "direct");
        assert_string_not_equal(method_of(convolutions[i], one_channel), "winograd");
        use("off");
        assert_string_equal(method_of(convolutions[i], usual), "direct");
        use("all");
        assert_string_equal(method_of(convolutions[i], strided), "direct");
    }
    use("no");
    stream *s = NULL;
    assert_fails(backend_cpu.stream_create(&s, &(device){&backend_cpu, 0, "cpu:0"}, 1, false),
                 TRGA_ERROR_INVALID, "TRIGA_WINOGRAD");
}

/* The threads share one spread weight at most, and each has a few blocks. */
TEST(its_workspace_grows_with_neither_the_batch_nor_copies_of_the_weight) {
    use("all");
    enum { CHANNELS = 512, SPREAD_BYTES = 37 * CHANNELS * CHANNELS * 4, THREAD_BYTES = 5 << 20 };
    for (int64_t batch = 1; batch <= 4096; batch *= 8) {
        conv_case c = {batch, CHANNELS, CHANNELS, 14, 14, square_window(3, 1, 1, 1, 1)};
        for (int i = 0; i < 2 * COUNT_OF(convolutions); i++) {
            int threads = i % 2 == 0 ? 1 : 64;
            assert_in_range(
                plan_of(convolution_of(convolutions[i / 2], c), TRGA_F32, threads).workspace_bytes,
                1, SPREAD_BYTES + (uint64_t)threads * THREAD_BYTES);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_matches_the_reference_across_blocks_and_panels),
        cmocka_unit_test(it_matches_the_reference_with_any_padding_and_in_any_type),
        cmocka_unit_test(its_error_is_a_few_roundings),
        cmocka_unit_test(it_is_chosen_where_it_saves_arithmetic_unless_it_is_turned_off),
        cmocka_unit_test(its_workspace_grows_with_neither_the_batch_nor_copies_of_the_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
