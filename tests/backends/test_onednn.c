/* Products on oneDNN, with whichever of its kernels this processor has. */
#include <stdlib.h>

#include "backends/cpu/lending.h"
#include "device/product_library.h"
#include "support/integers.h"
#include "support/probe.h"
#include "support/products.h"
#include "support/wires.h"

static void use(const char *when) {
    need_wire("onednn");
    assert_true(lending_is_possible());
    assert_int_equal(setenv("TRIGA_ONEDNN", when, 1), 0);
}

static const char *method_of(value *y, trga_dtype dtype) {
    return plan_of(y, dtype, 2).method;
}

static void check_as(value *y, trga_dtype dtype, const trga_shape *bias) {
    product p;
    product_begin(&p, y, dtype, y->producer->op == &op_conv2d_backward_weight ? TRGA_F32 : dtype);
    add_any_steps(&p, bias);
    check_launches(&p.node);
}

TEST(matmul_matches_the_reference_in_each_orientation) {
    use("all");
    static const matmul_sizes sizes[] = {{1, 70, 131, 201}, {3, 33, 35, 64}, {1, 1, 67, 301}};
    for (int i = 0; i < 4 * COUNT_OF(sizes); i++) {
        matmul_attributes m = {i & 1, i & 2};
        matmul_sizes size = sizes[i / 4];
        check_as(matmul_of(size, m), TRGA_F32, &TRGA_SHAPE(size.n));
        check_as(matmul_of(size, m), TRGA_BF16, &TRGA_SHAPE(size.n));
        if (!m.transpose_a) {
            check_with_master_weight(matmul_of(size, m), TRGA_BF16);
        }
    }
    assert_string_equal(method_of(matmul_of(sizes[0], (matmul_attributes){0}), TRGA_F32), "onednn");
}

TEST(convolutions_match_the_reference_with_any_window) {
    use("all");
    const conv_case large[] = {{2, 48, 80, 9, 11, square_window(3, 1, 1, 1, 1)},
                               {3, 70, 33, 7, 6, square_window(1, 2, 0, 1, 1)},
                               {2, 64, 32, 12, 9, square_window(3, 2, 1, 1, 2)}};
    for (int i = 0; i < 20; i++) {
        conv_case c = i < COUNT_OF(large) ? large[i] : any_convolution();
        for (int j = 0; j < COUNT_OF(convolutions); j++) {
            const trga_shape *bias = j == 0 ? &TRGA_SHAPE(c.out, 1, 1) : NULL;
            check_as(convolution_of(convolutions[j], c), TRGA_F32, bias);
            check_as(convolution_of(convolutions[j], c), TRGA_BF16, bias);
        }
        check_with_master_weight(convolution_of(convolutions[i % 2], c), TRGA_BF16);
    }
    for (int j = 0; j < COUNT_OF(convolutions); j++) {
        assert_string_equal(method_of(convolution_of(convolutions[j], large[0]), TRGA_F32),
                            "onednn");
    }
}

TEST(unasked_it_is_given_only_large_products_in_bf16) {
    conv_case large = {8, 128, 128, 14, 14, square_window(1, 1, 0, 1, 1)};
    conv_case small = {1, 16, 16, 4, 4, square_window(1, 1, 0, 1, 1)};
    use("auto");
    assert_string_equal(method_of(convolution_of(&op_conv2d, large), TRGA_F32), "direct");
    assert_string_equal(method_of(convolution_of(&op_conv2d, large), TRGA_F16), "direct");
    assert_string_equal(method_of(convolution_of(&op_conv2d, small), TRGA_BF16), "direct");
#if defined(__x86_64__)
    assert_string_equal(method_of(convolution_of(&op_conv2d, large), TRGA_BF16),
                        __builtin_cpu_supports("avx512bf16") ? "onednn" : "direct");
#endif
    use("off");
    assert_string_equal(method_of(convolution_of(&op_conv2d, large), TRGA_BF16), "direct");
}

TEST(sums_of_bytes_are_exact) {
    use("all");
    if (device_packing("cpu", TRGA_I8).step != BYTE_TILE_STEP) {
        skip(); /* it is given none without VNNI */
    }
    for (uint64_t seed = 0; seed < 200; seed += 4) {
        check_integer_product("cpu", seed);
    }
    check_extreme_sums("cpu", 1024);
}

int main(void) {
    wires_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_matches_the_reference_in_each_orientation),
        cmocka_unit_test(convolutions_match_the_reference_with_any_window),
        cmocka_unit_test(sums_of_bytes_are_exact),
        cmocka_unit_test(unasked_it_is_given_only_large_products_in_bf16),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
