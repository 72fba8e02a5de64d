/* What happens where cuDNN has no engine. Each test describes a machine, in a process of its own.
 */
#include <stdlib.h>

#include "support/gpus.h"

static trga_value *convolution(trial *t) {
    trga_value *y =
        trga_conv2d(trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 3, 6, 5), -1, 1), "conv", 5, 3, NULL);
    trial_adopt_layers(t);
    return y;
}

static trga_value *attention(trial *t) {
    trga_value *x = trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 6, 16), -1, 1);
    return trga_attention(x, trga_sin(x), x, 2, NULL);
}

static void matches_the_reference(trial_case build, trga_precision precision) {
    trial t;
    outcome expected;
    trial_begin(&t, "fallback", build, 1);
    assert_true(trial_run(&expected, &t, &(trial_setup){.devices = "reference"}));
    assert_true(trial_compare_half(&t, &expected,
                                   &(trial_setup){.devices = "cuda:0", .precision = precision}));
    trial_end(&t);
}

static void convolve_without_an_engine(void) {
    (void)setenv("TRIGA_SIM_CUDNN", "nondeterministic", 1);
    trial t;
    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    trial_begin(&t, "refusal", convolution, 1);
    assert_ok(trga_model_create(&model, t.graph, NULL));
    assert_ok(trga_model_to(model, "cuda:0", NULL));
    assert_fails(trga_trainer_create(&trainer, model, &t.recipe), TRGA_ERROR_UNSUPPORTED,
                 "no usable algorithm for the forward pass of a 3x3 convolution");
    trga_model_free(model);
    trial_end(&t);
}

static void attend_without_an_engine(void) {
    (void)setenv("TRIGA_SIM_CUDNN", "nondeterministic", 1);
    matches_the_reference(attention, TRGA_PRECISION_FP16);
}

static void use_bf16_on_a_t4(void) {
    (void)setenv("TRIGA_SIM_CAPABILITY", "75", 1);
    matches_the_reference(convolution, TRGA_PRECISION_BF16);
    matches_the_reference(attention, TRGA_PRECISION_BF16);
}

static void simulate(void (*scene)(void)) {
    if (!gpus_are_simulated()) {
        skip();
    }
    assert_exits(scene, 0, "");
}

TEST(a_convolution_without_a_deterministic_engine_is_refused) {
    simulate(convolve_without_an_engine);
}

TEST(attention_without_an_engine_runs_on_our_kernels) {
    simulate(attend_without_an_engine);
}

TEST(bf16_is_widened_where_tensor_cores_lack_it) {
    simulate(use_bf16_on_a_t4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolution_without_a_deterministic_engine_is_refused),
        cmocka_unit_test(attention_without_an_engine_runs_on_our_kernels),
        cmocka_unit_test(bf16_is_widened_where_tensor_cores_lack_it)};
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
