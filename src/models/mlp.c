/* A multilayer perceptron on the flattened input. Its layers are fc1, fc2 and so on. */
#include "base/text.h"
#include "models/architecture.h"

static trga_value *layer(trga_value *x, size_t index, int64_t width) {
    char name[32] = "";
    text_append(name, sizeof name, "fc%zu", index + 1);
    return trga_linear(x, name, width, NULL);
}

static trga_value *forward(trga_value *x, int64_t outputs, const json_t *settings) {
    const json_t *hidden = json_object_get(settings, "hidden");
    x = trga_flatten(x, 1);
    for (size_t i = 0; i < json_array_size(hidden); i++) {
        x = trga_relu(layer(x, i, json_integer_value(json_array_get(hidden, i))));
        x = trga_dropout(x, setting_number(settings, "dropout"));
    }
    return layer(x, json_array_size(hidden), outputs);
}

const architecture mlp_architecture = {
    .name = "mlp",
    .input_name = "input",
    .usual_input = {3, {1, 28, 28}},
    .usual_outputs = 10,
    .settings =
        SETTINGS({"hidden", check_widths, "[256, 128]"}, {"dropout", check_probability, "0"}),
    .forward = forward,
};
