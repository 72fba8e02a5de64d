/* A model that was imported from ONNX, whose settings hold its graph. */
#include "formats/onnx/onnx.h"

#include "models/blueprint.h"

static trga_status check_text(const json_t *value) {
    return json_is_string(value) ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "must be text");
}

static trga_status check_count(const json_t *value) {
    return json_is_integer(value) ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "must be a whole number");
}

static trga_value *import(trga_graph *graph, const blueprint *b) {
    const char *head = json_string_value(json_object_get(b->settings, "head"));
    bool resizes = head[0] != '\0' && b->outputs > 0;
    return onnx_translate(graph, json_string_value(json_object_get(b->settings, "outline")),
                          &(onnx_sizes){b->input_shape, resizes ? head : NULL, b->outputs,
                                        b->task == TRGA_TASK_REGRESSION});
}

const architecture onnx_architecture = {
    .name = ONNX_ARCHITECTURE,
    .settings = SETTINGS({"head", check_text, "\"\""}, {"vocab_size", check_count, "0"},
                         {"outline", check_text, "\"\""}),
    .import = import,
};
