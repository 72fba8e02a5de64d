/* Quantized models: what they run, on every placement, and their files. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "support/models.h"
#include "support/scratch.h"
#include "support/transformer.h"
#include "train/quantize/histogram.h"

#define QUANTIZE(...) TRGA_OPTIONS(trga_quantize_options, __VA_ARGS__)
#define PLACE(...) TRGA_OPTIONS(trga_device_options, .threads = 1, .timeout = 60, __VA_ARGS__)

enum { SAMPLES = 96, ROWS = 12 };

static trga_value *normed(trga_value *x, const char *conv, const char *norm, int kernel,
                          int stride) {
    trga_conv2d_options o = {
        .size = sizeof o, .stride = {stride, stride}, .padding = {kernel / 2, kernel / 2}};
    return trga_batch_norm(trga_conv2d(x, conv, 8, kernel, &o), norm, NULL);
}

/* Both kinds of residual block, and both pools. */
static void build_residual(trga_graph *graph) {
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    x = trga_max_pool2d(trga_relu(normed(x, "stem", "stem_bn", 3, 1)), 2, NULL);
    x = trga_relu(trga_add(normed(x, "a", "a_bn", 3, 1), x));
    trga_value *longer = normed(x, "b", "b_bn", 3, 2);
    x = trga_relu(trga_add(longer, normed(x, "short", "short_bn", 1, 2)));
    x = trga_linear(trga_flatten(trga_adaptive_avg_pool2d(x, 1, 1), 1), "fc", PICTURE_CLASSES,
                    NULL);
    trga_output(x, "logits");
    trga_loss(
        trga_cross_entropy(x, trga_target(graph, "y", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), NULL));
}

static void fit(trga_model *model, const pictures *p, int64_t steps, double prune) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 24;
    recipe.steps = steps;
    recipe.lr = 0.05;
    recipe.momentum = 0.9;
    assert_ok(
        trga_fit(NULL, model, p->dataset, &recipe, TRGA_OPTIONS(trga_fit_options, .prune = prune)));
}

static trga_model *trained(const pictures *p) {
    trga_set_seed(0);
    trga_model *model = make_model(build_residual, "cpu", 0);
    fit(model, p, 30, 0);
    return model;
}

static trga_model *quantized(trga_model *model, trga_quantize_mode mode, const pictures *p) {
    trga_model *small = NULL;
    assert_ok(trga_model_quantize(
        &small, model, QUANTIZE(.mode = mode, .calibration = p != NULL ? p->dataset : NULL)));
    return small;
}

typedef struct logits {
    float of[ROWS * PICTURE_CLASSES];
} logits;

static logits predict(trga_model *model, const pictures *p) {
    trga_tensor *x =
        make_tensor(trga_model_device(model, 0), TRGA_F32, TRGA_SHAPE(ROWS, 1, 8, 8), p->pixels);
    trga_tensor *y = NULL;
    logits found;
    assert_ok(trga_model_predict(&y, 1, model, &x, 1, NULL));
    assert_ok(trga_tensor_read(y, found.of, sizeof found.of));
    trga_tensor_free(x);
    trga_tensor_free(y);
    return found;
}

/* The root of the squared differences, over that of the squares. */
static double distance(logits a, logits b) {
    double apart = 0;
    double size = 0;
    for (int i = 0; i < COUNT_OF(a.of); i++) {
        apart += pow(a.of[i] - b.of[i], 2);
        size += pow(b.of[i], 2);
    }
    return sqrt(apart / size);
}

static bool list_op(const trga_op_info *op, void *list) {
    text_append(list, 500, "%s:%s ", op->name, trga_dtype_name(op->output));
    return strcmp(op->layer, "fc") != 0;
}

TEST(static_activations_stay_bytes_through_residuals_and_pools) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = trained(&p);
    trga_model *small = quantized(model, TRGA_QUANTIZE_STATIC, &p);
    char list[500] = "";
    assert_ok(trga_model_list_ops(small, list_op, list));
    assert_contains(list, "quantize:U8 integer_product:U8 integer_pool:U8 integer_product:U8 "
                          "integer_product:U8 integer_product:U8 integer_pool:U8 reshape:U8 "
                          "integer_product:F32");
    double apart = distance(predict(small, &p), predict(model, &p));
    assert_true(apart > 0 && apart < 0.03);

    /* The aware model rounds alike, but for ties. */
    trga_model *aware = quantized(model, TRGA_QUANTIZE_AWARE, &p);
    assert_true(distance(predict(aware, &p), predict(small, &p)) < apart / 4);
    trga_model_free(aware);
    trga_model_free(small);
    trga_model_free(model);
    free_pictures(&p);
}

