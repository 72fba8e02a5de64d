/* Models: new weights, moving, predicting, and memory. */
#include <math.h>

#include "support/models.h"

enum { WIDE = 400 };

static void build_wide(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, WIDE));
    trga_output(trga_linear(x, "fc", 100, NULL), "y");
}

typedef struct moments {
    double mean, deviation, largest;
} moments;

static moments moments_of(trga_model *model, const char *name) {
    static float data[WIDE * 100];
    trga_tensor *tensor = NULL;
    assert_ok(trga_model_get(&tensor, model, name));
    size_t count = trga_tensor_bytes(tensor) / sizeof(float);
    assert_ok(trga_tensor_read(tensor, data, count * sizeof(float)));
    trga_tensor_free(tensor);
    moments m = {0};
    for (size_t i = 0; i < count; i++) {
        m.mean += data[i] / (double)count;
        m.deviation += (double)data[i] * data[i] / (double)count;
        m.largest = fmax(m.largest, fabsf(data[i]));
    }
    m.deviation = sqrt(m.deviation);
    return m;
}

TEST(layers_start_uniform_within_one_over_the_root_of_their_fan_in) {
    trga_model *model = make_model(build_wide, "cpu", 1);
    moments weight = moments_of(model, "fc.weight");
    assert_close(weight.largest, 1 / sqrt(WIDE), 1e-3);
    assert_close(weight.deviation, 1 / sqrt(3 * WIDE), 1e-2);
    assert_true(fabs(weight.mean) < 0.02 * weight.deviation);
    assert_close(moments_of(model, "fc.bias").largest, 1 / sqrt(WIDE), 0.1);
    trga_model_free(model);
}

TEST(normal_initialization_zeroes_the_biases) {
    trga_graph *g = NULL;
    trga_model *model = NULL;
    assert_ok(trga_graph_create(&g));
    build_wide(g);
    assert_ok(trga_model_create(&model, g, TRGA_OPTIONS(trga_model_options, .init_std = 0.01)));
    moments weight = moments_of(model, "fc.weight");
    assert_close(weight.deviation, 0.01, 2e-2);
    assert_true(weight.largest > 0.035); /* a uniform one would end at 0.017 */
    assert_true(moments_of(model, "fc.bias").largest == 0);
    trga_model_free(model);
    trga_graph_free(g);
}

TEST(new_weights_depend_on_the_seed_and_not_on_the_devices) {
    trga_model *one = make_model(build_classifier, "cpu", 1);
    trga_model *many = make_model(build_classifier, "reference:0-2", 1);
    trga_set_seed(1);
    trga_model *other = make_model(build_classifier, "cpu", 1);
    trga_set_seed(0);
    assert_true(weight_distance(one, many) == 0);
    assert_true(weight_distance(one, other) > 0.5);
    trga_model_free(one);
    trga_model_free(many);
    trga_model_free(other);
}

static void build_affine(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 2));
    trga_value *shift = trga_input(g, "shift", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    x = trga_mul(x, trga_constant(g, TRGA_SHAPE(2), (float[]){1, 10}));
    x = trga_mul(x, trga_parameter(g, "scale", TRGA_SCALAR, TRGA_INIT_CONSTANT, 1));
    trga_output(trga_add(trga_dropout(x, 0.5), shift), "y");
    trga_output(shift, "shift");
}

static void check_affine(trga_model *model, const char *from, const char *to, int64_t rows,
                         float scale) {
    const float x[5][2] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}, {9, 10}};
    const float shift[5] = {100, 200, 300, 400, 500};
    trga_tensor *inputs[] = {make_tensor(from, TRGA_F32, TRGA_SHAPE(rows, 2), x),
                             make_tensor(from, TRGA_F32, TRGA_SHAPE(rows, 1), shift)};
    trga_tensor *outputs[2];
    assert_ok(trga_model_predict(outputs, 2, model, inputs, 2, to));
    assert_string_equal(trga_tensor_device(outputs[0]), to != NULL ? to : from);
    float y[5][2];
    float echo[5];
    assert_ok(trga_tensor_read(outputs[0], y, (size_t)rows * sizeof y[0]));
    assert_ok(trga_tensor_read(outputs[1], echo, (size_t)rows * sizeof echo[0]));
    for (int64_t row = 0; row < rows; row++) {
        assert_close(y[row][0], scale * x[row][0] + shift[row], 0);
        assert_close(y[row][1], scale * x[row][1] * 10 + shift[row], 0);
        assert_close(echo[row], shift[row], 0);
    }
    for (int i = 0; i < 2; i++) {
        trga_tensor_free(inputs[i]);
        trga_tensor_free(outputs[i]);
    }
}

