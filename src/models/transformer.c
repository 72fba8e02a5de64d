#include "models/transformer.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"

/* ---- Activations and names ------------------------------------------------------------------ */

typedef trga_value *(*activation)(trga_value *x);

static trga_value *silu(trga_value *x) {
    return trga_mul(x, trga_sigmoid(x));
}

static const struct {
    const char *name;
    activation apply;
} activations[] = {
    {"gelu", trga_gelu},
    {"gelu_new", trga_gelu_tanh},
    {"relu", trga_relu},
    {"silu", silu},
    {"tanh", trga_tanh},
    {"sigmoid", trga_sigmoid},
    {"swish", silu},
    {"gelu_python", trga_gelu},
    {"gelu_fast", trga_gelu_tanh},
    {"gelu_accurate", trga_gelu_tanh},
    {"gelu_pytorch_tanh", trga_gelu_tanh},
    {"gelu_python_tanh", trga_gelu_tanh},
};

static activation find_activation(const json_t *name) {
    for (int i = 0; json_is_string(name) && i < COUNT_OF(activations); i++) {
        if (strcmp(json_string_value(name), activations[i].name) == 0) {
            return activations[i].apply;
        }
    }
    return NULL;
}

trga_status check_activation(const json_t *value) {
    short_text names = {""};
    for (int i = 0; i < COUNT_OF(activations); i++) {
        text_append(names.chars, sizeof names.chars, "%s%s", i > 0 ? ", " : "",
                    activations[i].name);
    }
    return find_activation(value) != NULL
               ? TRGA_OK
               : FAIL(TRGA_ERROR_UNSUPPORTED, "must be one of %s", names.chars);
}

trga_value *activate(trga_value *x, const json_t *settings, const char *name) {
    activation apply = find_activation(json_object_get(settings, name));
    return apply != NULL ? apply(x) : NULL;
}

short_text block_name(const char *blocks, int index, const char *name) {
    short_text whole = {""};
    text_append(whole.chars, sizeof whole.chars, "%s.%d.%s", blocks, index, name);
    return whole;
}

/* ---- Settings ------------------------------------------------------------------------------- */

/* Keys about other heads, generation, bookkeeping, or how transformers runs the same sums. */
static bool is_harmless(const char *key) {
    static const char *const patterns[] = {"_*",
                                           "architectures",
                                           "model_type",
                                           "transformers_version",
                                           "triga",
                                           "id2label",
                                           "label2id",
                                           "num_labels",
                                           "problem_type",
                                           "finetuning_task",
                                           "task_specific_params",
                                           "*dtype",
                                           "use_cache",
                                           "return_dict",
                                           "output_*",
                                           "gradient_checkpointing",
                                           "torchscript",
                                           "chunk_size_feed_forward",
                                           "reorder_and_upcast_attn",
                                           "*_token_id",
                                           "*_token_ids",
                                           "summary_*",
                                           "pooler_*",
                                           "directionality",
                                           "n_ctx",
                                           "n_special",
                                           "predict_special_tokens",
                                           "tokenizer_class"};
    for (int i = 0; i < COUNT_OF(patterns); i++) {
        if (fnmatch(patterns[i], key, 0) == 0) {
            return true;
        }
    }
    return false;
}

/* Whether adding, dropping or changing a letter, or swapping two, makes one the other. */
static bool is_one_slip_from(const char *a, const char *b) {
    for (; *a != '\0' && *a == *b; a++) {
        b++;
    }
    size_t a_length = strlen(a);
    size_t b_length = strlen(b);
    for (; a_length > 0 && b_length > 0 && a[a_length - 1] == b[b_length - 1]; a_length--) {
        b_length--;
    }
    return (a_length <= 1 && b_length <= 1) ||
           (a_length == 2 && b_length == 2 && a[0] == b[1] && a[1] == b[0]);
}

/* Whether the key is nearly the name of a setting that the config lacks. */
static bool looks_mistyped(const json_t *config, const setting *list, const char *key) {
    for (const setting *s = list; s->name != NULL; s++) {
        if (json_object_get(config, s->name) == NULL && is_one_slip_from(key, s->name)) {
            return true;
        }
    }
    return false;
}

