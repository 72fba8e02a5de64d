/* Batch norm and freezing, on one channel whose figures can be worked out by hand. */
#include <math.h>

#include "runtime/job.h"
#include "support/models.h"

/* The loss is the sum of y * pick, so a pick of one 1 reads one element of y. */
static void build_norm(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    trga_value *y =
        trga_batch_norm(x, "bn", TRGA_OPTIONS(trga_batch_norm_options, .epsilon = 1e-30));
    y = trga_mul(y, trga_parameter(g, "after", TRGA_SCALAR, TRGA_INIT_CONSTANT, 1));
    trga_output(y, "y");
    trga_loss(trga_sum(trga_mul(y, trga_target(g, "pick", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1))),
                       TRGA_ALL_AXES, false));
}

static const float samples[5] = {1, 2, 6, 7, 9}; /* mean 5, variance 9.2, or 11.5 with N - 1 */

/* One step at a rate of 0. Returns the first row's y. */
static trga_status step(double *first, trga_model *model, const float *x, int64_t rows) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0;
    trga_tensor *batch[] = {make_tensor("cpu", TRGA_F32, TRGA_SHAPE(rows, 1), x),
                            make_tensor("cpu", TRGA_F32, TRGA_SHAPE(rows, 1), (float[5]){1})};
    trga_trainer *trainer = NULL;
    trga_step_result result = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    trga_status status = trga_trainer_step(&result, trainer, batch, 2);
    trga_trainer_free(trainer);
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    *first = result.loss;
    return status;
}

static void assert_running(trga_model *model, double mean, double variance) {
    assert_close(parameter_at(model, "bn.running_mean", 0), mean, 1e-6);
    assert_close(parameter_at(model, "bn.running_var", 0), variance, 1e-6);
}

static void check_first(const char *devices, const trga_device_options *options, double expected) {
    trga_model *model = make_model(build_norm, "cpu", 1);
    assert_ok(trga_model_to(model, devices, options));
    double first = 0;
    assert_ok(step(&first, model, samples, 5));
    assert_close(first, expected, 1e-6);
    assert_running(model, 0.5, 0.9 + 1.15);
    trga_model_free(model);
}

TEST(statistics_are_those_of_all_the_ranks) {
    check_first("cpu", NULL, -4 / sqrt(9.2));
    check_first("cpu:0-1", NULL, -4 / sqrt(9.2));
    check_first("cpu:0-6", NULL, -4 / sqrt(9.2));
}

/* The first three rows have mean 3 and variance 14 / 3. */
TEST(local_statistics_and_micro_batches_see_fewer_rows_but_track_all) {
    check_first("cpu:0-1", TRGA_OPTIONS(trga_device_options, .local_batch_norm = true),
                -2 / sqrt(14.0 / 3));
    check_first("cpu:0-1", TRGA_OPTIONS(trga_device_options, .micro_batches = 2),
                -2 / sqrt(14.0 / 3));
    trga_model *plain = make_model(build_classifier, "cpu", 1);
    assert_fails(
        trga_model_to(plain, "2", TRGA_OPTIONS(trga_device_options, .local_batch_norm = true)),
        TRGA_ERROR_INVALID, "no batch norm");
    trga_model_free(plain);
}

TEST(a_large_mean_does_not_swallow_the_variance) {
    trga_model *model = make_model(build_norm, "cpu:0-1", 1);
    double first = 0;
    assert_ok(step(&first, model, (float[]){100001, 100002, 100006, 100007, 100009}, 5));
    assert_close(first, -4 / sqrt(9.2), 1e-5);
    trga_model_free(model);
}

TEST(prediction_uses_the_running_statistics) {
    trga_model *model = make_model(build_norm, "cpu:0-1", 1);
    double first = 0;
    assert_ok(step(&first, model, samples, 5));
    trga_tensor *x = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(1, 1), samples);
    trga_tensor *y = NULL;
    float found = 0;
    assert_ok(trga_model_predict(&y, 1, model, &x, 1, NULL));
    assert_ok(trga_tensor_read(y, &found, sizeof found));
    assert_close(found, (1 - 0.5) / sqrt(2.05), 1e-6);
    assert_running(model, 0.5, 2.05);
    trga_tensor_free(x);
    trga_tensor_free(y);
    trga_model_free(model);
}

TEST(a_failed_step_or_a_single_value_does_not_poison_the_statistics) {
    trga_model *model = make_model(build_norm, "cpu:0-1", 1);
    double first = 0;
    assert_fails(step(&first, model, (float[]){1, NAN}, 2), TRGA_ERROR_DIVERGED, "not finite");
    assert_running(model, 0, 1);
    assert_ok(step(&first, model, (float[]){3}, 1));
    assert_running(model, 0.3, 1);
    trga_model_free(model);
}

TEST(a_frozen_norm_uses_and_keeps_its_running_statistics) {
    trga_model *model = make_model(build_norm, "cpu:0-1", 1);
    assert_fails(trga_model_freeze(model, "bn"), TRGA_ERROR_INVALID, "no parameter matches 'bn'");
    assert_ok(trga_model_freeze(model, "bn.*"));
    double first = 0;
    assert_ok(step(&first, model, samples, 5));
    assert_close(first, 1, 1e-6);
    assert_running(model, 0, 1);
    assert_ok(trga_model_freeze(model, "*"));
    trga_trainer *trainer = NULL;
    assert_fails(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_SGD),
                 TRGA_ERROR_INVALID, "nothing to train");
    trga_model_free(model);
}

TEST(a_frozen_part_has_no_backward_pass_and_does_not_decay) {
    pictures data = make_pictures(8, 0);
    trga_model *model = make_model(build_classifier, "cpu", 1);
    float frozen = parameter_at(model, "conv.weight", 0);
    float trained = parameter_at(model, "fc1.weight", 0);
    assert_ok(trga_model_freeze(model, "conv.*"));
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_ADAMW));
    for (const node *n = model->jobs->stages->pieces[1][1]->first; n != NULL; n = n->next) {
        assert_true(n->phase == PHASE_FORWARD || output_shape(n, 0)->rank < 4);
    }
    trga_trainer_free(trainer);
    assert_ok(trga_fit(NULL, model, data.dataset, &(trga_recipe)TRGA_RECIPE_ADAMW, NULL));
    assert_true(parameter_at(model, "conv.weight", 0) == frozen);
    assert_true(parameter_at(model, "fc1.weight", 0) != trained);
    trga_model_free(model);
    free_pictures(&data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statistics_are_those_of_all_the_ranks),
        cmocka_unit_test(local_statistics_and_micro_batches_see_fewer_rows_but_track_all),
        cmocka_unit_test(a_large_mean_does_not_swallow_the_variance),
        cmocka_unit_test(prediction_uses_the_running_statistics),
        cmocka_unit_test(a_failed_step_or_a_single_value_does_not_poison_the_statistics),
        cmocka_unit_test(a_frozen_norm_uses_and_keeps_its_running_statistics),
        cmocka_unit_test(a_frozen_part_has_no_backward_pass_and_does_not_decay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
