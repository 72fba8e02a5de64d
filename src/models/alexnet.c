/* AlexNet (Krizhevsky, 2014), with torchvision's structure and names. */
#include "models/architecture.h"

static trga_value *conv(trga_value *x, const char *name, int64_t channels, int kernel, int stride,
                        int padding) {
    return trga_relu(trga_conv2d(x, name, channels, kernel,
                                 TRGA_OPTIONS(trga_conv2d_options, .stride = {stride, stride},
                                              .padding = {padding, padding})));
}

static trga_value *pool(trga_value *x) {
    return trga_max_pool2d(x, 3, TRGA_OPTIONS(trga_pool2d_options, .stride = {2, 2}));
}

static trga_value *forward(trga_value *x, int64_t outputs, const json_t *settings) {
    double dropout = setting_number(settings, "dropout");
    x = pool(conv(x, "features.0", 64, 11, 4, 2));
    x = pool(conv(x, "features.3", 192, 5, 1, 2));
    x = conv(x, "features.6", 384, 3, 1, 1);
    x = conv(x, "features.8", 256, 3, 1, 1);
    x = pool(conv(x, "features.10", 256, 3, 1, 1));
    x = trga_flatten(trga_adaptive_avg_pool2d(x, 6, 6), 1);
    x = trga_relu(trga_linear(trga_dropout(x, dropout), "classifier.1", 4096, NULL));
    x = trga_relu(trga_linear(trga_dropout(x, dropout), "classifier.4", 4096, NULL));
    return trga_linear(x, "classifier.6", outputs, NULL);
}

const architecture alexnet_architecture = {
    .name = "alexnet",
    .input_name = "image",
    .usual_input = {3, {3, 224, 224}},
    .usual_outputs = 1000,
    .settings = SETTINGS({"dropout", check_probability, "0.5"}),
    .forward = forward,
};
