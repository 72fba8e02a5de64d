#include "support/transformer.h"

#include "base/text.h"

static short_text name_of(int layer, const char *part) {
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "%d.%s", layer, part);
    return name;
}

static trga_value *block(trga_value *x, trga_value *mask, int layer, const transformer *t) {
    trga_value *h = trga_layer_norm(x, name_of(layer, "norm").chars, NULL);
    trga_value *query = trga_linear(h, name_of(layer, "query").chars, t->width, NULL);
    trga_value *key = trga_linear(h, name_of(layer, "key").chars, t->width, NULL);
    h = trga_attention(query, key, h, 2,
                       TRGA_OPTIONS(trga_attention_options, .causal = t->causal, .mask = mask,
                                    .dropout = t->dropout));
    h = trga_gelu(trga_linear(h, name_of(layer, "up").chars, 2 * t->width, NULL));
    h = trga_linear(h, name_of(layer, "down").chars, t->width, NULL);
    return trga_add(x, trga_dropout(h, t->dropout));
}

trga_model *make_transformer(const transformer *t, const char *devices, int micro_batches) {
    const trga_shape tokens = TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE);
    const trga_embedding_options *small = TRGA_OPTIONS(trga_embedding_options, .init_std = 0.3);
    trga_graph *g = NULL;
    assert_ok(trga_graph_create(&g));
    trga_value *x = trga_embedding(trga_input(g, "ids", TRGA_I64, tokens), "words", t->vocabulary,
                                   t->width, small);
    trga_value *mask = t->causal ? NULL : trga_input(g, "mask", TRGA_I64, tokens);
    x = trga_add(x, trga_embedding(trga_positions(g), "places", t->positions, t->width, small));
    for (int layer = 0; layer < t->layers; layer++) {
        x = block(x, mask, layer, t);
    }
    x = trga_linear(x, "words", t->vocabulary, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, trga_target(g, "labels", TRGA_I64, tokens), NULL));
    trga_model *model = NULL;
    assert_ok(trga_model_create(&model, g, NULL));
    trga_graph_free(g);
    assert_ok(trga_model_to(
        model, devices,
        TRGA_OPTIONS(trga_device_options, .micro_batches = micro_batches, .timeout = 60)));
    return model;
}
