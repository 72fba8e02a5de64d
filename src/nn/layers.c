/* Layers: ops with the parameters and defaults of their namesakes in torch.nn. */
#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "nn/builder.h"
#include "ops/batch_norm.h"
#include "ops/conv.h"
#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pool.h"

/* A layer while it is being built. */
typedef struct layer {
    graph *graph;
    trga_layer_info info;
} layer;

/* Records the layer for trga_model_layer, or names it in the error that it ran into. */
static value *finish(layer *l, value *y) {
    graph *g = l->graph;
    if (y == NULL && l->info.name[0] != '\0') {
        trga_status status = graph_status(g);
        error_prefix("layer '%s'", l->info.name);
        g->error.status = TRGA_OK;
        return graph_fail(g, status);
    }
    if (y == NULL) {
        return NULL;
    }
    l->info.output_shape = y->type.shape;
    l->info.name = arena_copy_string(&g->arena, l->info.name);
    trga_layer_info *added = l->info.name != NULL ? ARENA_APPEND(&g->arena, g->definition->layers,
                                                                 g->definition->layer_count)
                                                  : NULL;
    if (added == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    *added = l->info;
    return y;
}

static layer start(const value *x, const char *kind, const char *name) {
    return (layer){x->graph, {.name = name != NULL ? name : "", .kind = kind}};
}

/* `wanted` has only the last part of its name. */
static value *add_to_layer(layer *l, variable wanted) {
    const char *prefix = l->info.name;
    char *name = memory_format("%s%s%s", prefix, prefix[0] != '\0' ? "." : "", wanted.info.name);
    if (name == NULL) {
        return graph_fail(l->graph, TRGA_ERROR_MEMORY);
    }
    definition *d = l->graph->definition;
    bool shared = definition_find_parameter(d, name) >= 0;
    if (shared && prefix[0] == '\0') {
        GRAPH_FAIL(l->graph, "%s: a second layer has no name; give each its own", l->info.kind);
    }
    wanted.info.name = name;
    wanted.info.dtype = TRGA_F32;
    value *x = builder_parameter(d, &wanted);
    memory_free(name);
    if (usable(x) && !shared && !wanted.info.is_statistic) {
        l->info.parameters += shape_elements(&wanted.info.shape);
    }
    return x;
}

/* PyTorch draws both the weight and the bias from within 1 / sqrt(fan_in) of zero. */
static variable usual(variable_role role, trga_shape shape, double fan_in) {
    return (variable){
        .info = {.name = role == ROLE_LAYER_WEIGHT ? "weight" : "bias", .shape = shape},
        .role = role,
        .init = TRGA_INIT_UNIFORM,
        .scale = fan_in > 0 ? 1 / sqrt(fan_in) : 0};
}

static value *parameter(layer *l, variable_role role, trga_shape shape, double fan_in) {
    return add_to_layer(l, usual(role, shape, fan_in));
}

trga_value *trga_linear(trga_value *x, const char *name, int64_t features,
                        const trga_linear_options *options) {
    trga_linear_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = start(x, "linear", name);
    trga_shape shape = x->type.shape;
    if (shape.rank == 0 || dim_is_symbolic(shape.dims[shape.rank - 1]) || features < 1) {
        return finish(&l, GRAPH_FAIL(x->graph,
                                     "linear: cannot map the last dimension of %s to %" PRId64
                                     " features",
                                     shape_text(&shape).chars, features));
    }
    int64_t inputs = shape.dims[shape.rank - 1];
    value *weight = parameter(&l, ROLE_LAYER_WEIGHT, TRGA_SHAPE(features, inputs), (double)inputs);
    value *y = emit_matmul(shape.rank == 1 ? emit_reshape(x, &TRGA_SHAPE(1, inputs)) : x, false,
                           weight, true);
    if (!o.no_bias) {
        y = emit_binary(&op_add, y,
                        parameter(&l, ROLE_LAYER_BIAS, TRGA_SHAPE(features), (double)inputs));
    }
    shape.dims[shape.rank - 1] = features;
    return finish(&l, emit_reshape(y, &shape));
}

static int64_t or_default(int64_t given, int64_t otherwise) {
    return given != 0 ? given : otherwise;
}

trga_value *trga_conv2d(trga_value *x, const char *name, int64_t channels, int kernel,
                        const trga_conv2d_options *options) {
    trga_conv2d_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = start(x, "conv2d", name);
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
        return finish(&l, graph_fail(x->graph, status));
    }
    trga_shape shape = TRGA_SHAPE(channels, image.dims[1] / w.groups, w.kernel[0], w.kernel[1]);
    double fan_in = (double)shape.dims[1] * (double)w.kernel[0] * (double)w.kernel[1];
    variable weight = usual(ROLE_LAYER_WEIGHT, shape, fan_in);
    if (o.init_std > 0) {
        weight.init = TRGA_INIT_NORMAL;
        weight.scale = o.init_std;
    }
    value *y = APPLY(&op_conv2d, &w, NULL, x, add_to_layer(&l, weight));
    if (!o.no_bias) {
        value *bias = parameter(&l, ROLE_LAYER_BIAS, TRGA_SHAPE(channels), fan_in);
        y = emit_binary(&op_add, y, emit_reshape(bias, &TRGA_SHAPE(channels, 1, 1)));
    }
    return finish(&l, y);
}

