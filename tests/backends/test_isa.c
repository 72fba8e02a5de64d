/* The choice of an instruction set, and the accuracy of the functions written for each. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/cpu.h"
#include "backends/cpu/isa.h"
#include "ops/elementwise.h"
#include "ops/optimizer.h"
#include "support/testing.h"

static const char *const names[] = {"avx512", "avx2", "neon", "portable"};

static trga_device_info describe(void) {
    trga_device_info info = TRGA_INIT(trga_device_info);
    assert_ok(trga_device_describe(&info, "cpu", 0));
    return info;
}

TEST(the_default_is_the_first_feature) {
    unsetenv("TRIGA_ISA");
    trga_device_info info = describe();
    assert_int_equal(strncmp(info.features, info.kernels, strlen(info.kernels)), 0);
    assert_contains(info.features, "portable");
#if defined(__aarch64__)
    assert_string_equal(info.kernels, "neon");
#endif
}

TEST(any_feature_can_be_chosen_and_no_other) {
    unsetenv("TRIGA_ISA");
    const char *features = describe().features;
    for (int i = 0; i < COUNT_OF(names); i++) {
        setenv("TRIGA_ISA", names[i], 1);
        if (strstr(features, names[i]) != NULL) {
            assert_string_equal(describe().kernels, names[i]);
            assert_string_equal(describe().features, features);
        } else {
            trga_device_info info = TRGA_INIT(trga_device_info);
            assert_fails(trga_device_describe(&info, "cpu", 0), TRGA_ERROR_INVALID, names[i]);
            assert_message(features);
        }
    }
}

TEST(an_unknown_name_gives_no_stream) {
    setenv("TRIGA_ISA", "sse9", 1);
    device d = {&backend_cpu, 0, "cpu:0"};
    stream *s = NULL;
    assert_fails(backend_cpu.stream_create(&s, &d, 1, false), TRGA_ERROR_INVALID, "TRIGA_ISA");
    assert_message("sse9");
    assert_null(s);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

enum { SAMPLES = 1 << 16 };

/* Floats of every sign and exponent, and the special ones. */
static void check_function(const isa *routines, const op *operation, double (*exact)(double)) {
    static const float special[] = {0, -0.0F, INFINITY, -INFINITY, NAN, 1, 88.7F, 88.8F, -103.9F};
    static float x[SAMPLES];
    static float y[SAMPLES];
    for (uint32_t i = 0; i < SAMPLES; i++) {
        uint32_t bits = i * 0x9E3779B1U;
        memcpy(&x[i], &bits, sizeof bits);
    }
    memcpy(x, special, sizeof special);
    isa_map(routines, operation)(y, x, x, SAMPLES, NULL);
    for (int i = 0; i < SAMPLES; i++) {
        double expected = exact(x[i]);
        /* 1 / (1 + exp(-x)) overflows to 0 where the answer is subnormal, as PyTorch's does. */
        double floor = operation == &op_sigmoid ? FLT_MIN : FLT_TRUE_MIN;
        bool close = fabs(y[i] - expected) <= 2 * FLT_EPSILON * fabs(expected) + floor;
        bool same = isnan(expected) ? isnan(y[i]) : y[i] == (float)expected;
        if (!same && !(close && isfinite(expected))) {
            fail_msg("%s(%a) is %a, not %a", operation->name, x[i], y[i], expected);
        }
    }
}

/* To four epsilons, for a product of several functions, at an argument that is off by two, which is
 * all that a float says of the far tail. A gradient, which crosses 0, has half an epsilon beyond
 * that. */
