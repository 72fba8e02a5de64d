/* Layers: ops with the parameters and defaults of their namesakes in torch.nn. */
#include <inttypes.h>
#include <math.h>

#include "nn/builder.h"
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

/* PyTorch draws both the weight and the bias from within 1 / sqrt(fan_in) of zero. */
static value *parameter(layer *l, variable_role role, trga_shape shape, double fan_in) {
    const char *prefix = l->info.name;
    char *name = memory_format("%s%s%s", prefix, prefix[0] != '\0' ? "." : "",
                               role == ROLE_LAYER_WEIGHT ? "weight" : "bias");
    if (name == NULL) {
        return graph_fail(l->graph, TRGA_ERROR_MEMORY);
    }
    definition *d = l->graph->definition;
    bool shared = definition_find_parameter(d, name) >= 0;
    if (shared && prefix[0] == '\0') {
        GRAPH_FAIL(l->graph, "%s: a second layer has no name; give each its own", l->info.kind);
    }
    value *x = builder_parameter(d, &(variable){.info = {name, TRGA_F32, shape, false},
                                                .role = role,
                                                .init = TRGA_INIT_UNIFORM,
                                                .scale = fan_in > 0 ? 1 / sqrt(fan_in) : 0});
    memory_free(name);
    l->info.parameters += usable(x) && !shared ? shape_elements(&shape) : 0;
    return x;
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

static int64_t or_default(int64_t given, int64_t usual) {
    return given != 0 ? given : usual;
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
    trga_status status = channels > 0 && w.groups > 0
                             ? window_slide(&image, &w)
                             : FAIL(TRGA_ERROR_INVALID, "channels and groups must be positive");
    if (status != TRGA_OK) {
        error_prefix("conv2d");
        return finish(&l, graph_fail(x->graph, status));
    }
    trga_shape shape = TRGA_SHAPE(channels, image.dims[1] / w.groups, w.kernel[0], w.kernel[1]);
    double fan_in = (double)shape.dims[1] * (double)w.kernel[0] * (double)w.kernel[1];
    value *y = APPLY(&op_conv2d, &w, NULL, x, parameter(&l, ROLE_LAYER_WEIGHT, shape, fan_in));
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
