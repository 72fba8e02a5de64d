/* The library's features give on a GPU what they give on the reference back end. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "support/gpus.h"
#include "support/models.h"
#include "support/scratch.h"

enum { SAMPLES = 22 };

#define SAME 1e-4

static pictures data;

static const char *several(void) {
    return gpu_count() > 1 ? "cuda:0-1" : "cuda:0";
}

static trga_model *classifier(const char *devices) {
    return make_model(build_classifier, devices, 0);
}

/* An epoch has three steps, the last of them short. */
static trga_progress fit(trga_model *model, const trga_fit_options *options) {
    trga_recipe recipe = TRGA_RECIPE_ADAMW;
    recipe.batch_size = 9;
    recipe.steps = 8;
    recipe.lr = 0.01;
    recipe.epsilon = 1e-4;
    recipe.schedule = TRGA_SCHEDULE_COSINE;
    trga_progress result = TRGA_INIT(trga_progress);
    assert_ok(trga_fit(&result, model, data.dataset, &recipe, options));
    return result;
}

/* Frees the model. */
static void assert_trained_as_the_reference(trga_model *model, trga_progress result) {
    trga_model *reference = classifier("reference");
    trga_progress expected = fit(reference, NULL);
    assert_close(result.loss, expected.loss, SAME);
    assert_close(result.grad_norm, expected.grad_norm, SAME);
    assert_true(weight_distance(model, reference) < SAME);
    trga_model_free(reference);
    trga_model_free(model);
}

TEST(fit_validates_between_steps_and_repeats_bit_for_bit) {
    const trga_fit_options *o = TRGA_OPTIONS(trga_fit_options, .validation = data.dataset);
    trga_model *first = classifier(several());
    trga_model *second = classifier(several());
    trga_progress result = fit(first, o);
    assert_true(fit(second, o).val_loss == result.val_loss);
    assert_true(weight_distance(first, second) == 0);
    trga_model_free(second);
    assert_trained_as_the_reference(first, result);
}

static bool add_seconds(const trga_op_time *time, void *seconds) {
    *(double *)seconds += time->is_exchange ? 0 : time->seconds;
    return true;
}

static bool count_kernels(const trga_op_time *time, void *count) {
    *(int64_t *)count += time->is_exchange ? 0 : time->calls;
    return true;
}

TEST(a_recorded_run_gives_the_same_result) {
    trga_model *model = classifier(several());
    assert_ok(trga_model_record(model, 3));
    trga_progress result = fit(model, NULL);
    double seconds = 0;
    assert_ok(trga_model_list_times(model, add_seconds, &seconds));
    assert_true(seconds > 0);
    assert_trained_as_the_reference(model, result);
}

TEST(recording_waits_for_each_kernel_and_replays_nothing_until_it_ends) {
    sim_counts before = simulated_counts();
    trga_model *model = classifier("cuda:0");
    assert_ok(trga_model_record(model, 8));
    fit(model, NULL);
    int64_t kernels = 0;
    assert_ok(trga_model_list_times(model, count_kernels, &kernels));
    assert_in_range(kernels, 100, simulated_counts().waits - before.waits);
    assert_int_equal(simulated_counts().replays, before.replays);
    fit(model, NULL);
    assert_true(simulated_counts().replays > before.replays);
    trga_model_free(model);
}

TEST(micro_batches_and_recomputation_change_nothing) {
    for (int i = 0; i < 3; i++) {
        trga_model *model = classifier("cpu");
        assert_ok(trga_model_to(model, i < 2 ? "cuda:0" : several(),
                                TRGA_OPTIONS(trga_device_options, .micro_batches = i == 0 ? 1 : 4,
                                             .recompute = i != 1)));
        assert_trained_as_the_reference(model, fit(model, NULL));
    }
}

TEST(a_checkpoint_resumes_on_the_other_kind_of_device) {
    const char *const devices[] = {several(), "cpu", "cuda:0"};
    for (int i = 0; i < 2; i++) {
        const char *out = i == 0 ? "from_cuda" : "from_cpu";
        trga_model *model = classifier(devices[i]);
        assert_true(
            fit(model, TRGA_OPTIONS(trga_fit_options, .out = out, .stop_after = 4)).stopped);
        trga_model_free(model);
        model = classifier(devices[i + 1]);
        trga_progress result =
            fit(model, TRGA_OPTIONS(trga_fit_options, .out = out, .resume = true));
        assert_int_equal(result.resumed_from, 4);
        assert_trained_as_the_reference(model, result);
    }
}

