/* Validation during a run: its schedule, the best weights, and patience. */
#include <math.h>

#include "base/numbers.h"
#include "data/dataset.h"
#include "support/models.h"

enum { MOST = 64 };

typedef struct history {
    int count;
    trga_progress at[MOST];
} history;

static void observe(trga_event what, const trga_progress *progress, void *user) {
    history *h = user;
    if (what == TRGA_EVENT_VALIDATION && h->count < MOST) {
        h->at[h->count++] = *progress;
    }
}

/* A bias that plain SGD moves from 0 towards 1 by a fifth of the way each step, so that against a
 * target of 0.5 it is best after step 3: 0.2, 0.36, 0.488, 0.5904. */
static void build_bias(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH));
    trga_value *bias = trga_parameter(g, "bias", TRGA_SHAPE(1), TRGA_INIT_CONSTANT, 0);
    trga_loss(trga_mse(trga_add(x, bias), trga_target(g, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH))));
}

static trga_status fit_bias(trga_progress *result, float *bias, trga_fit_options options) {
    const float zero = 0;
    const float targets[] = {1, 0.5F};
    trga_dataset *data[2];
    for (int i = 0; i < 2; i++) {
        const trga_field fields[] = {
            TRGA_FIELD(.name = "x", .dtype = TRGA_F32, .data = &zero),
            TRGA_FIELD(.name = "y", .is_target = true, .dtype = TRGA_F32, .data = &targets[i])};
        assert_ok(trga_dataset_from_arrays(&data[i], fields, 2, 1));
    }
    trga_model *model = make_model(build_bias, "cpu:0-1", 1);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0.1;
    recipe.steps = 10;
    result->size = sizeof(trga_progress);
    options.size = sizeof options;
    options.validation = data[1];
    trga_status status = trga_fit(result, model, data[0], &recipe, &options);
    *bias = parameter_at(model, "bias", 0);
    trga_model_free(model);
    trga_dataset_free(data[0]);
    trga_dataset_free(data[1]);
    return status;
}

TEST(keeping_the_best_ends_with_its_weights_and_its_scores) {
    trga_progress result;
    float bias = 0;
    assert_ok(fit_bias(&result, &bias, (trga_fit_options){.keep_best = true}));
    assert_int_equal(result.step, 10);
    assert_int_equal(result.best_step, 3);
    assert_close(bias, 0.488, 1e-6);
    assert_close(result.val_loss, 0.012 * 0.012, 1e-4);
}

TEST(patience_counts_validations_since_the_best) {
    trga_progress result;
    float bias = 0;
    assert_ok(fit_bias(&result, &bias, (trga_fit_options){.patience = 2}));
    assert_true(result.out_of_patience);
    assert_int_equal(result.step, 5);
    assert_close(bias, 1 - pow(0.8, 5), 1e-6);
    assert_ok(fit_bias(&result, &bias, (trga_fit_options){.patience = 7}));
    assert_false(result.out_of_patience); /* it ran out with the last step */
}

TEST(validation_comes_every_so_many_steps_and_after_the_last) {
    trga_progress result;
    float bias = 0;
    history h = {0};
    assert_ok(fit_bias(&result, &bias,
                       (trga_fit_options){.eval_every = 4, .on_event = observe, .user = &h}));
    assert_int_equal(h.count, 3);
    assert_true(h.at[0].step == 4 && h.at[1].step == 8 && h.at[2].step == 10);
}

static history fit_pictures(trga_fit_options options, double lr) {
    pictures training = make_pictures(60, 1);
    pictures validation = make_pictures(101, 2);
    trga_model *model = make_model(build_classifier, "cpu", 1);
    history h = {0};
    trga_recipe recipe = TRGA_RECIPE_ADAM;
    recipe.batch_size = 4;
    recipe.steps = 40;
    recipe.lr = lr;
    options.size = sizeof options;
    options.validation = validation.dataset;
    options.eval_every = 1;
    options.on_event = observe;
    options.user = &h;
    assert_ok(trga_fit(NULL, model, training.dataset, &recipe, &options));
    trga_model_free(model);
    free_pictures(&training);
    free_pictures(&validation);
    return h;
}

TEST(the_best_is_the_first_to_reach_the_metrics_peak) {
    for (trga_metric metric = TRGA_METRIC_DEFAULT; metric <= TRGA_METRIC_MACRO_F1; metric++) {
        history h =
            fit_pictures((trga_fit_options){.keep_best = true, .best_metric = metric}, 0.02);
        double peak = -INFINITY;
        int64_t best = 0;
        for (const trga_progress *p = h.at; p < h.at + h.count; p++) {
            const double merits[] = {p->val_accuracy, -p->val_loss, p->val_accuracy,
                                     p->val_macro_f1};
            best = merits[metric] > peak ? p->step : best;
            peak = fmax(peak, merits[metric]);
            assert_int_equal(p->best_step, best);
        }
    }
}

TEST(a_part_of_the_validation_data_is_the_same_part_each_time) {
    history h = fit_pictures((trga_fit_options){.eval_samples = 7}, 0);
    assert_true(h.at[0].val_loss == h.at[39].val_loss);
    assert_true(h.at[0].val_accuracy > 0 && h.at[0].val_accuracy < 1);
    assert_close(h.at[0].val_accuracy * 7, round(h.at[0].val_accuracy * 7), 1e-12);
    assert_true(fit_pictures((trga_fit_options){.eval_samples = 500}, 0).at[0].val_loss ==
                fit_pictures((trga_fit_options){0}, 0).at[0].val_loss);
}

