/* GPT-2 (Radford et al., 2019), with the structure, names and initialization of transformers. */
#include <math.h>

#include "models/transformer.h"

#define IN_BLOCK(name) block_name("transformer.h", index, name).chars

static trga_value *dense(trga_value *x, const char *name, int64_t features, double std) {
    return trga_linear(x, name, features,
                       TRGA_OPTIONS(trga_linear_options, .transposed = true, .init_std = std));
}

static trga_value *norm(trga_value *x, const char *name, const json_t *s) {
    return trga_layer_norm(
        x, name,
        TRGA_OPTIONS(trga_layer_norm_options, .epsilon = setting_number(s, "layer_norm_epsilon")));
}

/* `packed` has the queries, keys and values side by side. */
static trga_value *attend(trga_value *packed, int index, const json_t *s) {
    int64_t width = setting_integer(s, "n_embd");
    int heads = (int)setting_integer(s, "n_head");
    double scale = setting_flag(s, "scale_attn_weights") ? 1 / sqrt((double)width / heads) : 1;
    scale /= setting_flag(s, "scale_attn_by_inverse_layer_idx") ? index + 1 : 1;
    trga_value *query = trga_slice(packed, -1, 0, width, 1);
    trga_value *key = trga_slice(packed, -1, width, 2 * width, 1);
    trga_value *value = trga_slice(packed, -1, 2 * width, 3 * width, 1);
    return trga_attention(query, key, value, heads,
                          TRGA_OPTIONS(trga_attention_options, .causal = true, .scale = scale,
                                       .dropout = setting_number(s, "attn_pdrop")));
}

static trga_value *block(trga_value *x, int index, const json_t *s) {
    int64_t width = setting_integer(s, "n_embd");
    int64_t inner = setting_is_null(s, "n_inner") ? 4 * width : setting_integer(s, "n_inner");
    double dropout = setting_number(s, "resid_pdrop");
    double std = setting_number(s, "initializer_range");
    double residual_std = std / sqrt(2 * setting_number(s, "n_layer")); /* the paper's 2.3 */

    trga_value *y = norm(x, IN_BLOCK("ln_1"), s);
    y = attend(dense(y, IN_BLOCK("attn.c_attn"), 3 * width, std), index, s);
    x = trga_add(x, trga_dropout(dense(y, IN_BLOCK("attn.c_proj"), width, residual_std), dropout));

    y = norm(x, IN_BLOCK("ln_2"), s);
    y = activate(dense(y, IN_BLOCK("mlp.c_fc"), inner, std), s, "activation_function");
    return trga_add(x,
                    trga_dropout(dense(y, IN_BLOCK("mlp.c_proj"), width, residual_std), dropout));
}

static trga_value *forward(trga_graph *graph, const blueprint *b) {
    const json_t *s = b->settings;
    int64_t width = setting_integer(s, "n_embd");
    int64_t words = setting_integer(s, "vocab_size");
    double std = setting_number(s, "initializer_range");
    const trga_embedding_options *table = TRGA_OPTIONS(trga_embedding_options, .init_std = std);

    trga_value *x = trga_input(graph, "input_ids", TRGA_I64, TOKENS_SHAPE);
    x = trga_embedding(x, "transformer.wte", words, width, table);
    x = trga_add(x, trga_embedding(trga_positions(graph), "transformer.wpe",
                                   setting_integer(s, "n_positions"), width, table));
    x = trga_dropout(x, setting_number(s, "embd_pdrop"));
    for (int i = 0; i < setting_integer(s, "n_layer"); i++) {
        x = block(x, i, s);
    }
    x = norm(x, "transformer.ln_f", s);
    return trga_linear(x, setting_flag(s, "tie_word_embeddings") ? "transformer.wte" : "lm_head",
                       words, TRGA_OPTIONS(trga_linear_options, .no_bias = true, .init_std = std));
}

static const setting settings[] = {
    {"vocab_size", check_width, "50257"},
    {"n_embd", check_width, "768"},
    {"n_layer", check_depth, "12"},
    {"n_head", check_width, "12"},
    {"n_inner", check_width_or_null, "null"},
    {"n_positions", check_width, "1024"},
    {"activation_function", check_activation, "\"gelu_new\""},
    {"embd_pdrop", check_probability, "0.1"},
    {"attn_pdrop", check_probability, "0.1"},
    {"resid_pdrop", check_probability, "0.1"},
    {"layer_norm_epsilon", check_positive, "1e-5"},
    {"initializer_range", check_positive, "0.02"},
    {"scale_attn_weights", check_flag, "true"},
    {"scale_attn_by_inverse_layer_idx", check_flag, "false"},
    {"tie_word_embeddings", check_flag, "true"},
    {"bos_token_id", check_token, "50256"},
    {"eos_token_id", check_tokens, "50256"},
    {"pad_token_id", check_token, "null"},
    {"is_causal", NULL, "true"},
    {NULL, NULL, NULL},
};

static const transformer gpt2 = {
    .model_type = "gpt2",
    .usual_task = TRGA_TASK_LM,
    .classes = {[TRGA_TASK_LM] = "GPT2LMHeadModel"},
    .width = "n_embd",
    .heads = "n_head",
    .aliases = {{"hidden_size", "n_embd"},
                {"num_hidden_layers", "n_layer"},
                {"num_attention_heads", "n_head"},
                {"max_position_embeddings", "n_positions"}},
    .tokens = {{"bos_token_id", TOKEN_END_OF_TEXT}, {"eos_token_id", TOKEN_END_OF_TEXT}},
    .unshaped = {"activation_function", "layer_norm_epsilon", "scale_attn_weights",
                 "scale_attn_by_inverse_layer_idx"},
    .forward = forward,
};

const architecture gpt2_architecture = {
    .name = "gpt2",
    .settings = settings,
    .transformer = &gpt2,
};

const architecture gpt2_tiny_architecture = {
    .name = "gpt2-tiny",
    .settings = settings,
    .preset = "{\"n_embd\": 128, \"n_layer\": 4, \"n_head\": 4, \"n_positions\": 256,"
              " \"embd_pdrop\": 0, \"attn_pdrop\": 0, \"resid_pdrop\": 0}",
    .transformer = &gpt2,
    .tokenizer = "bytes",
};
