/* Placement does not change the result. */

#include "base/numbers.h"
#include "support/models.h"
#include "support/trial.h"

/* ---- Random graphs ---- */

enum { WIDTH = 4, MOST_VALUES = 16 };

/* Every value is [batch, 4], [1, 4] or a scalar, so that any two broadcast, and stays near 1. */
typedef struct pool {
    trial *t;
    trga_value *values[MOST_VALUES];
    int count;
} pool;

static trga_value *any(pool *p) {
    return p->values[rng_int(&p->t->rng, max_i64(p->count - 4, 0), p->count - 1)];
}

static trga_value *any_rows(pool *p) {
    return trga_add(any(p), p->values[0]);
}

/* Each sample is worked on alone. */
static trga_value *local_step(pool *p) {
    trga_value *x = any(p);
    switch (rng_int(&p->t->rng, 0, 7)) {
    case 0:
        return trga_sub(x, any(p));
    case 1:
        return trga_mul(trga_tanh(x), any(p));
    case 2:
        return trga_dropout(x, 0.25);
    case 3:
        return trga_matmul(any_rows(p), trial_operand(p->t, TRGA_SHAPE(WIDTH, WIDTH), -0.5, 0.5));
    case 4:
        return trga_sin(trial_operand(p->t, TRGA_SHAPE(1, WIDTH), -1, 1));
    case 5:
        return trga_reshape(trga_softmax(trga_reshape(any_rows(p), TRGA_SHAPE(-1, 2)), 1),
                            TRGA_SHAPE(TRGA_BATCH, WIDTH));
    case 6:
        return trga_transpose(trga_dropout(trga_transpose(any_rows(p), 0, 1), 0.5), 0, 1);
    default:
        return trga_mul(x, trga_sigmoid(trial_operand(p->t, TRGA_SCALAR, -1, 1)));
    }
}

static trga_value *joining_step(pool *p) {
    trga_value *x = any_rows(p);
    switch (rng_int(&p->t->rng, 0, 10)) {
    case 9: { /* of a value that has been gathered */
        trga_value *mixed = trga_reshape(trga_transpose(x, 0, 1), TRGA_SHAPE(TRGA_BATCH, 1, WIDTH));
        mixed =
            trga_batch_norm(mixed, "norm", TRGA_OPTIONS(trga_batch_norm_options, .epsilon = 0.5));
        trial_adopt_layers(p->t);
        return trga_reshape(mixed, TRGA_SHAPE(TRGA_BATCH, WIDTH));
    }
    case 5:
        return trga_relu(trga_mean(x, 0, true));
    case 6: {
        trga_value *positive = trga_mean(trga_sigmoid(x), 0, true);
        return trga_div(trga_scalar(p->t->graph, 0.25), positive);
    }
    case 7: { /* two rows per sample, gathered and split again */
        trga_value *halves = trga_reshape(x, TRGA_SHAPE(-1, 2));
        return trga_reshape(trga_add(trga_softmax(halves, 0), halves),
                            TRGA_SHAPE(TRGA_BATCH, WIDTH));
    }
    case 8: { /* the mean distance to the other samples */
        trga_value *pairs = trga_sub(trga_reshape(x, TRGA_SHAPE(TRGA_BATCH, 1, WIDTH)), x);
        trga_value *distances = trga_tanh(trga_sum(trga_square(pairs), 2, false));
        return trga_mul(x, trga_mean(distances, 1, true));
    }
    case 0:
        return trga_mean(x, 0, true);
    case 1:
        return trga_mean(trga_square(x), TRGA_ALL_AXES, false);
    case 2:
        return trga_amax(trga_add(x, trial_operand(p->t, TRGA_SHAPE(TRGA_BATCH, WIDTH), -1, 1)), 0,
                         true);
    case 3:
        return trga_log_softmax(x, 0);
    case 4: /* a reshape that mixes the samples' elements */
        return trga_reshape(trga_transpose(x, 0, 1), TRGA_SHAPE(TRGA_BATCH, WIDTH));
    default: {
        trga_value *similarity = trga_softmax(trga_matmul(x, trga_transpose(x, 0, 1)), 0);
        return trga_matmul(trga_dropout(similarity, 0.25), any_rows(p));
    }
    }
}

static trga_value *random_graph(trial *t, bool joins) {
    pool p = {
        .t = t, .values = {trial_operand(t, TRGA_SHAPE(TRGA_BATCH, WIDTH), -1, 1)}, .count = 1};
    for (int64_t size = rng_int(&t->rng, 3, 10); p.count < size; p.count++) {
        p.values[p.count] = joins && rng_one_in(&t->rng, 3) ? joining_step(&p) : local_step(&p);
    }
    return trga_add(p.values[p.count - 1], any_rows(&p));
}

static trga_value *separable_graph(trial *t) {
    return random_graph(t, false);
}

static trga_value *joined_graph(trial *t) {
    return random_graph(t, true);
}

