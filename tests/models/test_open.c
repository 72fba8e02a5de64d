#include "base/file.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "formats/safetensors_files.h"
#include "runtime/model.h"

#define OPTIONS(...) TRGA_OPTIONS(trga_model_options, __VA_ARGS__)

static void assert_parameters(const char *name, const trga_model_options *options,
                              const char *expected) {
    trga_model *model = NULL;
    char list[500] = "";
    assert_ok(trga_model_open(&model, name, options));
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        const trga_tensor_info *p = trga_model_parameter(model, i);
        text_append(list, sizeof list, "%s%s ", p->name, shape_text(&p->shape).chars);
    }
    assert_string_equal(list, expected);
    trga_model_free(model);
}

static void assert_refused(const char *name, const trga_model_options *options, trga_status status,
                           const char *words) {
    trga_model *model = NULL;
    assert_fails(trga_model_open(&model, name, options), status, words);
    assert_null(model);
}

TEST(parameters_have_the_names_and_shapes_of_pytorchs) {
    assert_parameters("lenet", NULL,
                      "conv1.weight[20, 1, 3, 3] conv1.bias[20] conv2.weight[50, 20, 5, 5] "
                      "conv2.bias[50] fc1.weight[128, 800] fc1.bias[128] fc2.weight[10, 128] "
                      "fc2.bias[10] ");
    assert_parameters("linear", OPTIONS(.task = TRGA_TASK_REGRESSION),
                      "weight[512, 1024] bias[512] ");
    assert_parameters(
        "mlp", OPTIONS(.input_shape = {2, {2, 3}}, .outputs = 4, .config = "{\"hidden\": [5]}"),
        "fc1.weight[5, 6] fc1.bias[5] fc2.weight[4, 5] fc2.bias[4] ");
}

TEST(bad_names_configs_and_sizes_are_refused) {
    static const char *const configs[][2] = {
        {"{\"hiden\": [3]}", "no setting \"hiden\"; this model has \"hidden\", \"dropout\""},
        {"{\"hidden\": 3}", "\"hidden\" must be a list"},
        {"{\"hidden\": [0]}", "\"hidden\" must be a list"},
        {"{\"hidden\": [2.5]}", "\"hidden\" must be a list"},
        {"{\"hidden\": [1000000000000]}", "from 1 to 16777216"},
        {"{\"dropout\": 1.5}", "\"dropout\" must be a number from 0 to 1"},
        {"{\"dropout\": \"0\"}", "\"dropout\" must be a number"},
        {"{\"dropout\": 0,}", "not valid JSON"},
        {"[]", "must be a JSON object"},
    };
    for (int i = 0; i < COUNT_OF(configs); i++) {
        assert_refused("mlp", OPTIONS(.config = configs[i][0]), TRGA_ERROR_INVALID, configs[i][1]);
    }
    assert_refused("lennet", NULL, TRGA_ERROR_INVALID, "lenet, linear, mlp");
    assert_refused("runs/absent", NULL, TRGA_ERROR_IO, "runs/absent: cannot open");
    assert_refused("lenet", OPTIONS(.input_shape = {3, {1, 8, 8}}), TRGA_ERROR_INVALID,
                   "[1, 8, 8]");
    assert_refused("linear", OPTIONS(.outputs = -1), TRGA_ERROR_INVALID, "-1 outputs");
    assert_refused("linear", OPTIONS(.task = TRGA_TASK_REGRESSION, .label_smoothing = 0.1),
                   TRGA_ERROR_INVALID, "smooth");
}

TEST(a_model_too_large_for_memory_is_described_but_not_allocated) {
    trga_model *model = NULL;
    assert_ok(
        trga_model_open(&model, "mlp", OPTIONS(.config = "{\"hidden\": [9000000, 9000000]}")));
    assert_int_equal(trga_model_parameter(model, 2)->shape.dims[1], 9000000);
    assert_fails(trga_model_save(model, "file"), TRGA_ERROR_MEMORY, "TiB");
    assert_int_equal(scratch_count("."), 0);
    trga_model_free(model);
}

