/* The folder of a StableHLO export, and what is refused. tests/parity/test_xla.py runs the text. */
#include <string.h>

#include "base/file.h"
#include "formats/json.h"
#include "formats/stablehlo/lower.h"
#include "ops/elementwise.h"
#include "support/models.h"
#include "support/scratch.h"
#include "triga/export.h"

#define STABLEHLO(...)                                                                             \
    TRGA_OPTIONS(trga_export_options, .format = TRGA_EXPORT_STABLEHLO, __VA_ARGS__)

static const trga_recipe adamw = TRGA_RECIPE_ADAMW;

static void assert_entry(json_t *manifest, const char *list, int from_end, const char *expected) {
    json_t *entries = json_object_get(json_object_get(manifest, "train_step"), list);
    char *text = NULL;
    assert_ok(json_print(
        &text, json_array_get(entries, json_array_size(entries) - (size_t)from_end), JSON_COMPACT));
    assert_string_equal(text, expected);
    memory_free(text);
}

TEST(the_manifest_describes_the_step_and_the_weights_load) {
    trga_model *model = make_model(build_classifier, "cpu", 1);
    assert_ok(trga_model_export(model, "out/", STABLEHLO(.batch_size = 5, .recipe = &adamw)));
    assert_int_equal(scratch_count("."), 1);
    assert_int_equal(scratch_count("out"), 4);
    json_t *manifest = NULL;
    assert_ok(json_read_object(&manifest, "out/manifest.json", 1 << 20));
    assert_entry(manifest, "arguments", 1,
                 "{\"name\":\"label\",\"role\":\"target\",\"dtype\":\"int32\",\"shape\":[5],"
                 "\"below\":3}");
    assert_entry(manifest, "results", 3,
                 "{\"name\":\"loss\",\"role\":\"figure\",\"dtype\":\"float32\",\"shape\":[]}");
    json_decref(manifest);
    assert_ok(trga_model_load(model, "out/weights.safetensors"));
    trga_model_free(model);
}

TEST(the_text_does_not_depend_on_the_model_s_placement_or_precision) {
    trga_model *plain = make_model(build_classifier, "cpu", 1);
    trga_model *divided = make_model(build_classifier, "cpu", 1);
    assert_ok(
        trga_model_to(divided, "cpu:0-1", TRGA_OPTIONS(trga_device_options, .tensor_parallel = 2)));
    assert_ok(trga_model_set_precision(divided, TRGA_PRECISION_FP16,
                                       TRGA_OPTIONS(trga_precision_options, .level = TRGA_O3)));
    const trga_export_options *options =
        STABLEHLO(.dtype = TRGA_BF16, .batch_size = 5, .recipe = &adamw);
    assert_ok(trga_model_export(plain, "a", options));
    assert_ok(trga_model_export(divided, "b", options));
    assert_contains(scratch_read("a/train_step.mlir", NULL), "xbf16>");
    assert_int_equal(
        strcmp(scratch_read("a/train_step.mlir", NULL), scratch_read("b/train_step.mlir", NULL)),
        0);
    trga_model_free(plain);
    trga_model_free(divided);
}

TEST(an_export_replaces_an_earlier_one_and_nothing_else) {
    trga_model *model = make_model(build_classifier, "cpu", 1);
    assert_ok(trga_model_export(model, "out", STABLEHLO(.batch_size = 5, .recipe = &adamw)));
    scratch_write_text("out/notes", "mine");
    assert_ok(trga_model_export(model, "out", STABLEHLO(.batch_size = 2)));
    assert_false(path_exists("out/train_step.mlir"));
    assert_int_equal(scratch_count("out"), 4);
    assert_fails(trga_model_export(model, "out/notes", STABLEHLO(.batch_size = 2)),
                 TRGA_ERROR_INVALID, "out/notes is a file");
    scratch_write_text("other/manifest.json", "{}");
    assert_fails(trga_model_export(model, "other", STABLEHLO(.batch_size = 2)), TRGA_ERROR_INVALID,
                 "other holds manifest.json, and no StableHLO export");
    trga_model_free(model);
}