/* MobileNetV2's block, with a ceiling that is often reached. */
static void build_inverted(trga_graph *graph) {
    trga_value *x = trga_input(graph, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    x = trga_clamp(normed(x, "expand", "expand_bn", 1, 1), 0, 0.5);
    x = trga_conv2d(x, "depthwise", 8, 3,
                    TRGA_OPTIONS(trga_conv2d_options, .padding = {1, 1}, .groups = 8));
    x = trga_clamp(trga_batch_norm(x, "depthwise_bn", NULL), 0, 0.5);
    x = trga_linear(trga_flatten(normed(x, "project", "project_bn", 1, 1), 1), "fc",
                    PICTURE_CLASSES, NULL);
    trga_output(x, "logits");
    trga_loss(
        trga_cross_entropy(x, trga_target(graph, "y", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), NULL));
}

/* Its bytes then reach past the ceiling, so saturating them is no clamp. */
static void coarsen(trga_model *model, const char *scale_name) {
    trga_tensor *scale =
        make_tensor(trga_model_device(model, 0), TRGA_F32, TRGA_SCALAR, &(float){0x1p-8F});
    assert_ok(trga_model_set(model, scale_name, scale));
    trga_tensor_free(scale);
}

TEST(static_activations_stay_bytes_through_depthwise_layers_and_clamps) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_set_seed(0);
    trga_model *model = make_model(build_inverted, "cpu", 0);
    fit(model, &p, 10, 0);
    trga_model *small = quantized(model, TRGA_QUANTIZE_STATIC, &p);
    char list[500] = "";
    assert_ok(trga_model_list_ops(small, list_op, list));
    assert_contains(list, "quantize:U8 integer_product:U8 integer_product:U8 integer_product:U8");
    coarsen(small, "depthwise.input_scale");
    coarsen(small, "project.input_scale");
    logits found = predict(small, &p);
    assert_true(distance(found, predict(model, &p)) < 0.03);
    assert_ok(trga_model_to(small, "reference", NULL));
    assert_true(distance(predict(small, &p), found) == 0);
    assert_ok(trga_model_to(small, "cpu:0-1", PLACE(.tensor_parallel = 2)));
    assert_true(distance(predict(small, &p), found) <= 2e-3);
    trga_model_free(small);
    trga_model_free(model);
    free_pictures(&p);
}

TEST(every_placement_gives_the_same_result) {
    const struct {
        const char *devices;
        const trga_device_options *options;
        double tolerance; /* a sum in parts is rounded otherwise, which may tip a tie */
    } placements[] = {{"reference", NULL, 0},
                      {"cpu:0-2", PLACE(.micro_batches = 2), 0},
                      {"cpu:0-1", PLACE(.zero = 3), 0},
                      {"cpu:0-1", PLACE(.stage_starts = "a"), 0},
                      {"cpu:0-2", PLACE(.stage_starts = "a_bn,short"), 2e-3},
                      {"cpu:0-1", PLACE(.tensor_parallel = 2), 2e-3}};
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = trained(&p);
    for (int mode = TRGA_QUANTIZE_DYNAMIC; mode <= TRGA_QUANTIZE_STATIC; mode++) {
        trga_model *small = quantized(model, (trga_quantize_mode)mode, mode > 0 ? &p : NULL);
        logits expected = predict(small, &p);
        for (int i = 0; i < COUNT_OF(placements); i++) {
            assert_ok(trga_model_to(small, placements[i].devices, placements[i].options));
            /* A dynamic model pools in float. */
            double tolerance = mode == TRGA_QUANTIZE_STATIC ? placements[i].tolerance : 2e-3;
            assert_true(distance(predict(small, &p), expected) <= tolerance);
        }
        trga_model_free(small);
    }
    trga_model_free(model);
    free_pictures(&p);
}

static bool take_token(int64_t id, void *text) {
    text_append(text, 100, "%d ", (int)id);
    return true;
}

