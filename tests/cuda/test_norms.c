/* Batch norm and layer norm, at shapes and values that take each path of their kernels. */
#include "base/numbers.h"
#include "ops/batch_norm.h"
#include "ops/elementwise.h"
#include "ops/layer_norm.h"
#include "support/gpus.h"
#include "support/probe.h"

/* Packed or not, in one block or several, with a last tile of channels that is not full. */
static const trga_shape images[] = {{4, {2, 8, 3, 1}},
                                    {4, {5, 136, 11, 11}},
                                    {4, {3, 37, 9, 13}},
                                    {4, {2, 1, 70, 71}},
                                    {4, {1, 2056, 1, 2}}};

static value *by_channel(probe *p, int rows, const trga_shape *image) {
    trga_shape shape = rows > 0 ? TRGA_SHAPE(rows, image->dims[1]) : TRGA_SHAPE(image->dims[1]);
    return probe_input(p, TRGA_F32, shape, 0.5, 1.5);
}

TEST(the_moments_of_channels_are_their_sums) {
    for (int i = 0; i <= COUNT_OF(images); i++) {
        probe p = probe_begin("cuda");
        trga_shape shape = i < COUNT_OF(images) ? images[i] : TRGA_SHAPE(0, 8, 2, 2);
        value *x = probe_input(&p, TRGA_F32, shape, -1, 3);
        probe_check(&p, APPLY(&op_channel_moments, NULL, NULL, x), 1);
        probe_end(&p);
    }
}

/* In F32, the squares of these would leave nothing of the variance. */
TEST(a_variance_survives_a_large_mean) {
    enum { PIXELS = 4096, CHANNELS = 16 };
    probe p = probe_begin("cuda");
    value *x = probe_input(&p, TRGA_F32, TRGA_SHAPE(1, CHANNELS, PIXELS, 1), 9999, 10001);
    value *moments = APPLY(&op_channel_moments, NULL, NULL, x);
    probe_check(&p, moments, 0);
    const float *pixels = probe_data(&p, x);
    for (int c = 0; c < CHANNELS; c++) {
        double sum = 0;
        double squares = 0;
        for (int i = 0; i < PIXELS; i++) {
            double apart = pixels[i * CHANNELS + c] - 1e4;
            sum += apart / PIXELS;
            squares += apart * apart / PIXELS;
        }
        assert_close(spread_of(probe_data(&p, moments), CHANNELS, c).variance, squares - sum * sum,
                     1e-5);
    }
    probe_end(&p);
}

static value *normalized(probe *p, const trga_shape *shape) {
    value *x = probe_input(p, TRGA_F32, *shape, -2, 3);
    value *statistics = by_channel(p, STATISTIC_ROWS, shape);
    value *weight = by_channel(p, 0, shape);
    return APPLY(&op_normalize, NULL, NULL, x, statistics, weight, by_channel(p, 0, shape));
}

TEST(normalizing_adds_a_residual_and_rectifies) {
    for (int i = 0; i < 2 * COUNT_OF(images); i++) {
        probe p = probe_begin("cuda");
        value *y = normalized(&p, &images[i / 2]);
        if (i % 2 == 1) {
            probe_fuse(y, &op_add, probe_input(&p, TRGA_F32, images[i / 2], -2, 2));
        }
        if (i % 3 != 0) {
            probe_fuse(y, &op_relu, NULL);
        }
        probe_check(&p, y, 1 | 16 | 32);
        probe_end(&p);
    }
}