TEST(prediction_scatters_rows_and_gathers_them_in_order_without_dropout) {
    trga_model *model = make_model(build_affine, "cpu:0-2", 2);
    for (int64_t rows = 0; rows <= 5; rows++) {
        check_affine(model, "cpu:1", NULL, rows, 1);
        check_affine(model, "cpu:0", "cpu:7", rows, 1);
        check_affine(model, "cpu:2", "reference:0", rows, 1);
    }
    trga_model_free(model);
}

TEST(a_model_moves_in_place_with_its_weights) {
    trga_model *model = make_model(build_affine, "cpu", 1);
    trga_tensor *scale = make_tensor("cpu", TRGA_F64, TRGA_SCALAR, &(double){3});
    assert_ok(trga_model_set(model, "scale", scale));
    check_affine(model, "cpu:0", NULL, 5, 3);
    assert_ok(trga_model_to(model, "reference:2,5", NULL));
    assert_string_equal(trga_model_device(model, 1), "reference:5");
    assert_null(trga_model_device(model, 2));
    check_affine(model, "reference:5", NULL, 5, 3);
    assert_fails(trga_model_to(model, "cpu:9-3", NULL), TRGA_ERROR_INVALID, "backwards");
    check_affine(model, "reference:2", NULL, 4, 3);
    trga_tensor_free(scale);
    trga_model_free(model);
}

static void check_refused(trga_model *model, trga_tensor *x, trga_tensor *shift, trga_status status,
                          const char *words) {
    trga_tensor *outputs[2];
    assert_fails(trga_model_predict(outputs, 2, model, (trga_tensor *[]){x, shift},
                                    shift != NULL ? 2 : 1, NULL),
                 status, words);
    assert_null(outputs[0]);
    trga_tensor_free(x);
    trga_tensor_free(shift);
}

static trga_tensor *zeros(const char *device, int64_t rows, int64_t columns) {
    return make_tensor(device, TRGA_F32, TRGA_SHAPE(rows, columns), NULL);
}

TEST(mixed_devices_and_wrong_shapes_are_named) {
    trga_model *model = make_model(build_affine, "cpu:0-1", 1);
    check_refused(model, zeros("cpu:2", 3, 2), zeros("cpu:2", 3, 1), TRGA_ERROR_DEVICE,
                  "'x' is on cpu:2 but the model is on cpu:0, cpu:1");
    check_refused(model, zeros("cpu:0", 3, 2), zeros("cpu:1", 3, 1), TRGA_ERROR_DEVICE,
                  "'x' is on cpu:0 but 'shift' is on cpu:1");
    check_refused(model, zeros("cpu", 3, 5), zeros("cpu", 3, 1), TRGA_ERROR_INVALID,
                  "'x' must be F32 [batch, 2], but is F32 [3, 5]");
    check_refused(model, zeros("cpu", 3, 2), zeros("cpu", 4, 1), TRGA_ERROR_INVALID,
                  "'x' has 3 rows but 'shift' has 4");
    check_refused(model, zeros("cpu", 3, 2), NULL, TRGA_ERROR_INVALID, "takes 2 tensors");
    trga_model_free(model);
}

static void build_huge(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1 << 22));
    trga_loss(trga_mean(trga_linear(x, "fc", 1 << 22, NULL), TRGA_ALL_AXES, false));
}

TEST(a_model_too_large_can_be_described_but_not_trained) {
    trga_model *model = make_model(build_huge, "cpu", 1);
    assert_int_equal(trga_model_layer(model, 0)->parameters, (INT64_C(1) << 44) + (1 << 22));
    trga_trainer *trainer = NULL;
    assert_fails(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_ADAM),
                 TRGA_ERROR_MEMORY,
                 "parameters 64.0 TiB, gradients 64.0 TiB, optimizer state 128.0 TiB");
    trga_tensor *weight = NULL;
    assert_fails(trga_model_get(&weight, model, "fc.weight"), TRGA_ERROR_MEMORY,
                 "cpu:0 needs 64.0 TiB");
    trga_model_free(model);
}