TEST(options_that_would_do_nothing_are_refused) {
    pictures data = make_pictures(8, 1);
    trga_model *model = make_model(build_classifier, "cpu", 1);
    struct {
        trga_fit_options options;
        const char *words;
    } cases[] = {{{.resume = true}, "`resume` needs a run folder"},
                 {{.checkpoint_every = 1}, "`checkpoint_every` needs a run folder"},
                 {{.stop_after = 1}, "`stop_after` needs a run folder"},
                 {{.stop_after = 2, .out = "run"}, "its last is step 1"},
                 {{.resume = true, .overwrite = true, .out = "run"}, "give one"},
                 {{.keep_best = true}, "`keep_best` needs `validation`"},
                 {{.patience = 1}, "`patience` needs `validation`"},
                 {{.eval_every = 1}, "`eval_every` needs `validation`"},
                 {{.eval_samples = 1}, "`eval_samples` needs `validation`"},
                 {{.eval_every = -1}, "`eval_every` is -1"},
                 {{.best_metric = TRGA_METRIC_LOSS}, "needs `keep_best` or `patience`"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        cases[i].options.size = sizeof(trga_fit_options);
        assert_fails(
            trga_fit(NULL, model, data.dataset, &(trga_recipe)TRGA_RECIPE_SGD, &cases[i].options),
            TRGA_ERROR_INVALID, cases[i].words);
    }
    trga_progress result;
    float bias = 0;
    trga_fit_options by_accuracy = {.patience = 1, .best_metric = TRGA_METRIC_ACCURACY};
    assert_fails(fit_bias(&result, &bias, by_accuracy), TRGA_ERROR_INVALID, "not a classifier");
    trga_model_free(model);
    free_pictures(&data);
}

static void build_wide(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    x = trga_linear(trga_linear(trga_flatten(x, 1), "wide", 4096, NULL), "head", 3, NULL);
    trga_loss(trga_cross_entropy(x, trga_target(g, "y", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), NULL));
}

TEST(copies_of_the_weights_count_towards_the_memory_limit) {
    pictures data = make_pictures(2, 1);
    trga_model *model = make_model(build_wide, "cpu", 1);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    trga_fit_options options = {sizeof options, .validation = data.dataset};
    assert_ok(trga_fit(NULL, model, data.dataset, &recipe, &options));
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    assert_ok(trga_model_memory(&plan, model));
    uint64_t limit = plan.total + plan.parameters * 3 / 2; /* the gradients, and half a copy */
    assert_ok(
        trga_model_to(model, "cpu", TRGA_OPTIONS(trga_device_options, .memory_limit = limit)));
    assert_ok(trga_fit(NULL, model, data.dataset, &recipe, &options));
    options.keep_best = true;
    assert_fails(trga_fit(NULL, model, data.dataset, &recipe, &options), TRGA_ERROR_MEMORY,
                 "kept weights");
    options.keep_best = false;
    options.out = "run";
    assert_fails(trga_fit(NULL, model, data.dataset, &recipe, &options), TRGA_ERROR_MEMORY,
                 "checkpoints");
    trga_model_free(model);
    free_pictures(&data);
}

TEST(data_whose_classes_have_other_names_is_not_scored) {
    pictures data = make_pictures(8, 1);
    pictures other = make_pictures(8, 2);
    data.dataset->class_count = other.dataset->class_count = PICTURE_CLASSES;
    data.dataset->class_names = (const char *const[]){"ant", "bee", "cat"};
    other.dataset->class_names = (const char *const[]){"ant", "cat", "bee"};
    trga_model *model = make_model(build_classifier, "cpu", 1);
    trga_scores scores = TRGA_INIT(trga_scores);
    assert_ok(trga_evaluate(&scores, model, other.dataset, NULL)); /* the model has no names yet */
    assert_fails(trga_fit(NULL, model, data.dataset, &(trga_recipe)TRGA_RECIPE_SGD,
                          TRGA_OPTIONS(trga_fit_options, .validation = other.dataset)),
                 TRGA_ERROR_INVALID, "class 1");
    assert_ok(trga_fit(NULL, model, data.dataset, &(trga_recipe)TRGA_RECIPE_SGD, NULL));
    assert_ok(trga_evaluate(&scores, model, data.dataset, NULL));
    assert_fails(trga_evaluate(&scores, model, other.dataset, NULL), TRGA_ERROR_INVALID,
                 "class 1 is \"cat\", but the model's is \"bee\"");
    trga_model_free(model);
    free_pictures(&data);
    free_pictures(&other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeping_the_best_ends_with_its_weights_and_its_scores),
        cmocka_unit_test(patience_counts_validations_since_the_best),
        cmocka_unit_test(validation_comes_every_so_many_steps_and_after_the_last),
        cmocka_unit_test(the_best_is_the_first_to_reach_the_metrics_peak),
        cmocka_unit_test(a_part_of_the_validation_data_is_the_same_part_each_time),
        cmocka_unit_test(options_that_would_do_nothing_are_refused),
        cmocka_unit_test(copies_of_the_weights_count_towards_the_memory_limit),
        cmocka_unit_test(data_whose_classes_have_other_names_is_not_scored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
