/* Convolution and pooling. */
#include <math.h>

#include "base/numbers.h"
#include "nn/layer.h"
#include "ops/conv.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pool.h"

static int64_t or_default(int64_t given, int64_t otherwise) {
    return given != 0 ? given : otherwise;
}

trga_value *trga_conv2d(trga_value *x, const char *name, int64_t channels, int kernel,
                        const trga_conv2d_options *options) {
    trga_conv2d_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = layer_start(x, "conv2d", name);
    window w = {.kernel = {kernel, or_default(o.kernel_width, kernel)},
                .stride = {or_default(o.stride[0], 1), or_default(o.stride[1], 1)},
                .padding = {o.padding[0], o.padding[1]},
                .dilation = {or_default(o.dilation[0], 1), or_default(o.dilation[1], 1)},
                .groups = or_default(o.groups, 1)};
    trga_shape image = x->type.shape;
    trga_status status =
        channels > 0 && w.groups > 0 && o.init_std >= 0 && isfinite(o.init_std)
            ? window_slide(&image, &w)
            : FAIL(TRGA_ERROR_INVALID, "channels, groups and init_std must be positive");
    if (status != TRGA_OK) {
        error_prefix("conv2d");
        return layer_finish(&l, graph_fail(x->graph, status));
    }
    trga_shape shape = TRGA_SHAPE(channels, image.dims[1] / w.groups, w.kernel[0], w.kernel[1]);
    double fan_in = (double)shape.dims[1] * (double)w.kernel[0] * (double)w.kernel[1];
    variable weight = layer_normal(ROLE_LAYER_WEIGHT, shape, fan_in, o.init_std);
    value *y = APPLY(&op_conv2d, &w, NULL, x, layer_add(&l, weight));
    if (!o.no_bias) {
        value *bias = layer_add(&l, layer_usual(ROLE_LAYER_BIAS, TRGA_SHAPE(channels), fan_in));
        y = emit_binary(&op_add, y, emit_reshape(bias, &TRGA_SHAPE(channels, 1, 1)));
    }
    return layer_finish(&l, y);
}

static value *pool(const op *operation, value *x, int kernel, const trga_pool2d_options *options) {
    trga_pool2d_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = layer_start(x, operation->name, NULL);
    int64_t width = or_default(o.kernel_width, kernel);
    window w = {.kernel = {kernel, width},
                .stride = {or_default(o.stride[0], kernel), or_default(o.stride[1], width)},
                .padding = {o.padding[0], o.padding[1]},
                .dilation = {1, 1},
                .groups = 1,
                .ceil_mode = o.ceil_mode};
    return layer_finish(&l, APPLY(operation, &w, NULL, x));
}

trga_value *trga_max_pool2d(trga_value *x, int kernel, const trga_pool2d_options *options) {
    return pool(&op_max_pool2d, x, kernel, options);
}

trga_value *trga_avg_pool2d(trga_value *x, int kernel, const trga_pool2d_options *options) {
    return pool(&op_avg_pool2d, x, kernel, options);
}

/* Averages the last dimension to `length`, as a product with the matrix of the windows. */
static value *average_last(value *x, int64_t length) {
    int64_t from = trga_value_shape(x).dims[3];
    float *windows =
        usable(x) ? memory_allocate((size_t)from, (size_t)length * sizeof(float)) : NULL;
    if (windows == NULL) {
        return usable(x) ? graph_fail(x->graph, TRGA_ERROR_MEMORY) : NULL;
    }
    for (int64_t to = 0; to < length; to++) {
        int64_t first = to * from / length;
        int64_t end = ceil_div((to + 1) * from, length);
        for (int64_t i = first; i < end; i++) {
            windows[i * length + to] = 1 / (float)(end - first);
        }
    }
    value *matrix = trga_constant(x->graph->definition, TRGA_SHAPE(from, length), windows);
    memory_free(windows);
    return emit_matmul(x, false, matrix, false);
}

trga_value *trga_adaptive_avg_pool2d(trga_value *x, int height, int width) {
    if (!usable(x)) {
        return NULL;
    }
    const int64_t *dims = x->type.shape.dims;
    if (x->type.shape.rank != 4 || dims[2] < 1 || dims[3] < 1 || height < 1 || width < 1) {
        return GRAPH_FAIL(x->graph, "adaptive_avg_pool2d: cannot make %s an image of %dx%d",
                          shape_text(&x->type.shape).chars, height, width);
    }
    if (dims[2] == height && dims[3] == width) {
        return x;
    }
    layer l = layer_start(x, "avg_pool2d", NULL);
    if (dims[2] % height != 0 || dims[3] % width != 0) {
        value *narrow = emit_transpose(average_last(x, width), 2, 3);
        return layer_finish(&l, emit_transpose(average_last(narrow, height), 2, 3));
    }
    window w = {.kernel = {dims[2] / height, dims[3] / width},
                .stride = {dims[2] / height, dims[3] / width},
                .dilation = {1, 1},
                .groups = 1};
    return layer_finish(&l, APPLY(&op_avg_pool2d, &w, NULL, x));
}