TEST(a_tied_language_model_generates_alike_when_divided) {
    const trga_device_options *const grids[] = {PLACE(.zero = 0), PLACE(.tensor_parallel = 2),
                                                PLACE(.pipeline_parallel = 2)};
    trga_model *model = make_transformer(&(transformer){50, 16, 16, 2, 0, true}, "cpu", 0);
    trga_model *small = quantized(model, TRGA_QUANTIZE_DYNAMIC, NULL);
    char texts[COUNT_OF(grids)][100] = {""};
    for (int i = 0; i < COUNT_OF(grids); i++) {
        assert_ok(trga_model_to(small, i == 0 ? "cpu" : "cpu:0-1", grids[i]));
        assert_ok(
            trga_generate(small, (const int64_t[]){3, 1, 4}, 3, take_token, texts[i],
                          TRGA_OPTIONS(trga_generate_options, .max_tokens = 8, .temperature = 5)));
        assert_string_equal(texts[i], texts[0]);
    }
    assert_int_equal(trga_model_parameter(small, 0)->dtype, TRGA_I8);
    trga_model_free(small);
    trga_model_free(model);
}

TEST(a_model_takes_the_quantization_of_what_it_loads) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = trained(&p);
    trga_model *loader = make_model(build_residual, "cpu:0-1", 0);
    assert_ok(trga_model_save(model, "floats"));
    for (int mode = TRGA_QUANTIZE_DYNAMIC; mode <= TRGA_QUANTIZE_AWARE; mode++) {
        trga_model *small = quantized(model, (trga_quantize_mode)mode, mode > 0 ? &p : NULL);
        assert_ok(trga_model_save(small, "small"));
        assert_ok(trga_model_load(loader, "small"));
        assert_string_equal(trga_model_metadata(loader, "triga.quantization"),
                            ((const char *[]){"dynamic", "static", "aware"})[mode]);
        assert_true(weight_distance(loader, small) == 0);
        assert_true(distance(predict(loader, &p), predict(small, &p)) < 1e-3);
        trga_model_free(small);
    }
    assert_ok(trga_model_load(loader, "floats"));
    assert_null(trga_model_metadata(loader, "triga.quantization"));
    assert_true(weight_distance(loader, model) == 0);
    trga_model_free(loader);
    trga_model_free(model);
    free_pictures(&p);
}

/* Which activations have scales, their names and their zero points are part of the format. */
TEST(a_static_file_of_format_version_1_opens_and_predicts) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = make_model(build_residual, "cpu", 0);
    assert_ok(trga_model_load(model, TRIGA_TESTS_FOLDER "/models/static-1.safetensors"));
    logits found = predict(model, &p);
    const float expected[] = {5.5457778F,  -2.99570966F, -3.79699755F,
                              4.12037182F, -2.79619694F, -2.37131619F};
    assert_memory_equal(found.of, expected, sizeof expected);
    trga_model_free(model);
    free_pictures(&p);
}

/* Scales one channel up, and the next layer's use of it down, which changes nothing in float. */
static void plant_outlier(trga_model *model) {
    const char *const names[] = {"fc1.weight", "fc1.bias", "fc2.weight"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        trga_tensor *tensor = NULL;
        float values[20 * 54];
        assert_ok(trga_model_get(&tensor, model, names[i]));
        assert_ok(trga_tensor_read(tensor, values, trga_tensor_bytes(tensor)));
        for (int k = 0; k < (i == 0 ? 54 : i == 1 ? 1 : PICTURE_CLASSES); k++) {
            values[i < 2 ? k : 20 * k] = i == 1 ? 1e5F : 0;
        }
        assert_ok(trga_tensor_write(tensor, values, trga_tensor_bytes(tensor)));
        assert_ok(trga_model_set(model, names[i], tensor));
        trga_tensor_free(tensor);
    }
}

static trga_dtype type_of(const trga_model *model, const char *name) {
    int i = 0;
    while (strcmp(trga_model_parameter(model, i)->name, name) != 0) {
        i++;
    }
    return trga_model_parameter(model, i)->dtype;
}

TEST(a_budget_leaves_just_the_sensitive_layer_in_float) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = make_model(build_classifier, "cpu", 0);
    fit(model, &p, 30, 0);
    plant_outlier(model);
    for (int mode = TRGA_QUANTIZE_DYNAMIC; mode <= TRGA_QUANTIZE_STATIC; mode++) {
        trga_model *small = NULL;
        assert_ok(trga_model_quantize(
            &small, model,
            QUANTIZE(.mode = (trga_quantize_mode)mode, .tuning = p.dataset,
                     .calibration = mode > 0 ? p.dataset : NULL, .max_drop = 0.03)));
        assert_ok(trga_model_save(small, "mixed"));
        assert_ok(trga_model_load(small, "mixed"));
        assert_int_equal(type_of(small, "conv.weight"), TRGA_I8);
        assert_int_equal(type_of(small, "fc1.weight"), TRGA_I8);
        assert_int_equal(type_of(small, "fc2.weight"), TRGA_F32);
        trga_model_free(small);
    }
    trga_model_free(model);
    free_pictures(&p);
}