static void check_gelu(const isa *routines, const op *operation, bool is_gradient) {
    static const float special[] = {0, INFINITY, -INFINITY, NAN, 1e-30F, 1e30F, -1e30F, -40, 40};
    static float x[SAMPLES];
    static float ones[SAMPLES];
    static float y[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        x[i] = (float)(30.0 * i / (SAMPLES - 1) - 15);
        ones[i] = 1;
    }
    memcpy(x, special, sizeof special);
    isa_map(routines, operation)(y, is_gradient ? ones : x, x, SAMPLES, NULL);
    for (int i = 0; i < SAMPLES; i++) {
        float beside = x[i] * (1 + 2 * FLT_EPSILON);
        double expected = operation->scalar(is_gradient ? 1 : x[i], x[i], NULL);
        double moved = operation->scalar(is_gradient ? 1 : beside, beside, NULL) - expected;
        double floor = is_gradient && x[i] > -2 ? FLT_EPSILON / 2 : FLT_MIN;
        bool close =
            fabs(y[i] - expected) <= 4 * FLT_EPSILON * fabs(expected) + fabs(moved) + floor;
        if (!close && !(isnan(expected) ? isnan(y[i]) : y[i] == expected)) {
            fail_msg("%s(%.9g) is %.9g, not %.9g", operation->name, x[i], y[i], expected);
        }
    }
}

TEST(vector_functions_are_within_a_few_epsilons_of_libm) {
    for (int i = 0; i < COUNT_OF(names); i++) {
        setenv("TRIGA_ISA", names[i], 1);
        isa_choice choice;
        if (isa_choose(&choice) == TRGA_OK) {
            check_function(choice.routines, &op_exp, exp);
            check_function(choice.routines, &op_log, log);
            check_function(choice.routines, &op_tanh, tanh);
            check_function(choice.routines, &op_erf, erf);
            check_function(choice.routines, &op_sigmoid, sigmoid);
            check_gelu(choice.routines, &op_gelu, false);
            check_gelu(choice.routines, &op_gelu_tanh, false);
            check_gelu(choice.routines, &op_gelu_backward, true);
            check_gelu(choice.routines, &op_gelu_tanh_backward, true);
        }
    }
}

/* Where one gradient has moved a weight after some updates. Adam's second moment stays 1. */
static float moved_by_one_gradient(const trga_recipe *recipe, int staleness, int updates) {
    isa_choice choice;
    assert_ok(isa_choose(&choice));
    bool sgd = recipe->optimizer == TRGA_SGD;
    arrears due = arrears_of(recipe, staleness);
    float weight = 0;
    float mean = 0;
    float square = 1;
    for (int i = staleness; i < updates; i++) {
        update_job job = {.count = 1,
                          .gradient = &(float){(float)(i == staleness)},
                          .parameter = {&weight, TRGA_F32},
                          .mean = &mean,
                          .square = &square,
                          .gradient_scale = 1,
                          .step_size = 1,
                          .moment_scale = 1,
                          .kept = 1,
                          .beta1 = (float)(sgd ? recipe->momentum : recipe->beta1),
                          .beta2 = 1,
                          .rest1 = (float)(1 - recipe->beta1),
                          .held = (float)due.held,
                          .owed = (float)due.owed,
                          .nesterov = recipe->nesterov};
        (sgd ? choice.routines->sgd : choice.routines->adam)(&job);
    }
    return weight;
}

TEST(a_stale_gradient_moves_a_weight_as_far_as_a_punctual_one) {
    unsetenv("TRIGA_ISA");
    const trga_recipe recipes[] = {{.optimizer = TRGA_SGD, .momentum = 0.9},
                                   {.optimizer = TRGA_SGD, .momentum = 0.8, .nesterov = true},
                                   {.optimizer = TRGA_ADAM, .beta1 = 0.9}};
    for (int i = 0; i < COUNT_OF(recipes); i++) {
        for (int updates = 4; updates < 8; updates++) {
            float punctual = moved_by_one_gradient(&recipes[i], 0, updates);
            assert_true(punctual < 0);
            assert_true(fabsf(moved_by_one_gradient(&recipes[i], 3, updates) - punctual) < 1e-5);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_first_feature),
        cmocka_unit_test(any_feature_can_be_chosen_and_no_other),
        cmocka_unit_test(an_unknown_name_gives_no_stream),
        cmocka_unit_test(vector_functions_are_within_a_few_epsilons_of_libm),
        cmocka_unit_test(a_stale_gradient_moves_a_weight_as_far_as_a_punctual_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
