/* Batch norm and layer norm. */
#include <math.h>

#include "nn/layer.h"
#include "ops/batch_norm.h"
#include "ops/elementwise.h"
#include "ops/layer_norm.h"
#include "ops/movement.h"

/* A layer norm has the first two. */
static value *per_channel(layer *l, const char *const *names, int index, int64_t channels) {
    static const char *const usual[] = {"weight", "bias", "running_mean", "running_var"};
    variable wanted = {.info = {(names != NULL ? names : usual)[index], TRGA_F32,
                                TRGA_SHAPE(channels), index >= 2},
                       .init = TRGA_INIT_CONSTANT,
                       .scale = index == 0 || index == 3};
    return names != NULL ? layer_adopt(l, &wanted) : layer_add(l, wanted);
}

static value *normalize_image(layer *l, value *x, const char *const *names, double epsilon,
                              double momentum) {
    int64_t channels = trga_value_shape(x).dims[1];
    value *weight = per_channel(l, names, 0, channels);
    value *bias = per_channel(l, names, 1, channels);
    value *mean = per_channel(l, names, 2, channels);
    value *variance = per_channel(l, names, 3, channels);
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
    *added = (batch_norm){weight->id,  bias->id,       mean->id,  variance->id,
                          moments->id, statistics->id, fixed->id, momentum};
    return y;
}

value *layer_batch_norm(layer *l, value *x, const char *const *names, double epsilon,
                        double momentum) {
    trga_shape shape = x->type.shape;
    if (shape.rank < 2 || !dim_has_batch(shape.dims[0]) || shape_has_symbols(&shape, 1) ||
        shape.dims[1] == 0) {
        return layer_finish(l, GRAPH_FAIL(x->graph,
                                          "batch_norm: the input is %s, not [batch, channels, ...]",
                                          shape_text(&shape).chars));
    }
    if (!(epsilon >= 0 && isfinite(epsilon) && momentum >= 0 && momentum <= 1)) {
        return layer_finish(
            l,
            GRAPH_FAIL(x->graph, "batch_norm: epsilon must be positive, and momentum from 0 to 1"));
    }
    if (shape.rank != 4) {
        x = emit_reshape(
            x, &TRGA_SHAPE(shape.dims[0], shape.dims[1], shape_product(&shape, 2, shape.rank), 1));
    }
    x = normalize_image(l, x, names, epsilon, momentum);
    return layer_finish(l, emit_reshape(x, &shape));
}

trga_value *trga_batch_norm(trga_value *x, const char *name,
                            const trga_batch_norm_options *options) {
    trga_batch_norm_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = layer_start(x, "batch_norm", name);
    return layer_batch_norm(&l, x, NULL, o.epsilon != 0 ? o.epsilon : 1e-5,
                            o.momentum != 0 ? o.momentum : 0.1);
}

trga_value *trga_layer_norm(trga_value *x, const char *name,
                            const trga_layer_norm_options *options) {
    trga_layer_norm_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options))) {
        return NULL;
    }
    layer l = layer_start(x, "layer_norm", name);
    const trga_shape *shape = &x->type.shape;
    if (shape->rank == 0 || shape->dims[shape->rank - 1] < 1 ||
        !(o.epsilon >= 0 && isfinite(o.epsilon))) {
        return layer_finish(&l, GRAPH_FAIL(x->graph,
                                           "layer_norm: the last dimension of %s must have a known "
                                           "length, and epsilon be positive",
                                           shape_text(shape).chars));
    }
    double epsilon = o.epsilon > 0 ? o.epsilon : 1e-5;
    value *weight = per_channel(&l, NULL, 0, shape->dims[shape->rank - 1]);
    value *bias = per_channel(&l, NULL, 1, shape->dims[shape->rank - 1]);
    return layer_finish(&l, APPLY(&op_layer_norm, &epsilon, NULL, x, weight, bias));
}