static double zero_fraction(trga_model *model) {
    double counts[2] = {0};
    const trga_tensor_info *info = NULL;
    for (int i = 0; (info = trga_model_parameter(model, i)) != NULL; i++) {
        trga_tensor *tensor = NULL;
        float values[20 * 54];
        assert_ok(trga_model_get(&tensor, model, info->name));
        assert_ok(trga_tensor_read(tensor, values, trga_tensor_bytes(tensor)));
        for (size_t k = 0; info->shape.rank >= 2 && !info->is_statistic &&
                           k < trga_tensor_bytes(tensor) / sizeof(float);
             k++) {
            counts[values[k] == 0]++;
        }
        trga_tensor_free(tensor);
    }
    return counts[1] / (counts[0] + counts[1]);
}

TEST(pruning_holds_on_every_placement_and_through_quantization) {
    const trga_device_options *const placements[] = {PLACE(.zero = 0),
                                                     PLACE(.zero = 3),
                                                     PLACE(.tensor_parallel = 2),
                                                     PLACE(.pipeline_parallel = 2),
                                                     PLACE(.pooling = TRGA_SYNC_SERVERS),
                                                     PLACE(.pooling = TRGA_ASYNC_SERVERS)};
    pictures p = make_pictures(SAMPLES, 0);
    for (int i = 0; i < COUNT_OF(placements); i++) {
        trga_model *model = make_model(build_classifier, "cpu", 0);
        assert_ok(trga_model_to(model, "cpu:0-1", placements[i]));
        fit(model, &p, 12, 0.75);
        assert_close(zero_fraction(model), 0.75, 2e-3);
        trga_model *small = quantized(model, TRGA_QUANTIZE_DYNAMIC, NULL);
        assert_true(zero_fraction(small) >= 0.75);
        trga_model_free(small);
        trga_model_free(model);
    }
    free_pictures(&p);
}

TEST(aware_training_is_the_same_on_data_parallel_devices) {
    const trga_device_options *const placements[] = {PLACE(.zero = 0),
                                                     PLACE(.micro_batches = 2),
                                                     PLACE(.zero = 1),
                                                     PLACE(.zero = 3),
                                                     PLACE(.pooling = TRGA_SYNC_SERVERS),
                                                     PLACE(.pooling = TRGA_ASYNC_SERVERS)};
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *all[COUNT_OF(placements)];
    trga_model *model = make_model(build_classifier, "cpu", 0);
    for (int i = 0; i < COUNT_OF(placements); i++) {
        assert_ok(trga_model_to(model, i == 0 ? "cpu" : "cpu:0-1", placements[i]));
        all[i] = quantized(model, TRGA_QUANTIZE_AWARE, &p);
        float scale = parameter_at(all[i], "fc2.input_scale", 0);
        fit(all[i], &p, 16, 0);
        assert_true(parameter_at(all[i], "fc2.input_scale", 0) != scale);
        assert_true(weight_distance(model, all[i]) > 0.1);
        assert_true(i + 1 == COUNT_OF(placements) || weight_distance(all[i], all[0]) < 0.01);
    }
    for (int i = 0; i < COUNT_OF(placements); i++) {
        trga_model_free(all[i]);
    }
    trga_model_free(model);
    free_pictures(&p);
}

TEST(prepared_weights_follow_the_model_and_give_way_to_a_limit) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = make_model(build_residual, "cpu", 0);
    logits before = predict(model, &p);
    fit(model, &p, 2, 0);
    logits after = predict(model, &p);
    assert_true(distance(after, before) > 0.01);
    trga_memory_plan prepared = TRGA_INIT(trga_memory_plan);
    trga_memory_plan plain = TRGA_INIT(trga_memory_plan);
    assert_ok(trga_model_to(model, "cpu", PLACE(.micro_batches = ROWS)));
    assert_true(distance(predict(model, &p), after) < 1e-5);
    assert_ok(trga_model_memory(&prepared, model));
    assert_ok(trga_model_to(model, "cpu",
                            PLACE(.micro_batches = ROWS, .memory_limit = prepared.total - 1)));
    assert_true(distance(predict(model, &p), after) < 1e-5);
    assert_ok(trga_model_memory(&plain, model));
    assert_true(prepared.prepared > 0 && plain.prepared == 0);
    trga_model_free(model);
    free_pictures(&p);
}