TEST(a_model_moves_between_devices_with_its_weights) {
    trga_model *model = classifier("cuda:0");
    trga_progress result = fit(model, NULL);
    assert_ok(trga_model_to(model, "cpu", NULL));
    assert_ok(trga_model_to(model, several(), NULL));
    assert_string_equal(trga_model_device(model, 0), "cuda:0");
    assert_ok(trga_model_save(model, "model.safetensors"));
    trga_model *loaded = classifier("cpu");
    assert_ok(trga_model_load(loaded, "model.safetensors"));
    assert_true(weight_distance(loaded, model) == 0);
    trga_model_free(loaded);
    assert_trained_as_the_reference(model, result);
}

/* The larger ones make the rings for uploads grow, and go in more than one piece. */
TEST(tensors_move_between_devices) {
    const char *const route[] = {"cuda:0", gpu_count() > 1 ? "cuda:1" : "cuda:0", "cpu", "cuda:0"};
    const int64_t counts[] = {0, 3, 70001, 4200001};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        size_t bytes = (size_t)counts[i] * sizeof(float);
        float *sent = test_malloc(bytes);
        float *received = test_malloc(bytes);
        for (int64_t k = 0; k < counts[i]; k++) {
            sent[k] = (float)k;
        }
        trga_tensor *tensor = make_tensor(route[0], TRGA_F32, TRGA_SHAPE(counts[i]), sent);
        for (int hop = 1; hop < COUNT_OF(route); hop++) {
            trga_tensor *moved = NULL;
            assert_ok(trga_tensor_to(&moved, tensor, route[hop], hop == 2 ? TRGA_F64 : TRGA_F32));
            assert_string_equal(trga_tensor_device(moved), hop == 2 ? "cpu:0" : route[hop]);
            trga_tensor_free(tensor);
            tensor = moved;
        }
        assert_ok(trga_tensor_read(tensor, received, bytes));
        assert_true(memcmp(sent, received, bytes) == 0);
        trga_tensor_free(tensor);
        test_free(sent);
        test_free(received);
    }
}

static void predict(float *logits, trga_model *model, int64_t first, int64_t rows) {
    trga_tensor *x = make_tensor(trga_model_device(model, 0), TRGA_F32, TRGA_SHAPE(rows, 1, 8, 8),
                                 data.pixels + first * PICTURE_SIZE);
    trga_tensor *y = NULL;
    assert_ok(trga_model_predict(&y, 1, model, &x, 1, "cpu"));
    assert_ok(trga_tensor_read(y, logits, trga_tensor_bytes(y)));
    trga_tensor_free(x);
    trga_tensor_free(y);
}

/* A larger batch moves the memory that a recorded smaller one used. */
TEST(evaluation_and_prediction_agree_as_the_batch_size_changes) {
    const int64_t sizes[] = {3, 3, 3, 12, 3, 1, 3};
    trga_model *models[] = {classifier(several()), classifier("reference")};
    trga_scores scores[] = {TRGA_INIT(trga_scores), TRGA_INIT(trga_scores)};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        float logits[2][SAMPLES * PICTURE_CLASSES];
        predict(logits[0], models[0], i, sizes[i]);
        predict(logits[1], models[1], i, sizes[i]);
        for (int k = 0; k < sizes[i] * PICTURE_CLASSES; k++) {
            assert_true(fabsf(logits[0][k] - logits[1][k]) < SAME);
        }
    }
    for (int i = 0; i < 2; i++) {
        assert_ok(trga_evaluate(&scores[i], models[i], data.dataset,
                                TRGA_OPTIONS(trga_evaluate_options, .batch_size = 5)));
        trga_model_free(models[i]);
    }
    assert_int_equal(scores[0].samples, SAMPLES);
    assert_close(scores[0].loss, scores[1].loss, SAME);
    assert_true(scores[0].accuracy == scores[1].accuracy);
}