static void check_random_graphs(const char *name, trial_case build, bool separable) {
    int refused = 0;
    for (uint64_t seed = 0; seed < 100; seed++) {
        trial t;
        outcome expected;
        trial_begin(&t, name, build, seed);
        assert_true(trial_run(&expected, &t, &(trial_setup){.devices = "reference"}));
        trial_check_gradients(&t, &expected);
        const char *const lists[] = {"cpu", "cpu:0-1", "cpu:0-2", "cpu:0-3", "reference:0-4"};
        const char *devices = lists[seed % COUNT_OF(lists)];
        assert_true(trial_compare(
            &t, &expected, &(trial_setup){.devices = devices, .threads = 1, .micro_batches = 1}));
        refused += !trial_compare(
            &t, &expected, &(trial_setup){.devices = devices, .threads = 1, .micro_batches = 3});
        trial_end(&t);
    }
    assert_true(separable ? refused == 0 : refused > 0);
}

TEST(random_graphs_agree_on_any_devices_and_micro_batches) {
    check_random_graphs("separable", separable_graph, true);
}

TEST(graphs_that_join_samples_agree_or_refuse_micro_batches) {
    check_random_graphs("joined", joined_graph, false);
}

/* ---- Whole runs ---- */

enum { STEPS = 20 };

typedef struct history {
    double loss[STEPS];
    double grad_norm[STEPS];
    double val_loss;
} history;

static void record(trga_event what, const trga_progress *progress, void *user) {
    history *h = user;
    if (what == TRGA_EVENT_STEP) {
        h->loss[progress->step - 1] = progress->loss;
        h->grad_norm[progress->step - 1] = progress->grad_norm;
    }
    h->val_loss = progress->val_loss;
}

static trga_model *train(history *h, pictures *data, int64_t batch_size, const char *devices,
                         int micro_batches) {
    trga_model *model = make_model(build_classifier, devices, micro_batches);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = batch_size;
    recipe.steps = STEPS;
    recipe.lr = 0.05;
    recipe.momentum = 0.9;
    recipe.clip_norm = 0.5;
    assert_ok(trga_fit(NULL, model, data->dataset, &recipe,
                       TRGA_OPTIONS(trga_fit_options, .validation = data->dataset, .log_every = 1,
                                    .on_event = record, .user = h)));
    return model;
}

static void check_runs_agree(pictures *data, int64_t batch_size) {
    history expected;
    trga_model *one = train(&expected, data, batch_size, "reference", 1);
    for (int devices = 1; devices <= 4; devices++) {
        for (int micro_batches = 1; micro_batches <= 3; micro_batches += 2) {
            history actual;
            trga_model *many = train(&actual, data, batch_size,
                                     (char[]){(char)('0' + devices), '\0'}, micro_batches);
            for (int step = 0; step < STEPS; step++) {
                assert_close(actual.loss[step], expected.loss[step], 1e-4);
                assert_close(actual.grad_norm[step], expected.grad_norm[step], 1e-4);
            }
            assert_close(actual.val_loss, expected.val_loss, 1e-4);
            assert_true(weight_distance(one, many) < 1e-4);
            trga_model_free(many);
        }
    }
    trga_model_free(one);
    free_pictures(data);
}

TEST(runs_agree_with_dropout_clipping_and_a_short_last_batch) {
    pictures data = make_pictures(50, 1);
    check_runs_agree(&data, 16);
}

TEST(five_samples_train_on_four_ranks_as_on_one) {
    pictures data = make_pictures(5, 2);
    check_runs_agree(&data, 4);
}

TEST(pieces_with_unequal_label_counts_equal_one_batch) {
    pictures data = make_pictures(36, 3);
    for (int i = 0; i < 36; i++) {
        data.labels[i] = i % 12 < 7 ? TRGA_IGNORE_LABEL : data.labels[i];
    }
    check_runs_agree(&data, 12);
}

TEST(the_same_run_twice_gives_the_same_bits) {
    pictures data = make_pictures(50, 4);
    history first;
    history second;
    trga_model *a = train(&first, &data, 16, "cpu:0-2", 2);
    trga_model *b = train(&second, &data, 16, "cpu:0-2", 2);
    assert_memory_equal(&first, &second, sizeof first);
    assert_true(weight_distance(a, b) == 0);
    trga_model_free(a);
    trga_model_free(b);
    free_pictures(&data);
}

static void build_penalized(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH));
    trga_value *w = trga_parameter(g, "w", TRGA_SCALAR, TRGA_INIT_CONSTANT, 3);
    trga_loss(trga_add(trga_mean(trga_mul(w, x), 0, false), trga_square(w)));
}

TEST(a_penalty_on_the_weights_counts_once) {
    trga_model *model = make_model(build_penalized, "cpu:0-1", 3);
    trga_tensor *x = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(4), (float[]){1, 2, 3, 6});
    trga_trainer *trainer = NULL;
    trga_step_result result = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_SGD));
    assert_ok(trga_trainer_step(&result, trainer, &x, 1));
    assert_close(result.loss, 3 * 3 + 3 * 3, 1e-6);
    assert_close(result.grad_norm, 3 + 2 * 3, 1e-6);
    trga_trainer_free(trainer);
    trga_tensor_free(x);
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_agree_on_any_devices_and_micro_batches),
        cmocka_unit_test(graphs_that_join_samples_agree_or_refuse_micro_batches),
        cmocka_unit_test(runs_agree_with_dropout_clipping_and_a_short_last_batch),
        cmocka_unit_test(five_samples_train_on_four_ranks_as_on_one),
        cmocka_unit_test(pieces_with_unequal_label_counts_equal_one_batch),
        cmocka_unit_test(the_same_run_twice_gives_the_same_bits),
        cmocka_unit_test(a_penalty_on_the_weights_counts_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
