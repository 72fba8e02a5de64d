/* Saving and loading the weights of a linear model from 2 inputs to 1 output. */
#include "base/numbers.h"
#include "formats/safetensors_files.h"
#include "runtime/model.h"

#define F32(name, shape, offsets)                                                                  \
    "'" name "':{'dtype':'F32','shape':[" shape "],'data_offsets':[" offsets "]}"
#define FITTING F32("weight", "1,2", "0,8") "," F32("bias", "1", "8,12")

static const float known[] = {1, -2.5F, 0.5F};

static trga_model *known_model(void) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(
        &model, "linear", TRGA_OPTIONS(trga_model_options, .input_shape = {1, {2}}, .outputs = 1)));
    write_safetensors("known", "{" FITTING "}", known, sizeof known);
    assert_ok(trga_model_load(model, "known"));
    return model;
}

static void assert_weights(trga_model *model, const float *expected) {
    float actual[3];
    assert_ok(model_read_parameter(model, 0, actual));
    assert_ok(model_read_parameter(model, 1, actual + 2));
    assert_memory_equal(actual, expected, sizeof actual);
}

TEST(wrapped_names_and_other_float_types_load) {
    trga_model *model = known_model();
    write_safetensors(
        "file",
        "{'module._orig_mod.bias':{'dtype':'F64','shape':[1],'data_offsets':[0,8]},"
        "'_orig_mod.module.weight':{'dtype':'F16','shape':[1,2],'data_offsets':[8,12]}}",
        "\0\0\0\0\0\0\x08\x40\0\x40\0\xBC", 12);
    assert_ok(trga_model_load(model, "file"));
    assert_weights(model, (const float[]){2, -1, 3});
    trga_model_free(model);
}

TEST(a_file_that_does_not_fit_is_explained_and_changes_nothing) {
    static const char *const cases[][2] = {
        {"{" F32("weight", "2,1", "0,8") "," F32("b", "1", "8,12") "}",
         "it has weight [2, 1] where the model has [1, 2]; missing bias [1]; unexpected b [1]; "},
        {"{" FITTING "," F32("module.bias", "0", "12,12") "}", "module.bias [0] (twice)"},
        {"{" F32("weight", "1,2",
                 "0,8") ",'bias':{'dtype':'I32','shape':[1],'data_offsets':[8,12]}}",
         "bias [1] as I32"},
        {"{" FITTING ",'__metadata__':{'triga.format_version':'1','note':'theirs',"
         "'triga.class_names':'[`a`,`b`]'}}",
         "names 2 classes, and the model has 1"},
        {"{" FITTING ",'__metadata__':{'triga.format_version':'one'}}", "damaged"},
    };
    trga_model *model = known_model();
    assert_ok(trga_model_set_metadata(model, "note", "ours"));
    for (int i = 0; i < COUNT_OF(cases); i++) {
        write_safetensors("file", cases[i][0], NULL, 12);
        assert_fails(trga_model_load(model, "file"), TRGA_ERROR_INVALID, cases[i][1]);
        assert_weights(model, known);
        assert_string_equal(trga_model_metadata(model, "note"), "ours");
    }
    trga_model_free(model);
}

TEST(a_long_list_of_mismatches_is_counted) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(
        &model, "mlp",
        TRGA_OPTIONS(
            trga_model_options,
            .config = "{\"hidden\": [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]}")));
    write_safetensors("file", "{" FITTING "}", NULL, 12);
    assert_fails(trga_model_load(model, "file"), TRGA_ERROR_INVALID, "missing fc1.weight [1, 784]");
    assert_message(" more; unexpected weight [1, 2], bias [1]");
    trga_model_free(model);
}

TEST(a_newer_format_is_refused_but_can_be_listed) {
    trga_model *model = known_model();
    trga_weights *file = NULL;
    write_safetensors("file", "{" FITTING ",'__metadata__':{'triga.format_version':'2'}}", NULL,
                      12);
    assert_fails(trga_model_load(model, "file"), TRGA_ERROR_UNSUPPORTED, "upgrade triga");
    assert_ok(trga_weights_open(&file, "file"));
    trga_weights_free(file);
    trga_model_free(model);
}

TEST(saving_writes_the_documented_file) {
    trga_model *model = known_model();
    assert_ok(model_set_class_names(model, (const char *[]){"é"}));
    assert_ok(trga_model_set_metadata(model, "note", "text"));
    assert_fails(trga_model_set_metadata(model, "note", "caf\xE9"), TRGA_ERROR_INVALID, "UTF-8");
    assert_ok(trga_model_save(model, "file"));
    size_t size = 0;
    const char *saved = scratch_read("file", &size);
    write_safetensors("expected",
                      "{'__metadata__':{'format':'pt','note':'text','triga.architecture':'linear',"
                      "'triga.class_names':'[`é`]','triga.config':'{`input_shape`:[2],`outputs`:1,"
                      "`task`:`classification`,`settings`:{}}','triga.format_version':'1'}," FITTING
                      "}",
                      NULL, 0);
    assert_contains(saved + 8, scratch_read("expected", NULL) + 8);
    assert_memory_equal(saved + size - sizeof known, known, sizeof known);
    assert_fails(trga_model_save(model, "absent/file"), TRGA_ERROR_IO, "absent/file: cannot write");
    trga_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(wrapped_names_and_other_float_types_load),
        SCRATCH_TEST(a_file_that_does_not_fit_is_explained_and_changes_nothing),
        SCRATCH_TEST(a_long_list_of_mismatches_is_counted),
        SCRATCH_TEST(a_newer_format_is_refused_but_can_be_listed),
        SCRATCH_TEST(saving_writes_the_documented_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
