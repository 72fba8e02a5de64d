/* Steps, on a model whose gradient is known: the loss is the mean of w * x, so for x = 1 it is 1.
 */
#include <math.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "support/models.h"

static void build_slope(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH));
    trga_value *w = trga_parameter(g, "w", TRGA_SCALAR, TRGA_INIT_CONSTANT, 2);
    trga_parameter(g, "unused", TRGA_SHAPE(3), TRGA_INIT_CONSTANT, 5);
    trga_loss(trga_mean(trga_mul(w, x), 0, false));
}

typedef struct run {
    trga_model *model;
    trga_trainer *trainer;
    trga_step_result result;
} run;

static run start(void (*build)(trga_graph *), const trga_recipe *recipe) {
    run r = {.model = make_model(build, "cpu:0-1", 2), .result = TRGA_INIT(trga_step_result)};
    assert_ok(trga_trainer_create(&r.trainer, r.model, recipe));
    return r;
}

static void stop(run *r) {
    trga_trainer_free(r->trainer);
    trga_model_free(r->model);
}

static trga_status step(run *r, float x) {
    trga_tensor *batch = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(4), (float[]){x, x, x, x});
    trga_status status = trga_trainer_step(&r->result, r->trainer, &batch, 1);
    trga_tensor_free(batch);
    return status;
}

static void check_weights(const trga_recipe *recipe, float x, const double *expected, int count) {
    run r = start(build_slope, recipe);
    for (int i = 0; i < count; i++) {
        assert_ok(step(&r, x));
        assert_close(r.result.grad_norm, fabsf(x), 1e-6);
        assert_close(parameter_at(r.model, "w", 0), expected[i], 1e-6);
    }
    assert_close(parameter_at(r.model, "unused", 1), 5, 0);
    stop(&r);
}

TEST(sgd_follows_its_closed_forms) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0.1;
    check_weights(&recipe, 1, (double[]){1.9, 1.8}, 2);
    recipe.clip_norm = 0.5;
    check_weights(&recipe, 4, (double[]){1.95, 1.9}, 2);
    check_weights(&recipe, 0.25F, (double[]){1.975}, 1);
    recipe.clip_norm = 0;
    recipe.momentum = 0.5;
    check_weights(&recipe, 1, (double[]){1.9, 1.75, 1.575}, 3);
    recipe.nesterov = true;
    check_weights(&recipe, 1, (double[]){1.85, 1.675}, 2);
    recipe = (trga_recipe)TRGA_RECIPE_SGD;
    recipe.lr = 0.1;
    recipe.weight_decay = 0.5;
    check_weights(&recipe, 1, (double[]){1.8, 1.61}, 2);
}

TEST(adam_moves_by_the_rate_under_a_constant_gradient) {
    trga_recipe recipe = TRGA_RECIPE_ADAM;
    recipe.lr = 0.1;
    check_weights(&recipe, 7, (double[]){1.9, 1.8, 1.7}, 3);
    recipe = (trga_recipe)TRGA_RECIPE_ADAMW;
    recipe.lr = 0.1;
    recipe.weight_decay = 0.5;
    check_weights(&recipe, -7, (double[]){2, 2}, 2);
}

static void check_rates(trga_recipe *recipe, const double *expected, int count) {
    recipe->lr = 1;
    run r = start(build_slope, recipe);
    for (int i = 0; i < count; i++) {
        assert_ok(step(&r, 1));
        assert_true(fabs(r.result.lr - expected[i]) < 1e-12);
    }
    stop(&r);
}

TEST(schedules_follow_their_closed_forms) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.warmup_steps = 2;
    check_rates(&recipe, (double[]){0.5, 1, 1}, 3);
    recipe.steps = 6;
    recipe.schedule = TRGA_SCHEDULE_LINEAR;
    check_rates(&recipe, (double[]){0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0}, 8);
    recipe.warmup_steps = 0;
    recipe.steps = 3;
    recipe.schedule = TRGA_SCHEDULE_COSINE;
    check_rates(&recipe, (double[]){1, 0.75, 0.25, 0, 0}, 5);
    recipe.schedule = TRGA_SCHEDULE_STEP;
    recipe.milestones = (int64_t[]){1, 3};
    recipe.milestone_count = 2;
    recipe.gamma = 0.5;
    check_rates(&recipe, (double[]){1, 0.5, 0.5, 0.25}, 4);
}

TEST(the_rate_can_be_set_between_steps) {
    run r = start(build_slope, &(trga_recipe)TRGA_RECIPE_SGD);
    assert_ok(trga_trainer_set_lr(r.trainer, 0.5));
    assert_fails(trga_trainer_set_lr(r.trainer, NAN), TRGA_ERROR_INVALID, "learning rate");
    assert_ok(step(&r, 1));
    assert_close(parameter_at(r.model, "w", 0), 1.5, 0);
    stop(&r);
}

