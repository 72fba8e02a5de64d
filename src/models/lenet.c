/* The LeNet variant of Dive into Deep Learning, section 13.5. */
#include "models/architecture.h"

static trga_value *forward(trga_value *x, int64_t outputs, const json_t *settings) {
    x = trga_avg_pool2d(trga_relu(trga_conv2d(x, "conv1", 20, 3, NULL)), 2, NULL);
    x = trga_avg_pool2d(trga_relu(trga_conv2d(x, "conv2", 50, 5, NULL)), 2, NULL);
    x = trga_relu(trga_linear(trga_flatten(x, 1), "fc1", 128, NULL));
    x = trga_dropout(x, setting_number(settings, "dropout"));
    return trga_linear(x, "fc2", outputs, NULL);
}

const architecture lenet_architecture = {
    .name = "lenet",
    .input_name = "image",
    .usual_input = {3, {1, 28, 28}},
    .usual_outputs = 10,
    .settings = SETTINGS({"dropout", check_probability, "0"}),
    .forward = forward,
};