TEST(steps_that_the_kernel_would_get_wrong_are_not_fused) {
    const struct {
        const op *first, *second;
        trga_shape operand;
        bool taken;
    } cases[] = {{&op_add, &op_relu, images[0], true},
                 {&op_relu, &op_add, images[0], false},
                 {&op_add, &op_add, images[0], false},
                 {&op_mul, &op_relu, images[0], false},
                 {&op_add, &op_relu, TRGA_SHAPE(8, 1, 1), false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        probe p = probe_begin("cuda");
        value *y = normalized(&p, &images[0]);
        value *operand = probe_input(&p, TRGA_F32, cases[i].operand, 0, 1);
        probe_fuse(y, cases[i].first, cases[i].first != &op_relu ? operand : NULL);
        probe_fuse(y, cases[i].second, cases[i].second != &op_relu ? operand : NULL);
        assert_int_equal(probe_can_fuse(&p, y), cases[i].taken);
        probe_end(&p);
    }
}

TEST(the_gradient_of_batch_norm_is_its_sums_and_then_overwrites_dy) {
    for (int i = 0; i < 2 * COUNT_OF(images); i++) {
        const trga_shape *shape = &images[i / 2];
        probe p = probe_begin("cuda");
        value *dy = probe_input(&p, TRGA_F32, *shape, -1, 2);
        value *x = probe_input(&p, TRGA_F32, *shape, -2, 3);
        value *statistics = by_channel(&p, STATISTIC_ROWS, shape);
        if (i % 2 == 0) {
            probe_check(&p, APPLY(&op_normalize_sums, NULL, NULL, dy, x, statistics), 1 | 2);
        } else {
            value *weight = by_channel(&p, 0, shape);
            value *sums = by_channel(&p, SUM_ROWS, shape);
            p.overwritten = dy;
            probe_check(&p,
                        APPLY(&op_normalize_backward, NULL, NULL, dy, x, statistics, weight, sums),
                        1 | 2 | 32);
        }
        probe_end(&p);
    }
}

/* Part of a warp, warps with idle lanes, and more than a block holds; each packed and not. */
static const int64_t matrices[][2] = {{300, 24}, {70, 5},   {70, 768}, {9, 1000}, {40, 77},
                                      {19, 515}, {5, 8200}, {3, 4096}, {0, 16}};
static const double epsilon = 1e-5;

TEST(layer_norm_takes_rows_of_any_length) {
    for (int i = 0; i < COUNT_OF(matrices) - 1; i++) {
        probe p = probe_begin("cuda");
        value *x = probe_input(&p, TRGA_F32, TRGA_SHAPE(matrices[i][0], matrices[i][1]), 10, 18);
        value *weight = by_channel(&p, 0, &x->type.shape);
        value *bias = by_channel(&p, 0, &x->type.shape);
        probe_check(&p, APPLY(&op_layer_norm, &epsilon, NULL, x, weight, bias), 1 | 8);
        probe_end(&p);
    }
}

TEST(the_gradient_of_layer_norm_adds_a_residual_and_overwrites_dy) {
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        probe p = probe_begin("cuda");
        trga_shape shape = TRGA_SHAPE(matrices[i][0], matrices[i][1]);
        value *inputs[3];
        p.overwritten = inputs[0] = probe_input(&p, TRGA_F32, shape, -1, 2);
        inputs[1] = probe_input(&p, TRGA_F32, shape, 10, 18);
        inputs[2] = by_channel(&p, 0, &shape);
        node_spec spec = {&op_layer_norm_backward, &epsilon, NULL, inputs, 3, 3};
        value *dx = graph_add(p.graph, &spec);
        if (i % 2 == 0) {
            probe_fuse(dx, &op_add, probe_input(&p, TRGA_F32, shape, -1, 1));
        }
        probe_check(&p, dx, 1 | 2 | 1U << dx->producer->input_count);
        probe_end(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_moments_of_channels_are_their_sums),
        cmocka_unit_test(a_variance_survives_a_large_mean),
        cmocka_unit_test(normalizing_adds_a_residual_and_rectifies),
        cmocka_unit_test(steps_that_the_kernel_would_get_wrong_are_not_fused),
        cmocka_unit_test(the_gradient_of_batch_norm_is_its_sums_and_then_overwrites_dy),
        cmocka_unit_test(layer_norm_takes_rows_of_any_length),
        cmocka_unit_test(the_gradient_of_layer_norm_adds_a_residual_and_overwrites_dy),
    };
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