TEST(a_step_that_is_not_finite_changes_nothing_and_stops_the_run) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0.5;
    run r = start(build_slope, &recipe);
    assert_ok(step(&r, 1));
    assert_fails(step(&r, NAN), TRGA_ERROR_DIVERGED, "step 2: the loss is not finite");
    assert_fails(step(&r, 1), TRGA_ERROR_DIVERGED, "step 2");
    assert_close(parameter_at(r.model, "w", 0), 1.5, 0);
    stop(&r);
}

static trga_status classify(run *r, const pictures *data, int64_t rows, const int64_t *labels) {
    trga_tensor *batch[] = {make_tensor("cpu", TRGA_F32, TRGA_SHAPE(rows, 1, 8, 8), data->pixels),
                            make_tensor("cpu", TRGA_I64, TRGA_SHAPE(rows), labels)};
    trga_status status = trga_trainer_step(&r->result, r->trainer, batch, 2);
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    return status;
}

TEST(a_batch_with_nothing_to_learn_from_moves_neither_weights_nor_schedule) {
    pictures data = make_pictures(2, 0);
    trga_recipe recipe = TRGA_RECIPE_ADAMW;
    recipe.warmup_steps = 4;
    run r = start(build_classifier, &recipe);
    trga_model *untouched = make_model(build_classifier, "cpu", 1);
    assert_ok(classify(&r, &data, 2, (int64_t[]){TRGA_IGNORE_LABEL, TRGA_IGNORE_LABEL}));
    assert_ok(classify(&r, &data, 0, NULL));
    assert_true(weight_distance(r.model, untouched) == 0);
    assert_ok(classify(&r, &data, 2, data.labels));
    assert_int_equal(r.result.step, 3);
    assert_int_equal(r.result.skipped_steps, 2);
    assert_close(r.result.lr, recipe.lr / 4, 1e-12);
    trga_model_free(untouched);
    stop(&r);
    free_pictures(&data);
}

TEST(a_label_out_of_range_is_refused_and_training_goes_on) {
    pictures data = make_pictures(2, 0);
    run r = start(build_classifier, &(trga_recipe)TRGA_RECIPE_SGD);
    assert_fails(classify(&r, &data, 2, (int64_t[]){0, 3}), TRGA_ERROR_INVALID,
                 "'label' of row 1 is 3, but the model's labels run from 0 to 2");
    assert_ok(classify(&r, &data, 2, data.labels));
    assert_int_equal(r.result.step, 1);
    stop(&r);
    free_pictures(&data);
}

TEST(dropout_draws_a_new_mask_each_step) {
    pictures data = make_pictures(8, 0);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0;
    run r = start(build_classifier, &recipe);
    assert_ok(classify(&r, &data, 8, data.labels));
    double first = r.result.loss;
    assert_ok(classify(&r, &data, 8, data.labels));
    assert_true(r.result.loss != first);
    stop(&r);
    free_pictures(&data);
}

/* The loss is the fraction of elements that are kept, scaled by 1 / (1 - p), and its gradient the
 * number of samples that keep each. */
static void build_dropout(trga_graph *g) {
    trga_value *x = trga_reshape(trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH)),
                                 TRGA_SHAPE(TRGA_BATCH, 1));
    x = trga_mul(x, trga_parameter(g, "w", TRGA_SHAPE(10000), TRGA_INIT_CONSTANT, 1));
    trga_loss(trga_mean(trga_dropout(trga_dropout(x, 0.3), 0.5), TRGA_ALL_AXES, false));
}

TEST(dropout_keeps_the_mean_with_independent_masks_per_layer_and_sample) {
    run r = start(build_dropout, &(trga_recipe)TRGA_RECIPE_SGD);
    assert_ok(step(&r, 1));
    assert_close(r.result.loss, 1, 0.03);
    double kept = 0.7 * 0.5;
    double mean_square = 1 + (1 - kept) / (4 * kept); /* of a binomial over 4 samples, rescaled */
    assert_close(r.result.grad_norm, sqrt(mean_square / 10000), 0.03);
    stop(&r);
}

TEST(steady_steps_allocate_nothing) {
    pictures data = make_pictures(9, 0);
    run r = start(build_classifier, &(trga_recipe)TRGA_RECIPE_ADAM);
    trga_tensor *batches[2][2];
    for (int i = 0; i < 2; i++) {
        batches[i][0] = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(9 - 4 * i, 1, 8, 8), data.pixels);
        batches[i][1] = make_tensor("cpu", TRGA_I64, TRGA_SHAPE(9 - 4 * i), data.labels);
        assert_ok(trga_trainer_step(NULL, r.trainer, batches[i], 2));
    }
    uint64_t before = memory_allocation_count();
    for (int i = 0; i < 6; i++) {
        assert_ok(trga_trainer_step(&r.result, r.trainer, batches[i % 2], 2));
    }
    assert_int_equal(memory_allocation_count(), before);
    for (int i = 0; i < 4; i++) {
        trga_tensor_free(batches[i / 2][i % 2]);
    }
    stop(&r);
    free_pictures(&data);
}