TEST(what_cannot_be_done_is_refused_with_the_reason) {
    pictures p = make_pictures(SAMPLES, 0);
    trga_model *model = make_model(build_classifier, "cpu", 0);
    trga_model *small = quantized(model, TRGA_QUANTIZE_DYNAMIC, NULL);
    trga_model *none = NULL;
    trga_trainer *trainer = NULL;
    assert_fails(trga_model_quantize(&none, small, NULL), TRGA_ERROR_INVALID, "INT8 already");
    assert_fails(trga_trainer_create(&trainer, small, &(trga_recipe)TRGA_RECIPE_SGD),
                 TRGA_ERROR_UNSUPPORTED, "cannot be trained");
    assert_fails(trga_model_set_precision(small, TRGA_PRECISION_BF16, NULL), TRGA_ERROR_UNSUPPORTED,
                 "half precision");
    assert_fails(trga_model_quantize(&none, model, QUANTIZE(.mode = TRGA_QUANTIZE_STATIC)),
                 TRGA_ERROR_INVALID, "need data");
    assert_fails(trga_model_quantize(&none, model, QUANTIZE(.calibration = p.dataset)),
                 TRGA_ERROR_INVALID, "calibrates nothing");
    assert_fails(trga_model_quantize(&none, model, QUANTIZE(.max_drop = 0.01)), TRGA_ERROR_INVALID,
                 "`tuning`");
    const trga_quantize_options *calibrated =
        QUANTIZE(.mode = TRGA_QUANTIZE_STATIC, .calibration = p.dataset);
    p.pixels[5] = NAN;
    assert_fails(trga_model_quantize(&none, model, calibrated), TRGA_ERROR_DIVERGED,
                 "conv.input_scale");
    assert_ok(trga_model_to(model, "cpu:0-1", PLACE(.tensor_parallel = 2)));
    assert_fails(trga_model_quantize(&none, model, calibrated), TRGA_ERROR_UNSUPPORTED,
                 "data parallel");
    assert_null(none);

    trga_tensor *zeros = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(PICTURE_CLASSES, 1), NULL);
    assert_ok(trga_model_set(small, "fc2.weight_scale", zeros));
    assert_ok(trga_model_save(small, "damaged"));
    assert_fails(trga_model_load(model, "damaged"), TRGA_ERROR_INVALID, "no scale");
    assert_null(trga_model_metadata(model, "triga.quantization"));
    trga_tensor_free(zeros);
    trga_model_free(small);
    trga_model_free(model);
    free_pictures(&p);
}

TEST(ranges_clip_a_tail_as_their_method_says) {
    static histogram h;
    for (int i = 0; i < 100000; i++) { /* the quantiles of an exponential distribution */
        histogram_add(&h, &(float){(i % 2 == 0 ? 1.0F : -1.0F) * logf(((float)i + 0.5F) / 1e5F)},
                      1);
    }
    assert_close(histogram_range(&h, TRGA_RANGES_MIN_MAX, 0, 127), log(2e5), 1e-6);
    assert_close(histogram_range(&h, TRGA_RANGES_PERCENTILE, 99, 127), log(100), 0.01);
    /* The error 2 exp(-r) + (r / 7)^2 / 12 is least where r exp(r) is 588. */
    assert_close(histogram_range(&h, TRGA_RANGES_MSE, 0, 7), 4.81, 0.05);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(static_activations_stay_bytes_through_residuals_and_pools),
        SCRATCH_TEST(static_activations_stay_bytes_through_depthwise_layers_and_clamps),
        SCRATCH_TEST(every_placement_gives_the_same_result),
        SCRATCH_TEST(a_tied_language_model_generates_alike_when_divided),
        SCRATCH_TEST(a_model_takes_the_quantization_of_what_it_loads),
        SCRATCH_TEST(a_static_file_of_format_version_1_opens_and_predicts),
        SCRATCH_TEST(a_budget_leaves_just_the_sensitive_layer_in_float),
        SCRATCH_TEST(pruning_holds_on_every_placement_and_through_quantization),
        SCRATCH_TEST(aware_training_is_the_same_on_data_parallel_devices),
        SCRATCH_TEST(prepared_weights_follow_the_model_and_give_way_to_a_limit),
        SCRATCH_TEST(what_cannot_be_done_is_refused_with_the_reason),
        SCRATCH_TEST(ranges_clip_a_tail_as_their_method_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
