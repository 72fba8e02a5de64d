#include <string.h>

#include "base/half.h"
#include "base/text.h"
#include "support/models.h"

static void build(trga_graph *g) {
    trga_value *x = trga_embedding(trga_input(g, "ids", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), "words",
                                   5, 64, NULL);
    x = trga_layer_norm(trga_relu(trga_linear(x, "fc", 64, NULL)), "norm", NULL);
    trga_output(trga_softmax(trga_batch_norm(x, "bn", NULL), 1), "y");
}

typedef struct listing {
    char chars[1000];
} listing;

static bool note(const trga_op_info *op, void *user) {
    listing *list = user;
    if (op->shape.dims[0] == TRGA_BATCH ? strcmp(op->name, "reshape") != 0
                                        : strcmp(op->name, "round") == 0) {
        text_append(list->chars, sizeof list->chars, "%s:%s ", op->name,
                    trga_dtype_name(op->output));
    }
    return true;
}

static void assert_ops(trga_model *model, trga_precision precision, trga_level level,
                       const char *expected) {
    assert_ok(trga_model_set_precision(model, precision,
                                       TRGA_OPTIONS(trga_precision_options, .level = level)));
    listing list = {""};
    assert_ok(trga_model_list_ops(model, note, &list));
    assert_string_equal(list.chars, expected);
}

TEST(each_level_stores_what_it_says) {
    trga_model *model = make_model(build, "cpu", 1);
    assert_ops(model, TRGA_PRECISION_BF16, TRGA_O1,
               "embedding:F32 cast:BF16 matmul:BF16 add:BF16 relu:BF16 layer_norm:BF16 "
               "normalize:BF16 softmax:F32 ");
    assert_ops(model, TRGA_PRECISION_FP16, TRGA_O2,
               "embedding:F16 matmul:F16 round:F32 add:F16 relu:F16 round:F32 round:F32 "
               "layer_norm:F16 normalize:F16 softmax:F16 cast:F32 ");
    assert_ops(
        model, TRGA_PRECISION_FP32, 0,
        "embedding:F32 matmul:F32 add:F32 relu:F32 layer_norm:F32 normalize:F32 softmax:F32 ");
    trga_model_free(model);
}

TEST(a_layer_keeps_its_own_precision) {
    trga_model *model = make_model(build, "cpu", 1);
    assert_ok(trga_model_set_layer_precision(model, "f*", TRGA_PRECISION_FP32));
    assert_ok(trga_model_set_layer_precision(model, "norm", TRGA_PRECISION_BF16));
    assert_ops(
        model, TRGA_PRECISION_FP16, TRGA_O1,
        "embedding:F32 matmul:F32 add:F32 relu:F32 layer_norm:BF16 normalize:F16 softmax:F32 ");
    assert_fails(trga_model_set_layer_precision(model, "head", TRGA_PRECISION_FP32),
                 TRGA_ERROR_INVALID, "no layer matches 'head'");
    trga_model_free(model);
}

static uint64_t parameter_bytes(const trga_model *model) {
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    assert_ok(trga_model_memory(&plan, model));
    return plan.parameters;
}

TEST(only_o3_gives_up_the_master_weights) {
    trga_model *model = make_model(build, "cpu:0-1", 1);
    float weight = parameter_at(model, "fc.weight", 7);
    uint64_t wide = parameter_bytes(model);
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_FP16,
                                       TRGA_OPTIONS(trga_precision_options, .level = TRGA_O2)));
    assert_true(parameter_at(model, "fc.weight", 7) == weight);
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_FP16,
                                       TRGA_OPTIONS(trga_precision_options, .level = TRGA_O3)));
    size_t statistics = 2 * sizeof(float[2][64]); /* on both devices */
    assert_int_equal(parameter_bytes(model), (wide - statistics) / 2 + statistics);
    assert_ok(trga_model_to(model, "reference", NULL));
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_FP32, NULL));
    assert_true(parameter_at(model, "fc.weight", 7) == f16_to_float(f16_from_float(weight)));
    assert_int_equal(parameter_bytes(model), wide / 2);
    trga_model_free(model);
}

/* The clamp takes every activation to its bound, which BF16 then rounds to 8. */
static void build_saturated(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    x = trga_clamp(trga_linear(x, "fc", 1, NULL), 7.999, 16);
    trga_loss(trga_mean(x, TRGA_ALL_AXES, false));
}

TEST(no_gradient_passes_a_bound_that_is_rounded) {
    trga_model *model = make_model(build_saturated, "cpu", 1);
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_BF16, NULL));
    float weight = parameter_at(model, "fc.weight", 0);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 1;
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    trga_tensor *x = make_tensor("cpu:0", TRGA_F32, TRGA_SHAPE(1, 1), &(float){1});
    trga_step_result step = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_step(&step, trainer, &x, 1));
    assert_true(step.loss == 8 && parameter_at(model, "fc.weight", 0) == weight);
    trga_tensor_free(x);
    trga_trainer_free(trainer);
    trga_model_free(model);
}

TEST(bad_requests_are_refused) {
    trga_model *model = make_model(build_classifier, "cpu", 1);
    assert_fails(trga_model_set_precision(model, (trga_precision)9, NULL), TRGA_ERROR_INVALID,
                 "not a trga_precision");
    assert_fails(trga_model_set_precision(model, TRGA_PRECISION_FP32,
                                          TRGA_OPTIONS(trga_precision_options, .level = TRGA_O2)),
                 TRGA_ERROR_INVALID, "FP32 has none");
    trga_trainer *trainer = NULL;
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.loss_scale = 0.5;
    assert_fails(trga_trainer_create(&trainer, model, &recipe), TRGA_ERROR_INVALID,
                 "the loss scale is 0.5");
    recipe.loss_scale = 0;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    assert_fails(trga_model_set_precision(model, TRGA_PRECISION_BF16, NULL), TRGA_ERROR_INVALID,
                 "while it has a trainer");
    trga_trainer_free(trainer);
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_level_stores_what_it_says),
        cmocka_unit_test(a_layer_keeps_its_own_precision),
        cmocka_unit_test(only_o3_gives_up_the_master_weights),
        cmocka_unit_test(no_gradient_passes_a_bound_that_is_rounded),
        cmocka_unit_test(bad_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
