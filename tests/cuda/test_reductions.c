/* Reductions, softmax and losses, at shapes and values that take each path of their kernels. */
#include <math.h>

#include "base/numbers.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "support/gpus.h"
#include "support/probe.h"

/* Rows for one lane, part of a warp, a warp, several warps and the largest block. */
static const int64_t matrices[][2] = {{300, 1},   {70, 10},  {9, 64},
                                      {11, 1001}, {7, 4099}, {7, 50257}};

static void check_reduction(const op *operation, trga_shape shape, axis_set axes, layout images) {
    probe p = probe_begin("cuda");
    p.images = images;
    value *x = probe_input(&p, TRGA_F32, shape, -3, operation == &op_sum ? 4 : -1);
    probe_check(&p, APPLY(operation, &axes, NULL, x), 1);
    probe_end(&p);
}

TEST(every_set_of_axes_is_reduced_in_both_layouts) {
    for (axis_set axes = 1; axes < 16; axes++) {
        const op *operation = axes % 3 == 0 ? &op_amax : &op_sum;
        check_reduction(operation, TRGA_SHAPE(3, 8, 5, 2), axes, LAYOUT_CHANNELS_LAST);
        check_reduction(operation, TRGA_SHAPE(2, 3, 1, 16), axes, LAYOUT_ROW_MAJOR);
    }
    check_reduction(&op_sum, TRGA_SHAPE(3, 2, 70, 3, 4), 0x15, LAYOUT_ROW_MAJOR);
}

TEST(long_reductions_are_shared_among_blocks) {
    const struct {
        trga_shape shape;
        axis_set axes;
    } cases[] = {{TRGA_SHAPE(700, 136), 1},  {TRGA_SHAPE(600, 37), 1}, {TRGA_SHAPE(2, 4500, 2), 2},
                 {TRGA_SHAPE(3, 2056), 1},   {TRGA_SHAPE(70001), 1},   {TRGA_SHAPE(3, 17001), 2},
                 {TRGA_SHAPE(600, 40, 3), 5}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        check_reduction(&op_sum, cases[i].shape, cases[i].axes, LAYOUT_ROW_MAJOR);
        check_reduction(&op_amax, cases[i].shape, cases[i].axes, LAYOUT_ROW_MAJOR);
    }
}

TEST(the_sum_of_nothing_is_zero) {
    check_reduction(&op_sum, TRGA_SHAPE(0, 24), 1, LAYOUT_ROW_MAJOR);
    check_reduction(&op_sum, TRGA_SHAPE(3, 0), 3, LAYOUT_ROW_MAJOR);
}

TEST(a_nan_is_the_greatest) {
    for (axis_set axes = 1; axes <= 3; axes++) {
        probe p = probe_begin("cuda");
        value *x = probe_input(&p, TRGA_F32, TRGA_SHAPE(600, 40), -1, 1);
        ((float *)probe_data(&p, x))[12345] = NAN;
        probe_check(&p, APPLY(&op_amax, &axes, NULL, x), 1);
        probe_end(&p);
    }
}

TEST(a_sum_is_added_to_a_gradient_in_its_place) {
    for (int64_t rows = 7; rows <= 700; rows *= 100) {
        probe p = probe_begin("cuda");
        value *x = probe_input(&p, TRGA_F32, TRGA_SHAPE(rows, 128), -1, 1);
        value *so_far = probe_input(&p, TRGA_F32, TRGA_SHAPE(1, 128), -9, 9);
        value *y = APPLY(&op_sum, &(axis_set){1}, NULL, x);
        probe_fuse(y, &op_add, so_far);
        p.overwritten = so_far;
        probe_check(&p, y, 1);
        probe_end(&p);
    }
}