static value *pool(const op *operation, value *x, int kernel, const trga_pool2d_options *options) {
    trga_pool2d_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = start(x, operation->name, NULL);
    int64_t width = or_default(o.kernel_width, kernel);
    window w = {.kernel = {kernel, width},
                .stride = {or_default(o.stride[0], kernel), or_default(o.stride[1], width)},
                .padding = {o.padding[0], o.padding[1]},
                .dilation = {1, 1},
                .groups = 1,
                .ceil_mode = o.ceil_mode};
    return finish(&l, APPLY(operation, &w, NULL, x));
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
    layer l = start(x, "avg_pool2d", NULL);
    if (dims[2] % height != 0 || dims[3] % width != 0) {
        value *narrow = emit_transpose(average_last(x, width), 2, 3);
        return finish(&l, emit_transpose(average_last(narrow, height), 2, 3));
    }
    window w = {.kernel = {dims[2] / height, dims[3] / width},
                .stride = {dims[2] / height, dims[3] / width},
                .dilation = {1, 1},
                .groups = 1};
    return w.kernel[0] * w.kernel[1] > 1 ? finish(&l, APPLY(&op_avg_pool2d, &w, NULL, x)) : x;
}

static value *per_channel(layer *l, const char *name, int64_t channels, double first,
                          bool is_statistic) {
    return add_to_layer(l, (variable){.info = {name, TRGA_F32, TRGA_SHAPE(channels), is_statistic},
                                      .init = TRGA_INIT_CONSTANT,
                                      .scale = first});
}

static value *normalize_image(layer *l, value *x, double epsilon, double momentum) {
    int64_t channels = trga_value_shape(x).dims[1];
    value *weight = per_channel(l, "weight", channels, 1, false);
    value *bias = per_channel(l, "bias", channels, 0, false);
    value *mean = per_channel(l, "running_mean", channels, 0, true);
    value *variance = per_channel(l, "running_var", channels, 1, true);
    value *fixed = emit_fixed_statistics(mean, variance, epsilon);
    value *moments = emit_unary(&op_channel_moments, x);
    value *statistics = APPLY(&op_batch_statistics, &epsilon, NULL, moments);
    value *y = APPLY(&op_normalize, NULL, NULL, x, statistics, weight, bias);
    if (y == NULL || fixed == NULL) {
        return NULL;
    }
    definition *d = l->graph->definition;
    batch_norm *added = ARENA_APPEND(&l->graph->arena, d->norms, d->norm_count);
    if (added == NULL) {
        return graph_fail(l->graph, TRGA_ERROR_MEMORY);
    }
    *added = (batch_norm){weight->id,     mean->id,  variance->id, moments->id,
                          statistics->id, fixed->id, momentum};
    return y;
}

trga_value *trga_batch_norm(trga_value *x, const char *name,
                            const trga_batch_norm_options *options) {
    trga_batch_norm_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = start(x, "batch_norm", name);
    trga_shape shape = x->type.shape;
    trga_shape sample = shape_without(&shape, 0);
    if (shape.rank < 2 || !dim_is_symbolic(shape.dims[0]) || shape_batch_axis(&sample) >= 0 ||
        shape.dims[1] == 0) {
        return finish(&l, GRAPH_FAIL(x->graph,
                                     "batch_norm: the input is %s, not [batch, channels, ...]",
                                     shape_text(&shape).chars));
    }
    if (!(o.epsilon >= 0 && isfinite(o.epsilon) && o.momentum >= 0 && o.momentum <= 1)) {
        return finish(
            &l,
            GRAPH_FAIL(x->graph, "batch_norm: epsilon must be positive, and momentum from 0 to 1"));
    }
    if (shape.rank != 4) {
        x = emit_reshape(
            x, &TRGA_SHAPE(shape.dims[0], shape.dims[1], shape_product(&shape, 2, shape.rank), 1));
    }
    x = normalize_image(&l, x, o.epsilon > 0 ? o.epsilon : 1e-5, o.momentum > 0 ? o.momentum : 0.1);
    return finish(&l, emit_reshape(x, &shape));
}

trga_value *trga_dropout(trga_value *x, double probability) {
    if (!usable(x)) {
        return NULL;
    }
    if (!(probability >= 0 && probability <= 1)) {
        return GRAPH_FAIL(x->graph, "dropout: the probability is %g; it must be from 0 to 1",
                          probability);
    }
    dropout_attributes attributes = {(float)probability, x->graph->definition->random_op_count++};
    layer l = start(x, "dropout", NULL);
    return probability > 0 ? finish(&l, emit_dropout(x, &attributes)) : x;
}
