/* ResNets (He et al., 2015), with torchvision's structure, names and initialization. */
#include <math.h>

#include "base/text.h"
#include "models/architecture.h"

/* A convolution and its batch norm, whose names are `scope` followed by `conv` and by `norm`. */
static trga_value *unit(trga_value *x, const char *scope, const char *conv, const char *norm,
                        int64_t channels, int kernel, int stride) {
    char names[2][64] = {"", ""};
    text_append(names[0], sizeof names[0], "%s%s", scope, conv);
    text_append(names[1], sizeof names[1], "%s%s", scope, norm);
    x = trga_conv2d(x, names[0], channels, kernel,
                    TRGA_OPTIONS(trga_conv2d_options, .stride = {stride, stride},
                                 .padding = {kernel / 2, kernel / 2}, .no_bias = true,
                                 .init_std = sqrt(2.0 / (double)(channels * kernel * kernel))));
    return trga_batch_norm(x, names[1], NULL);
}

static trga_value *add_shortcut(trga_value *y, trga_value *x, const char *scope, int stride) {
    int64_t channels = trga_value_shape(y).dims[1];
    if (stride != 1 || trga_value_shape(x).dims[1] != channels) {
        x = unit(x, scope, "downsample.0", "downsample.1", channels, 1, stride);
    }
    return trga_relu(trga_add(y, x));
}

static trga_value *basic_block(trga_value *x, const char *scope, int64_t width, int stride) {
    trga_value *y = trga_relu(unit(x, scope, "conv1", "bn1", width, 3, stride));
    y = unit(y, scope, "conv2", "bn2", width, 3, 1);
    return add_shortcut(y, x, scope, stride);
}

static trga_value *bottleneck(trga_value *x, const char *scope, int64_t width, int stride) {
    trga_value *y = trga_relu(unit(x, scope, "conv1", "bn1", width, 1, 1));
    y = trga_relu(unit(y, scope, "conv2", "bn2", width, 3, stride));
    y = unit(y, scope, "conv3", "bn3", 4 * width, 1, 1);
    return add_shortcut(y, x, scope, stride);
}

static trga_value *usual_stem(trga_value *x) {
    x = trga_relu(unit(x, "", "conv1", "bn1", 64, 7, 2));
    return trga_max_pool2d(x, 3,
                           TRGA_OPTIONS(trga_pool2d_options, .stride = {2, 2}, .padding = {1, 1}));
}

typedef trga_value *(*block_fn)(trga_value *x, const char *scope, int64_t width, int stride);

static trga_value *body(trga_value *x, block_fn block, const int depths[4], int64_t outputs) {
    for (int layer = 0; layer < 4; layer++) {
        for (int i = 0; i < depths[layer]; i++) {
            char scope[32] = "";
            text_append(scope, sizeof scope, "layer%d.%d.", layer + 1, i);
            x = block(x, scope, INT64_C(64) << layer, layer > 0 && i == 0 ? 2 : 1);
        }
    }
    return trga_linear(trga_flatten(trga_adaptive_avg_pool2d(x, 1, 1), 1), "fc", outputs, NULL);
}

static trga_value *resnet18(trga_value *x, int64_t outputs, const json_t *settings) {
    (void)settings;
    return body(usual_stem(x), basic_block, (const int[]){2, 2, 2, 2}, outputs);
}

static trga_value *resnet34(trga_value *x, int64_t outputs, const json_t *settings) {
    (void)settings;
    return body(usual_stem(x), basic_block, (const int[]){3, 4, 6, 3}, outputs);
}

static trga_value *resnet50(trga_value *x, int64_t outputs, const json_t *settings) {
    (void)settings;
    return body(usual_stem(x), bottleneck, (const int[]){3, 4, 6, 3}, outputs);
}

/* Its stem keeps the whole resolution, which a tiny image cannot spare. */
static trga_value *resnet18_small(trga_value *x, int64_t outputs, const json_t *settings) {
    (void)settings;
    x = trga_relu(unit(x, "", "conv1", "bn1", 64, 3, 1));
    return body(x, basic_block, (const int[]){2, 2, 2, 2}, outputs);
}

#define RESNET(title, function, side, classes)                                                     \
    {                                                                                              \
        .name = (title), .input_name = "image", .usual_input = {3, {3, (side), (side)}},           \
        .usual_outputs = (classes), .forward = (function)                                          \
    }

const architecture resnet18_architecture = RESNET("resnet18", resnet18, 224, 1000);
const architecture resnet34_architecture = RESNET("resnet34", resnet34, 224, 1000);
const architecture resnet50_architecture = RESNET("resnet50", resnet50, 224, 1000);
const architecture resnet18_small_architecture = RESNET("resnet18-small", resnet18_small, 32, 10);