/* Row 0 is offset, row 1 has minus infinity, row 2 a NaN at its end, and row 3 one at its start. */
static value *logits_of(probe *p, const int64_t size[2]) {
    value *x = probe_input(p, TRGA_F32, TRGA_SHAPE(size[0], size[1]), -8, 8);
    float *logits = probe_data(p, x);
    for (int64_t i = 0; i < size[1]; i++) {
        logits[i] += 3000;
    }
    logits[size[1]] = -INFINITY;
    logits[3 * size[1] - 1] = NAN;
    logits[3 * size[1]] = NAN;
    return x;
}

TEST(argmax_finds_the_first_of_equals_and_passes_over_nan) {
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        probe p = probe_begin("cuda");
        probe_check(&p, APPLY(&op_argmax, NULL, NULL, logits_of(&p, matrices[i])), 1);
        probe_end(&p);
    }
}

TEST(softmax_takes_rows_of_any_length) {
    for (int i = 0; i < 2 * COUNT_OF(matrices); i++) {
        probe p = probe_begin("cuda");
        const op *operation = i % 2 == 0 ? &op_softmax : &op_log_softmax;
        probe_check(&p, APPLY(operation, NULL, NULL, logits_of(&p, matrices[i / 2])), 3);
        probe_end(&p);
    }
}

static value *labels_of(probe *p, const int64_t size[2]) {
    value *v = probe_input(p, TRGA_I64, TRGA_SHAPE(size[0]), 0, (double)size[1] - 1);
    int64_t *labels = probe_data(p, v);
    labels[0] = size[1] - 1;
    labels[3] = TRGA_IGNORE_LABEL;
    labels[4] = size[1];
    labels[5] = INT64_MIN;
    return v;
}

TEST(cross_entropy_ignores_a_label_or_makes_a_stray_one_nan) {
    for (int i = 0; i < 2 * COUNT_OF(matrices); i++) {
        float smoothing = i % 2 == 0 ? 0 : 0.2F;
        probe p = probe_begin("cuda");
        value *logits = logits_of(&p, matrices[i / 2]);
        value *labels = labels_of(&p, matrices[i / 2]);
        probe_check(&p, APPLY(&op_cross_entropy, &smoothing, NULL, logits, labels), 1);
        probe_end(&p);
    }
}

TEST(the_gradient_of_cross_entropy_overwrites_the_logits) {
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        float smoothing = i % 2 == 1 ? 0 : 0.2F;
        probe p = probe_begin("cuda");
        value *logits = logits_of(&p, matrices[i]);
        value *labels = labels_of(&p, matrices[i]);
        value *dloss = probe_input(&p, TRGA_F32, TRGA_SHAPE(matrices[i][0]), 1, 2);
        p.overwritten = logits;
        probe_check(&p, APPLY(&op_cross_entropy_backward, &smoothing, NULL, logits, labels, dloss),
                    1 | 8);
        probe_end(&p);
    }
}

TEST(a_stray_label_has_no_class_weight) {
    probe p = probe_begin("cuda");
    value *labels = labels_of(&p, matrices[1]);
    value *weights = probe_input(&p, TRGA_F32, TRGA_SHAPE(matrices[1][1]), 2, 3);
    probe_check(&p, APPLY(&op_label_weight, NULL, NULL, labels, weights), 0);
    probe_end(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_set_of_axes_is_reduced_in_both_layouts),
        cmocka_unit_test(long_reductions_are_shared_among_blocks),
        cmocka_unit_test(the_sum_of_nothing_is_zero),
        cmocka_unit_test(a_nan_is_the_greatest),
        cmocka_unit_test(a_sum_is_added_to_a_gradient_in_its_place),
        cmocka_unit_test(argmax_finds_the_first_of_equals_and_passes_over_nan),
        cmocka_unit_test(softmax_takes_rows_of_any_length),
        cmocka_unit_test(cross_entropy_ignores_a_label_or_makes_a_stray_one_nan),
        cmocka_unit_test(the_gradient_of_cross_entropy_overwrites_the_logits),
        cmocka_unit_test(a_stray_label_has_no_class_weight),
    };
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