static trga_status check_kind(json_t *config, const transformer *t) {
    const char *type = json_string_value(json_object_get(config, "model_type"));
    if (type != NULL && strcmp(type, t->model_type) != 0) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "the config's \"model_type\" is \"%.100s\"; give a config of a %s", type,
                    t->model_type);
    }
    static const setting others[] = {{"add_cross_attention", NULL, "false"},
                                     {"is_encoder_decoder", NULL, "false"},
                                     {"pruned_heads", NULL, "{}"},
                                     {"quantization_config", NULL, "null"},
                                     {"auto_map", NULL, "null"},
                                     {NULL, NULL, NULL}};
    return settings_remove_fixed(config, others);
}

/* transformers keeps whatever key a program gave it, so what it wrote may have any. */
trga_status transformer_keep_settings(json_t *config, const architecture *a) {
    const transformer *t = a->transformer;
    bool is_whole = json_object_get(config, "transformers_version") != NULL ||
                    json_object_get(config, "architectures") != NULL;
    TRY(check_kind(config, t));
    for (int i = 0; i < COUNT_OF(t->aliases) && t->aliases[i].key != NULL; i++) {
        json_t *value = json_object_get(config, t->aliases[i].key);
        if (value != NULL) {
            TRY(json_put(config, t->aliases[i].setting, json_incref(value)));
            (void)json_object_del(config, t->aliases[i].key);
        }
    }
    for (void *at = json_object_iter(config), *next = NULL; at != NULL; at = next) {
        const char *key = json_object_iter_key(at);
        next = json_object_iter_next(config, at);
        if (settings_find(a->settings, key) == NULL && (is_whole || is_harmless(key)) &&
            !looks_mistyped(config, a->settings, key)) {
            (void)json_object_del(config, key);
        }
    }
    return TRGA_OK;
}

trga_status transformer_check_heads(const transformer *t, const json_t *settings) {
    int64_t width = setting_integer(settings, t->width);
    int64_t heads = setting_integer(settings, t->heads);
    if (heads < 1 || width % heads != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the setting \"%s\", %" PRId64 ", must be a multiple of \"%s\", %" PRId64,
                    t->width, width, t->heads, heads);
    }
    return TRGA_OK;
}

static trga_status put_missing(json_t *config, const char *key, json_t *value) {
    if (json_object_get(config, key) == NULL) {
        return json_put(config, key, value);
    }
    json_decref(value);
    return TRGA_OK;
}

trga_status transformer_size_for(json_t *config, const transformer *t,
                                 const trga_tokenizer *tokenizer) {
    for (int i = 0; i < COUNT_OF(t->tokens) && t->tokens[i].setting != NULL; i++) {
        int32_t id = tokenizer_role_id(tokenizer, t->tokens[i].role);
        TRY(put_missing(config, t->tokens[i].setting,
                        id != NO_TOKEN ? json_integer(id) : json_null()));
    }
    return put_missing(config, "vocab_size", json_integer(trga_tokenizer_size(tokenizer)));
}

static bool means_the_same(const json_t *a, const json_t *b) {
    return json_is_string(a)   ? find_activation(a) == find_activation(b)
           : json_is_number(a) ? json_number_value(a) == json_number_value(b)
                               : json_equal(a, b);
}

static short_text setting_text(const json_t *value) {
    short_text text = {""};
    (void)json_dumpb(value, text.chars, sizeof text.chars - 1,
                     JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    return text;
}

void transformer_warn_of_differences(const transformer *t, const json_t *ours, const json_t *theirs,
                                     const char *path) {
    for (int i = 0; i <= COUNT_OF(t->unshaped); i++) {
        const char *name = i < COUNT_OF(t->unshaped) ? t->unshaped[i] : t->heads;
        const json_t *own = json_object_get(ours, name);
        const json_t *other = json_object_get(theirs, name);
        if (own != NULL && other != NULL && !means_the_same(own, other)) {
            log_line(TRGA_LOG_WARNING,
                     "%s was made with \"%s\": %s, and this model has %s, so its outputs will "
                     "differ; if that is not meant, name the weights as the model",
                     path, name, setting_text(other).chars, setting_text(own).chars);
        }
    }
}