TEST(micro_batches_bring_a_batch_under_the_memory_limit) {
    trga_model *model = make_model(build_classifier, "cpu", 1);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 8192;
    trga_device_options options = {
        .size = sizeof options, .threads = 1, .micro_batches = 1, .memory_limit = 6 << 20};
    trga_trainer *trainer = NULL;
    assert_ok(trga_model_to(model, "cpu", &options));
    assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_MEMORY,
                 "more micro-batches");
    options.micro_batches = 16;
    assert_ok(trga_model_to(model, "cpu", &options));
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    assert_ok(trga_model_memory(&plan, model));
    assert_in_range(plan.total, 8192 * sizeof(float) * PICTURE_SIZE, options.memory_limit);
    assert_fails(trga_model_to(model, "cpu:1", NULL), TRGA_ERROR_INVALID, "while it has a trainer");
    trga_model_free(model);
    trga_trainer_free(trainer);
}

static void build_shares(trga_graph *g) {
    trga_output(trga_softmax(trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1)), 0), "y");
}

/* Predicts for `rows` of zeros, and returns the first element. */
static float predict_zeros(trga_model *model, int64_t rows) {
    static float y[4096];
    trga_shape shape = trga_model_input(model, 0)->shape;
    shape.dims[0] = rows;
    trga_tensor *input = make_tensor(trga_model_device(model, 0), TRGA_F32, shape, NULL);
    trga_tensor *output = NULL;
    assert_ok(trga_model_predict(&output, 1, model, &input, 1, NULL));
    assert_true(trga_tensor_bytes(output) <= sizeof y);
    assert_ok(trga_tensor_read(output, y, trga_tensor_bytes(output)));
    trga_tensor_free(input);
    trga_tensor_free(output);
    return y[0];
}

/* Rank 0 has two rows of both batches. */
TEST(batches_of_different_sizes_do_not_share_a_program) {
    trga_model *model = make_model(build_shares, "cpu:0-1", 1);
    assert_close(predict_zeros(model, 4), 1.0 / 4, 1e-6);
    assert_close(predict_zeros(model, 3), 1.0 / 3, 1e-6);
    trga_model_free(model);
}

/* The sum of a matrix and its transpose, where the transpose is a view of the same bytes. */
static void build_symmetric(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 1, 1));
    trga_value *p = trga_sin(trga_parameter(g, "p", TRGA_SHAPE(1, 96, 96, 1), TRGA_INIT_NORMAL, 1));
    p = trga_add(p, trga_reshape(trga_transpose(p, 1, 2), TRGA_SHAPE(96, 96, 1)));
    p = trga_abs(trga_sub(p, trga_transpose(p, 1, 2)));
    trga_output(trga_add(x, trga_amax(p, TRGA_ALL_AXES, false)), "asymmetry");
}

TEST(a_value_is_not_overwritten_while_a_view_of_it_is_read) {
    trga_model *model = make_model(build_symmetric, "reference", 1);
    assert_close(predict_zeros(model, 1), 0, 0);
    trga_model_free(model);
}

static void build_square(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 256));
    x = trga_mean(trga_linear(x, "fc", 256, NULL), 1, true);
    trga_output(x, "y");
    trga_loss(trga_mean(x, TRGA_ALL_AXES, false));
}

/* The weights take 1/4 MiB, the prediction 1.5 MiB, and Adam with its gradients 3/4 MiB. */
TEST(memory_held_for_an_earlier_batch_is_given_up_when_needed) {
    trga_model *model = make_model(build_square, "reference", 1);
    assert_ok(trga_model_to(model, "reference",
                            TRGA_OPTIONS(trga_device_options, .memory_limit = 2 << 20)));
    predict_zeros(model, 768);
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_ADAM));
    trga_trainer_free(trainer);
    predict_zeros(model, 768);
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_start_uniform_within_one_over_the_root_of_their_fan_in),
        cmocka_unit_test(normal_initialization_zeroes_the_biases),
        cmocka_unit_test(new_weights_depend_on_the_seed_and_not_on_the_devices),
        cmocka_unit_test(prediction_scatters_rows_and_gathers_them_in_order_without_dropout),
        cmocka_unit_test(a_model_moves_in_place_with_its_weights),
        cmocka_unit_test(mixed_devices_and_wrong_shapes_are_named),
        cmocka_unit_test(a_model_too_large_can_be_described_but_not_trained),
        cmocka_unit_test(micro_batches_bring_a_batch_under_the_memory_limit),
        cmocka_unit_test(batches_of_different_sizes_do_not_share_a_program),
        cmocka_unit_test(a_value_is_not_overwritten_while_a_view_of_it_is_read),
        cmocka_unit_test(memory_held_for_an_earlier_batch_is_given_up_when_needed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
