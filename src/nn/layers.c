/* Linear, embedding, attention and dropout layers. */
#include <inttypes.h>
#include <math.h>

#include "nn/layer.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/matmul.h"
#include "ops/movement.h"

static bool check_std(const value *x, double std) {
    return builder_check(
        x, std >= 0 && isfinite(std)
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "init_std is %g; it must be positive", std));
}

trga_value *trga_linear(trga_value *x, const char *name, int64_t features,
                        const trga_linear_options *options) {
    trga_linear_options o;
    if (!usable(x) || !builder_check(x, OPTIONS_READ(&o, options)) || !check_std(x, o.init_std)) {
        return NULL;
    }
    layer l = layer_start(x, "linear", name);
    trga_shape shape = x->type.shape;
    if (shape.rank == 0 || dim_is_symbolic(shape.dims[shape.rank - 1]) || features < 1) {
        return layer_finish(&l, GRAPH_FAIL(x->graph,
                                           "linear: cannot map the last dimension of %s to %" PRId64
                                           " features",
                                           shape_text(&shape).chars, features));
    }
    int64_t inputs = shape.dims[shape.rank - 1];
    trga_shape matrix = o.transposed ? TRGA_SHAPE(inputs, features) : TRGA_SHAPE(features, inputs);
    value *weight =
        layer_add(&l, layer_normal(ROLE_LAYER_WEIGHT, matrix, (double)inputs, o.init_std));
    value *y = emit_matmul(shape.rank == 1 ? emit_reshape(x, &TRGA_SHAPE(1, inputs)) : x, false,
                           weight, !o.transposed);
    if (!o.no_bias) {
        variable bias =
            layer_normal(ROLE_LAYER_BIAS, TRGA_SHAPE(features), (double)inputs, o.init_std);
        y = emit_binary(&op_add, y, layer_add(&l, bias));
    }
    shape.dims[shape.rank - 1] = features;
    return layer_finish(&l, emit_reshape(y, &shape));
}

trga_value *trga_embedding(trga_value *ids, const char *name, int64_t count, int64_t features,
                           const trga_embedding_options *options) {
    trga_embedding_options o;
    if (!usable(ids) || !builder_check(ids, OPTIONS_READ(&o, options)) ||
        !check_std(ids, o.init_std)) {
        return NULL;
    }
    layer l = layer_start(ids, "embedding", name);
    int64_t padding_id = o.has_padding ? o.padding_id : NO_PADDING_ID;
    if (count < 1 || features < 1 ||
        (o.has_padding ? padding_id < 0 || padding_id >= count : o.padding_id != 0)) {
        return layer_finish(
            &l, GRAPH_FAIL(ids->graph, "embedding: the table needs rows and features, and a "
                                       "padding_id needs has_padding and must be one of its rows"));
    }
    variable table = layer_normal(ROLE_LAYER_WEIGHT, TRGA_SHAPE(count, features), 0,
                                  o.init_std > 0 ? o.init_std : 1);
    table.zeros = o.has_padding ? (range){padding_id * features, features} : (range){0, 0};
    builder_limit_input(ids, count, true);
    return layer_finish(&l, APPLY(&op_embedding, &padding_id, NULL, ids, layer_add(&l, table)));
}

/* Every call takes a number, so that a layer's masks do not depend on the others' probabilities. */
static bool next_dropout(dropout_attributes *attributes, const value *x, double probability) {
    if (!(probability >= 0 && probability <= 1)) {
        GRAPH_FAIL(x->graph, "dropout: the probability is %g; it must be from 0 to 1", probability);
        return false;
    }
    *attributes = (dropout_attributes){.probability = (float)probability,
                                       .op_id = x->graph->definition->random_op_count++};
    return true;
}

trga_value *trga_dropout(trga_value *x, double probability) {
    dropout_attributes attributes;
    if (!usable(x) || !next_dropout(&attributes, x, probability)) {
        return NULL;
    }
    if (probability == 0) {
        return x;
    }
    layer l = layer_start(x, "dropout", NULL);
    return layer_finish(&l, emit_dropout(x, &attributes));
}

trga_value *trga_attention(trga_value *query, trga_value *key, trga_value *values, int heads,
                           const trga_attention_options *options) {
    trga_attention_options o;
    attention_attributes attributes = {.heads = heads};
    if (!usable(query) || !builder_check(query, OPTIONS_READ(&o, options)) ||
        !next_dropout(&attributes.dropout, query, o.dropout)) {
        return NULL;
    }
    if (!isfinite(o.scale) || (o.mask != NULL && o.mask->type.shape.rank != 2)) {
        return GRAPH_FAIL(query->graph,
                          "attention: the scale must be finite, and a mask [batch, keys]");
    }
    layer l = layer_start(query, "attention", NULL);
    double head_size = (double)query->type.shape.dims[2] / heads;
    attributes.scale = (float)(o.scale != 0 ? o.scale : 1 / sqrt(head_size));
    attributes.causal = o.causal;
    return layer_finish(&l, emit_attention(query, key, values, o.mask, &attributes));
}