TEST(a_full_disk_leaves_things_as_they_were) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, "linear", NULL));
    assert_ok(trga_model_export(model, "old", STABLEHLO(.batch_size = 5)));
    scratch_limit_files(10000); /* which only the weights exceed */
    trga_status onto_old = trga_model_export(model, "old", STABLEHLO(.batch_size = 7));
    trga_status onto_new = trga_model_export(model, "new", STABLEHLO(.batch_size = 7));
    scratch_limit_files(-1);
    assert_int_equal(onto_old, TRGA_ERROR_IO);
    assert_fails(onto_new, TRGA_ERROR_IO, "weights.safetensors: cannot write");
    assert_int_equal(scratch_count("."), 1);
    assert_int_equal(scratch_count("old"), 3);
    assert_contains(scratch_read("old/forward.mlir", NULL), "tensor<5x512xf32>");
    trga_model_free(model);
}

TEST(what_cannot_be_exported_is_named_and_leaves_nothing) {
    trga_model *model = make_model(build_classifier, "cpu", 1);
    trga_model *bytes = NULL;
    trga_model *text = NULL;
    assert_ok(trga_model_quantize(&bytes, model, NULL));
    assert_ok(trga_model_open(&text, "gpt2-tiny", NULL));
    trga_recipe scaled = adamw;
    scaled.loss_scale = TRGA_DYNAMIC_LOSS_SCALE;
    assert_fails(trga_model_export(bytes, "out", STABLEHLO(.batch_size = 1)),
                 TRGA_ERROR_UNSUPPORTED, "INT8");
    assert_fails(trga_model_export(model, "out", STABLEHLO(.batch_size = 1, .recipe = &scaled)),
                 TRGA_ERROR_UNSUPPORTED, "no loss scale");
    assert_fails(trga_model_export(text, "out", STABLEHLO(.batch_size = 1)), TRGA_ERROR_INVALID,
                 "sequence length");
    assert_fails(trga_model_export(text, "out", STABLEHLO(.batch_size = 1, .seq_len = 999)),
                 TRGA_ERROR_INVALID, "only 256 positions");
    assert_ok(trga_model_freeze(model, "*"));
    assert_fails(trga_model_export(model, "out", STABLEHLO(.batch_size = 1, .recipe = &adamw)),
                 TRGA_ERROR_INVALID, "nothing to train");
    assert_int_equal(scratch_count("."), 0);
    trga_model_free(model);
    trga_model_free(bytes);
    trga_model_free(text);
}

TEST(each_op_without_a_rule_is_listed_once) {
    graph *g = NULL;
    assert_ok(graph_create(&g));
    value *x = emit_scalar(g, 1);
    for (int i = 0; i < 2; i++) {
        x = APPLY(&op_fake_quantize, &((scalar_pair){0, 1}), NULL, x, x);
        x = APPLY(&op_round, &(trga_dtype){TRGA_F16}, NULL, x);
    }
    assert_fails(lower_graph(&(lowering){.writer = &(hlo_writer){.value_count = 0}}, g),
                 TRGA_ERROR_UNSUPPORTED, "");
    assert_string_equal(trga_error_message(),
                        "the model has ops that StableHLO export lacks: fake_quantize, round");
    graph_free(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_manifest_describes_the_step_and_the_weights_load),
        SCRATCH_TEST(the_text_does_not_depend_on_the_model_s_placement_or_precision),
        SCRATCH_TEST(an_export_replaces_an_earlier_one_and_nothing_else),
        SCRATCH_TEST(a_full_disk_leaves_things_as_they_were),
        SCRATCH_TEST(what_cannot_be_exported_is_named_and_leaves_nothing),
        cmocka_unit_test(each_op_without_a_rule_is_listed_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
