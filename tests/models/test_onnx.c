/* Imported models: one that was saved keeps its meaning, and a damaged graph does no harm. */
#include <math.h>
#include <string.h>

#include "formats/model_file.h"
#include "formats/onnx/onnx.h"
#include "support/random.h"
#include "support/scratch.h"

/* A DistilBERT of one narrow layer, from PyTorch's TorchScript exporter at opset 14. */
#define SAVED TRIGA_TESTS_FOLDER "/models/onnx-1.safetensors"

TEST(a_saved_import_gives_the_logits_of_its_module) {
    static const int64_t rows[][4] = {{3, 1, 4, 9}, {1, 1, 1, 0}};
    static const float pytorchs[] = {-0.835158F, -1.410099F};
    trga_model *model = NULL;
    trga_tensor *inputs[2] = {NULL};
    trga_tensor *output = NULL;
    float logits[2];
    assert_ok(trga_model_open(&model, SAVED, NULL));
    for (int i = 0; i < 2; i++) {
        assert_ok(trga_tensor_create(&inputs[i], trga_model_device(model, 0), TRGA_I64,
                                     TRGA_SHAPE(1, 4), rows[i]));
    }
    assert_ok(trga_model_predict(&output, 1, model, inputs, 2, NULL));
    assert_ok(trga_tensor_read(output, logits, sizeof logits));
    for (int i = 0; i < 2; i++) {
        assert_true(fabsf(logits[i] - pytorchs[i]) < 1e-5F);
        trga_tensor_free(inputs[i]);
    }
    trga_tensor_free(output);
    trga_model_free(model);
}

TEST(a_damaged_graph_is_translated_or_refused) {
    static const char digits[] = "AAAABCDEIQgw/";
    enum { TRIALS = 400 };
    trga_weights *file = NULL;
    assert_ok(trga_weights_open(&file, SAVED));
    json_t *config = json_loads(trga_weights_metadata(file, MODEL_KEY_CONFIG), 0, NULL);
    char *outline = memory_copy_string(
        json_string_value(json_object_get(json_object_get(config, "settings"), "outline")));
    rng r = {.seed = 1};
    int translated = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        char *digit = outline + rng_int(&r, 0, (int64_t)strlen(outline) - 1);
        char before = *digit;
        *digit = digits[rng_int(&r, 0, (int64_t)strlen(digits) - 1)];
        trga_graph *graph = NULL;
        assert_ok(trga_graph_create(&graph));
        bool made = onnx_translate(graph, outline, &(onnx_sizes){.head = NULL}) != NULL;
        assert_true(made == (trga_graph_status(graph) == TRGA_OK));
        translated += made;
        trga_graph_free(graph);
        *digit = before;
    }
    assert_in_range(translated, 1, TRIALS - 1);
    memory_free(outline);
    json_decref(config);
    trga_weights_free(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_saved_import_gives_the_logits_of_its_module),
        SCRATCH_TEST(a_damaged_graph_is_translated_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
