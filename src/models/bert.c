/* BERT (Devlin et al., 2019), with the structure, names and initialization of transformers. */
#include "models/transformer.h"

#define WORDS "bert.embeddings.word_embeddings"
#define IN_BLOCK(name) block_name("bert.encoder.layer", index, name).chars

static trga_value *dense(trga_value *x, const char *name, int64_t features, const json_t *s) {
    return trga_linear(
        x, name, features,
        TRGA_OPTIONS(trga_linear_options, .init_std = setting_number(s, "initializer_range")));
}

static trga_value *norm(trga_value *x, const char *name, const json_t *s) {
    return trga_layer_norm(
        x, name,
        TRGA_OPTIONS(trga_layer_norm_options, .epsilon = setting_number(s, "layer_norm_eps")));
}

static trga_value *embed(trga_value *ids, trga_value *types, trga_value *positions,
                         const json_t *s) {
    int64_t width = setting_integer(s, "hidden_size");
    int64_t words = setting_integer(s, "vocab_size");
    int64_t padding = setting_integer(s, "pad_token_id"); /* which may count from the end */
    trga_embedding_options plain = TRGA_INIT(trga_embedding_options);
    plain.init_std = setting_number(s, "initializer_range");
    trga_embedding_options padded = plain;
    padded.has_padding = !setting_is_null(s, "pad_token_id");
    padded.padding_id = padding < 0 ? padding + words : padding;

    trga_value *x = trga_embedding(ids, WORDS, words, width, &padded);
    x = trga_add(x, trga_embedding(types, "bert.embeddings.token_type_embeddings",
                                   setting_integer(s, "type_vocab_size"), width, &plain));
    x = trga_add(x, trga_embedding(positions, "bert.embeddings.position_embeddings",
                                   setting_integer(s, "max_position_embeddings"), width, &plain));
    return trga_dropout(norm(x, "bert.embeddings.LayerNorm", s),
                        setting_number(s, "hidden_dropout_prob"));
}

static trga_value *block(trga_value *x, trga_value *mask, int index, const json_t *s) {
    int64_t width = setting_integer(s, "hidden_size");
    double dropout = setting_number(s, "hidden_dropout_prob");

    trga_value *query = dense(x, IN_BLOCK("attention.self.query"), width, s);
    trga_value *key = dense(x, IN_BLOCK("attention.self.key"), width, s);
    trga_value *value = dense(x, IN_BLOCK("attention.self.value"), width, s);
    trga_value *y =
        trga_attention(query, key, value, (int)setting_integer(s, "num_attention_heads"),
                       TRGA_OPTIONS(trga_attention_options, .mask = mask,
                                    .dropout = setting_number(s, "attention_probs_dropout_prob")));
    y = trga_dropout(dense(y, IN_BLOCK("attention.output.dense"), width, s), dropout);
    x = norm(trga_add(y, x), IN_BLOCK("attention.output.LayerNorm"), s);

    y = dense(x, IN_BLOCK("intermediate.dense"), setting_integer(s, "intermediate_size"), s);
    y = activate(y, s, "hidden_act");
    y = trga_dropout(dense(y, IN_BLOCK("output.dense"), width, s), dropout);
    return norm(trga_add(y, x), IN_BLOCK("output.LayerNorm"), s);
}

/* From the first token, [CLS]. */
static trga_value *sequence_head(trga_value *x, int64_t outputs, const json_t *s) {
    const char *dropout =
        setting_is_null(s, "classifier_dropout") ? "hidden_dropout_prob" : "classifier_dropout";
    x = trga_flatten(trga_slice(x, 1, 0, 1, 1), 1);
    x = trga_tanh(dense(x, "bert.pooler.dense", setting_integer(s, "hidden_size"), s));
    return dense(trga_dropout(x, setting_number(s, dropout)), "classifier", outputs, s);
}

static trga_value *word_head(trga_graph *graph, trga_value *x, const json_t *s) {
    int64_t words = setting_integer(s, "vocab_size");
    x = dense(x, "cls.predictions.transform.dense", setting_integer(s, "hidden_size"), s);
    x = norm(activate(x, s, "hidden_act"), "cls.predictions.transform.LayerNorm", s);

    /* An untied head has this too, as in transformers, and leaves it unused. */
    trga_value *bias =
        trga_parameter(graph, "cls.predictions.bias", TRGA_SHAPE(words), TRGA_INIT_CONSTANT, 0);
    if (!setting_flag(s, "tie_word_embeddings")) {
        return dense(x, "cls.predictions.decoder", words, s);
    }
    x = trga_linear(x, WORDS, words, TRGA_OPTIONS(trga_linear_options, .no_bias = true));
    return trga_add(x, bias);
}

static trga_value *forward(trga_graph *graph, const blueprint *b) {
    const json_t *s = b->settings;
    trga_value *ids = trga_input(graph, "input_ids", TRGA_I64, TOKENS_SHAPE);
    trga_value *types = trga_input(graph, "token_type_ids", TRGA_I64, TOKENS_SHAPE);
    trga_value *mask = trga_input(graph, "attention_mask", TRGA_I64, TOKENS_SHAPE);
    trga_value *x = embed(ids, types, trga_positions(graph), s);
    for (int i = 0; i < setting_integer(s, "num_hidden_layers"); i++) {
        x = block(x, mask, i, s);
    }
    return b->task == TRGA_TASK_MLM ? word_head(graph, x, s) : sequence_head(x, b->outputs, s);
}

static const setting settings[] = {
    {"vocab_size", check_width, "30522"},
    {"hidden_size", check_width, "768"},
    {"num_hidden_layers", check_depth, "12"},
    {"num_attention_heads", check_width, "12"},
    {"intermediate_size", check_width, "3072"},
    {"max_position_embeddings", check_width, "512"},
    {"type_vocab_size", check_width, "2"},
    {"hidden_act", check_activation, "\"gelu\""},
    {"hidden_dropout_prob", check_probability, "0.1"},
    {"attention_probs_dropout_prob", check_probability, "0.1"},
    {"classifier_dropout", check_probability_or_null, "null"},
    {"layer_norm_eps", check_positive, "1e-12"},
    {"initializer_range", check_positive, "0.02"},
    {"tie_word_embeddings", check_flag, "true"},
    {"pad_token_id", check_token, "0"},
    {"position_embedding_type", NULL, "\"absolute\""},
    {"is_decoder", NULL, "false"},
    {NULL, NULL, NULL},
};

static const transformer bert = {
    .model_type = "bert",
    .usual_task = TRGA_TASK_CLASSIFICATION,
    .classes = {[TRGA_TASK_CLASSIFICATION] = "BertForSequenceClassification",
                [TRGA_TASK_REGRESSION] = "BertForSequenceClassification",
                [TRGA_TASK_MLM] = "BertForMaskedLM"},
    .width = "hidden_size",
    .heads = "num_attention_heads",
    .tokens = {{"pad_token_id", TOKEN_PADDING}},
    .unshaped = {"hidden_act", "layer_norm_eps"},
    .forward = forward,
};

const architecture bert_architecture = {
    .name = "bert",
    .settings = settings,
    .usual_outputs = 2,
    .transformer = &bert,
};

const architecture bert_tiny_architecture = {
    .name = "bert-tiny",
    .settings = settings,
    .preset = "{\"hidden_size\": 128, \"num_hidden_layers\": 4, \"num_attention_heads\": 4,"
              " \"intermediate_size\": 512, \"hidden_dropout_prob\": 0,"
              " \"attention_probs_dropout_prob\": 0}",
    .usual_outputs = 2,
    .transformer = &bert,
    .tokenizer = "bytes-bert",
};