TEST(a_saved_model_reopens_and_saves_the_same_bytes) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(
        &model, "lenet",
        OPTIONS(.input_shape = {3, {3, 16, 20}}, .outputs = 2, .config = "{\"dropout\": 0.1}")));
    assert_ok(trga_model_set_metadata(model, "note", "kept"));
    assert_ok(model_set_class_names(model, (const char *[]){"\"no\"", "sí"}));
    assert_ok(folder_make("run"));
    assert_ok(trga_model_save(model, "run/model.safetensors"));
    trga_model_free(model);

    trga_set_seed(1);
    assert_ok(trga_model_open(&model, "run", NULL));
    assert_contains(trga_model_metadata(model, "triga.config"), "{\"dropout\":0.1}");
    assert_ok(trga_model_save(model, "again"));
    trga_model_free(model);
    size_t sizes[2];
    const char *first = scratch_read("run/model.safetensors", &sizes[0]);
    const char *second = scratch_read("again", &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(first, second, sizes[0]);

    assert_refused("run", OPTIONS(.config = "{}"), TRGA_ERROR_INVALID, "has its config already");
    assert_refused("run", OPTIONS(.init_std = 1), TRGA_ERROR_INVALID, "has its weights already");
}

#define SAVED(name, config)                                                                        \
    "{'__metadata__':{'triga.format_version':'1','triga.architecture':'" name                      \
    "','triga.config':'{" config "}'}}"

TEST(a_file_that_cannot_be_rebuilt_says_what_to_do) {
    write_safetensors("file", "{}", NULL, 0);
    assert_refused("file", NULL, TRGA_ERROR_INVALID, "--model NAME --weights file");
    write_safetensors("file", "{'__metadata__':{'triga.format_version':'1'}}", NULL, 0);
    assert_refused("file", NULL, TRGA_ERROR_INVALID, "trga_model_load");
    write_safetensors("file", SAVED("future", ""), NULL, 0);
    assert_refused("file", NULL, TRGA_ERROR_UNSUPPORTED, "\"future\"");
    write_safetensors("file", SAVED("mlp", "`outputs`:2"), NULL, 0);
    assert_refused("file", NULL, TRGA_ERROR_INVALID, "triga.config");
    write_safetensors(
        "file",
        SAVED("linear",
              "`input_shape`:[9000000],`outputs`:9000000,`task`:`regression`,`settings`:{}"),
        NULL, 0);
    assert_refused("file", NULL, TRGA_ERROR_INVALID, "missing weight [9000000, 9000000]");
}

/* Never rewrite this file: it stands for those that people have saved. It has
 * fc1 = [[1, 2], [-3, 4]] x + [0.5, -9] and fc2 = [[2, 1], [-1, 5]] x + [0, 1]. */
TEST(a_file_of_format_version_1_opens_and_predicts) {
    trga_model *model = NULL;
    trga_tensor *x = NULL;
    trga_tensor *y = NULL;
    float logits[2];
    assert_ok(trga_model_open(&model, TRIGA_TESTS_FOLDER "/models/version-1.safetensors", NULL));
    assert_string_equal(trga_model_class_name(model, 1), "café");
    assert_contains(trga_model_metadata(model, "triga.preprocessing"), "\"divide_by\":255");
    assert_ok(trga_tensor_create(&x, trga_model_device(model, 0), TRGA_F32, TRGA_SHAPE(1, 1, 1, 2),
                                 (const float[]){1, 2}));
    assert_ok(trga_model_predict(&y, 1, model, &x, 1, NULL));
    assert_ok(trga_tensor_read(y, logits, sizeof logits));
    assert_true(logits[0] == 11 && logits[1] == -4.5F);
    trga_tensor_free(x);
    trga_tensor_free(y);
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(parameters_have_the_names_and_shapes_of_pytorchs),
        SCRATCH_TEST(bad_names_configs_and_sizes_are_refused),
        SCRATCH_TEST(a_model_too_large_for_memory_is_described_but_not_allocated),
        SCRATCH_TEST(a_saved_model_reopens_and_saves_the_same_bytes),
        SCRATCH_TEST(a_file_that_cannot_be_rebuilt_says_what_to_do),
        SCRATCH_TEST(a_file_of_format_version_1_opens_and_predicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
