/* The cpu products in half precision, on shapes that cross their blocks, chunks and tasks. The
 * audit allows one rounding of each result, so a partial sum that was kept in half precision shows.
 */
#include <stdlib.h>

#include "ops/attention.h"
#include "support/products.h"

TEST(matmul_rounds_once_across_blocks) {
    static const matmul_sizes sizes[] = {
        {1, 7, 531, 601}, {2, 53, 35, 1301}, {1, 4201, 17, 9},   {1, 5, 3, 4001}, {2, 1, 2101, 43},
        {1, 4, 67, 301},  {1, 1100, 5, 290}, {1, 4300, 2, 1290}, /* more rows than a task carries */
        {1, 7, 9, 0}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        bool large = sizes[i].m * sizes[i].k > 1000000;
        for (int variant = 0; variant < (large ? 1 : 8); variant++) {
            matmul_attributes m = {variant & 1, variant & 2};
            check_typed(matmul_of(sizes[i], m), variant / 4, &TRGA_SHAPE(sizes[i].n), true);
        }
    }
}

TEST(convolutions_round_once_across_blocks_and_regions) {
    const conv_case cases[] = {
        {7, 1, 20, 28, 28, square_window(3, 1, 0, 1, 1)},  /* many rows, and few channels */
        {2, 20, 50, 9, 9, square_window(5, 1, 0, 1, 1)},   /* channels that fill no vector */
        {2, 3, 19, 23, 20, square_window(7, 2, 3, 1, 1)},  /* taps that run on into each other */
        {2, 150, 147, 3, 4, square_window(3, 1, 1, 1, 1)}, /* several blocks of channels */
        {2, 3, 450, 6, 8, square_window(3, 2, 0, 1, 1)},   /* likewise, and overlapping */
        {7, 64, 65, 1, 1, square_window(3, 1, 1, 1, 1)},   /* taps that are never used */
        {2, 70, 275, 7, 6, square_window(1, 2, 0, 1, 1)},  /* inputs that are never used */
        {2, 66, 36, 9, 11, square_window(3, 2, 5, 2, 2)},  /* outputs that see only padding */
        {3, 5, 10, 19, 19, square_window(4, 3, 2, 2, 5)},  /* a channel to each group */
        {2, 51, 51, 6, 7, square_window(3, 2, 1, 1, 51)},  /* depthwise */
        {2, 5, 7, 6, 3, {{3, 2}, {1, 1}, {0, 0}, {1, 2}, 1, 0}}, /* a line's last tap adjoins the
                                                                    next's first */
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_convolutions(cases[i]);
    }
}

TEST(convolutions_round_once_with_any_window) {
    for (int i = 0; i < 40; i++) {
        check_convolutions(any_convolution());
    }
}

TEST(a_master_weight_is_rounded_as_it_is_read) {
    conv_case c = {2, 19, 35, 5, 6, square_window(3, 1, 1, 1, 1)};
    conv_case depthwise = {2, 19, 19, 5, 6, square_window(3, 1, 1, 1, 19)};
    for (int variant = 0; variant < 4; variant++) {
        trga_dtype half = variant & 1 ? TRGA_F16 : TRGA_BF16;
        matmul_attributes m = {false, variant & 2};
        check_with_master_weight(matmul_of((matmul_sizes){1, 2, 75, 39}, m), half);
        check_with_master_weight(matmul_of((matmul_sizes){1, 13, 75, 39}, m), half);
        check_with_master_weight(convolution_of(convolutions[variant / 2], c), half);
        check_with_master_weight(convolution_of(convolutions[variant / 2], depthwise), half);
    }
}

TEST(attention_rounds_once_across_blocks) {
    for (int variant = 0; variant < 4; variant++) {
        value *inputs[ATTENTION_INPUTS];
        for (int i = 0; i < ATTENTION_INPUTS; i++) {
            inputs[i] =
                i <= ATTENTION_VALUE
                    ? lone_source(TRGA_SHAPE(2, 141, 38))
                    : lone_source_of(TRGA_I64, LAYOUT_ROW_MAJOR,
                                     i == ATTENTION_SAMPLES ? TRGA_SHAPE(2) : (trga_shape){0});
        }
        attention_attributes a = {2, 0.25F, variant & 1, {0.1F, 3, 0}};
        value *y = graph_add(inputs[0]->graph,
                             &(node_spec){&op_attention, &a, NULL, inputs, ATTENTION_INPUTS, 2});
        bool backward = variant & 2;
        const node *n =
            (backward ? op_attention.joint_gradient(y->producer, lone_source(y->type.shape)) : y)
                ->producer;
        trga_dtype half = variant & 1 ? TRGA_F16 : TRGA_BF16;
        for (int i = 0; i < operand_count(n); i++) {
            value *v = node_operand(n, i);
            if (v->type.dtype == TRGA_F32 && v != y->producer->outputs[1]) {
                v->type.dtype = half;
            }
        }
        check_launches(n);
    }
}

static uint64_t workspace_of(value *y) {
    return plan_of(y, TRGA_BF16, 1).workspace_bytes;
}

TEST(a_threads_workspace_stays_small_at_any_batch) {
    enum { LIMIT = 2 << 20 };
    for (int64_t batch = 1; batch <= 4096; batch *= 8) {
        const conv_case cases[] = {{batch, 256, 256, 28, 28, square_window(3, 1, 1, 1, 1)},
                                   {batch, 3, 64, 224, 224, square_window(7, 2, 0, 1, 1)}};
        for (int i = 0; i < COUNT_OF(cases) * COUNT_OF(convolutions); i++) {
            assert_in_range(workspace_of(convolution_of(convolutions[i / 2], cases[i % 2])), 1,
                            LIMIT);
        }
        for (int variant = 0; variant < 4; variant++) {
            matmul_attributes m = {variant & 1, variant & 2};
            assert_in_range(workspace_of(matmul_of((matmul_sizes){1, 128 * batch, 768, 3072}, m)),
                            1, LIMIT);
        }
    }
}

TEST(depthwise_convolutions_have_their_own_method) {
    conv_case c = {4096, 960, 960, 7, 7, square_window(5, 1, 2, 1, 960)};
    for (int i = 0; i < COUNT_OF(convolutions); i++) {
        product_plan plan = plan_of(convolution_of(convolutions[i], c), TRGA_BF16, 1);
        assert_string_equal(plan.method, "depthwise");
        assert_in_range(plan.workspace_bytes, 1, 2 << 20);
    }
}

int main(void) {
    (void)setenv("TRIGA_WINOGRAD", "off", 1); /* which has tests of its own */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_rounds_once_across_blocks),
        cmocka_unit_test(convolutions_round_once_across_blocks_and_regions),
        cmocka_unit_test(convolutions_round_once_with_any_window),
        cmocka_unit_test(a_master_weight_is_rounded_as_it_is_read),
        cmocka_unit_test(attention_rounds_once_across_blocks),
        cmocka_unit_test(depthwise_convolutions_have_their_own_method),
        cmocka_unit_test(a_threads_workspace_stays_small_at_any_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