enum { NEW_TOKENS = 14 };

static bool keep_token(int64_t id, void *user) {
    int64_t **next = user;
    *(*next)++ = id;
    return true;
}

/* Past its last position too. */
TEST(generation_draws_the_same_tokens) {
    const char *const devices[] = {"reference", "cuda:0", several()};
    int64_t tokens[COUNT_OF(devices)][NEW_TOKENS] = {0};
    for (int i = 0; i < COUNT_OF(devices); i++) {
        trga_model *model = NULL;
        assert_ok(trga_model_open(
            &model, "gpt2-tiny",
            TRGA_OPTIONS(trga_model_options,
                         .config = "{\"n_embd\": 32, \"n_layer\": 2, "
                                   "\"n_positions\": 12, \"initializer_range\": 0.3}")));
        assert_ok(trga_model_to(model, devices[i], NULL));
        assert_ok(trga_generate(
            model, (const int64_t[]){4, 9, 2}, 3, keep_token, &(int64_t *){tokens[i]},
            TRGA_OPTIONS(trga_generate_options, .max_tokens = NEW_TOKENS, .temperature = 1)));
        assert_memory_equal(tokens[i], tokens[0], sizeof tokens[0]);
        trga_model_free(model);
    }
}

/* Its gradient is 16 times the loss scale, which FP16 holds once that is down to 2,048. */
static void build_steep(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    x = trga_linear(x, "fc", 1, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
    trga_output(x, "y");
    trga_loss(trga_mul(trga_sum(x, TRGA_ALL_AXES, false), trga_scalar(g, 16)));
}

TEST(replayed_steps_skip_overflows_and_name_a_divergence) {
    trga_model *model = make_model(build_steep, several(), 0);
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_FP16, NULL));
    float start = parameter_at(model, "fc.weight", 0);
    trga_tensor *x =
        make_tensor("cuda:0", TRGA_F32, TRGA_SHAPE(2, 1), (const float[]){0.25F, 0.5F});
    trga_recipe recipe = TRGA_RECIPE_SGD;
    trga_trainer *trainer = NULL;
    trga_step_result step = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    for (int i = 0; i < 7; i++) {
        assert_ok(trga_trainer_step(&step, trainer, &x, 1));
    }
    assert_int_equal(step.skipped_steps, 5);
    assert_true(step.loss_scale == 2048);
    assert_close(start - parameter_at(model, "fc.weight", 0), 2 * recipe.lr * 16 * 0.75, SAME);
    trga_trainer_free(trainer);

    recipe.loss_scale = 1;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    for (int i = 0; i < 3; i++) {
        assert_ok(trga_trainer_step(NULL, trainer, &x, 1));
    }
    assert_ok(trga_tensor_write(x, (const float[]){1, NAN}, 2 * sizeof(float)));
    assert_fails(trga_trainer_step(&step, trainer, &x, 1), TRGA_ERROR_DIVERGED, "step 4");
    assert_close(start - parameter_at(model, "fc.weight", 0), 5 * recipe.lr * 16 * 0.75, SAME);
    trga_trainer_free(trainer);
    trga_tensor_free(x);
    trga_model_free(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fit_validates_between_steps_and_repeats_bit_for_bit),
        cmocka_unit_test(a_recorded_run_gives_the_same_result),
        cmocka_unit_test(recording_waits_for_each_kernel_and_replays_nothing_until_it_ends),
        cmocka_unit_test(micro_batches_and_recomputation_change_nothing),
        SCRATCH_TEST(a_checkpoint_resumes_on_the_other_kind_of_device),
        SCRATCH_TEST(a_model_moves_between_devices_with_its_weights),
        cmocka_unit_test(tensors_move_between_devices),
        cmocka_unit_test(evaluation_and_prediction_agree_as_the_batch_size_changes),
        cmocka_unit_test(generation_draws_the_same_tokens),
        cmocka_unit_test(replayed_steps_skip_overflows_and_name_a_divergence),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    gpus_install();
    data = make_pictures(SAMPLES, 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free_pictures(&data);
    return failures;
}