TEST(settings_that_would_do_nothing_are_refused) {
    const struct {
        trga_recipe recipe;
        const char *words;
    } cases[] = {
        {{.batch_size = 0}, "the batch size is 0"},
        {{.batch_size = 1, .lr = -1}, "the learning rate is -1"},
        {{.batch_size = 1, .nesterov = true}, "Nesterov needs a momentum"},
        {{.batch_size = 1, .beta1 = 0.9}, "SGD has no betas"},
        {{.batch_size = 1, .optimizer = TRGA_ADAM}, "positive epsilon"},
        {{.batch_size = 1, .optimizer = TRGA_ADAM, .epsilon = 1, .momentum = 0.9}, "are for SGD"},
        {{.batch_size = 1, .gamma = 0.1}, "for the step schedule only"},
        {{.batch_size = 1, .schedule = TRGA_SCHEDULE_STEP}, "needs 1 to 64 milestones"},
        {{.batch_size = 1, .schedule = TRGA_SCHEDULE_COSINE}, "needs the recipe's `steps`"},
    };
    trga_model *model = make_model(build_slope, "cpu", 1);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        trga_recipe recipe = cases[i].recipe;
        trga_trainer *trainer = NULL;
        assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_INVALID,
                     "`size` is 0");
        recipe.size = sizeof recipe;
        assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_INVALID,
                     cases[i].words);
    }
    trga_model_free(model);
}

TEST(structs_of_an_older_or_newer_program_work) {
    run r = start(build_slope, &(trga_recipe)TRGA_RECIPE_SGD);
    r.result = (trga_step_result){.size = offsetof(trga_step_result, grad_norm), .grad_norm = -1};
    assert_ok(step(&r, 1));
    assert_close(r.result.loss, 2, 0);
    assert_close(r.result.grad_norm, -1, 0);

    struct {
        trga_recipe known;
        int64_t added;
    } newer = {TRGA_RECIPE_SGD, 1};
    newer.known.size = sizeof newer;
    trga_trainer *trainer = NULL;
    assert_fails(trga_trainer_create(&trainer, r.model, &newer.known), TRGA_ERROR_UNSUPPORTED,
                 "upgrade");
    newer.added = 0;
    assert_ok(trga_trainer_create(&trainer, r.model, &newer.known));
    trga_trainer_free(trainer);
    stop(&r);
}

static void build_two_terms(trga_graph *g) {
    trga_value *x = trga_flatten(trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8)), 1);
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    trga_value *wide = trga_linear(x, "wide", 5, NULL);
    trga_value *loss = trga_cross_entropy(wide, label, NULL);
    loss = trga_add(loss, trga_cross_entropy(trga_linear(x, "narrow", 3, NULL), label, NULL));
    trga_loss(trga_add(loss, trga_sum(trga_square(wide), TRGA_ALL_AXES, false)));
}

TEST(another_term_of_the_loss_trains_without_labels) {
    pictures data = make_pictures(1, 0);
    run r = start(build_two_terms, &(trga_recipe)TRGA_RECIPE_SGD);
    float before = parameter_at(r.model, "wide.bias", 0);
    assert_fails(classify(&r, &data, 1, (int64_t[]){4}), TRGA_ERROR_INVALID, "from 0 to 2");
    assert_ok(classify(&r, &data, 1, (int64_t[]){TRGA_IGNORE_LABEL}));
    assert_int_equal(r.result.skipped_steps, 0);
    assert_true(parameter_at(r.model, "wide.bias", 0) != before);
    stop(&r);
    free_pictures(&data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sgd_follows_its_closed_forms),
        cmocka_unit_test(adam_moves_by_the_rate_under_a_constant_gradient),
        cmocka_unit_test(schedules_follow_their_closed_forms),
        cmocka_unit_test(the_rate_can_be_set_between_steps),
        cmocka_unit_test(a_step_that_is_not_finite_changes_nothing_and_stops_the_run),
        cmocka_unit_test(a_batch_with_nothing_to_learn_from_moves_neither_weights_nor_schedule),
        cmocka_unit_test(a_label_out_of_range_is_refused_and_training_goes_on),
        cmocka_unit_test(dropout_draws_a_new_mask_each_step),
        cmocka_unit_test(dropout_keeps_the_mean_with_independent_masks_per_layer_and_sample),
        cmocka_unit_test(steady_steps_allocate_nothing),
        cmocka_unit_test(settings_that_would_do_nothing_are_refused),
        cmocka_unit_test(structs_of_an_older_or_newer_program_work),
        cmocka_unit_test(another_term_of_the_loss_trains_without_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
