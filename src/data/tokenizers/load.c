/* From a parsed tokenizer.json to a tokenizer. */
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "data/tokenizers/parts.h"
#include "formats/tokenizer_documents.h"

span json_span(const json_t *value) {
    return (span){json_is_string(value) ? json_string_value(value) : "", json_string_length(value)};
}

bool has_type(const json_t *component, const char *type) {
    return strcmp(json_span(json_object_get(component, "type")).chars, type) == 0;
}

trga_status refuse_type(const json_t *component, const char *what, const char *known) {
    span type = json_span(json_object_get(component, "type"));
    return FAIL(TRGA_ERROR_UNSUPPORTED, "its %s is %.60s, which is not supported; it must be %s",
                what, type.length > 0 ? type.chars : "missing or has no type", known);
}

static trga_status refuse_option(const char *what, const char *key) {
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "its %s sets \"%.60s\", which is not supported; use a tokenizer without it", what,
                key);
}

trga_status check_members(json_t *component, const char *what, const char *known) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(component, key, value) {
        short_text spaced = {""};
        text_append(spaced.chars, sizeof spaced.chars, " %.100s ", key);
        if (strchr(key, ' ') != NULL || strstr(known, spaced.chars) == NULL) {
            return refuse_option(what, key);
        }
    }
    return TRGA_OK;
}

trga_status read_flag(bool *flag, const json_t *component, const char *key) {
    const json_t *value = json_object_get(component, key);
    if (json_is_boolean(value)) {
        *flag = json_is_true(value);
    } else if (is_given(value)) {
        return FAIL(TRGA_ERROR_INVALID, "its \"%s\" must be true or false", key);
    }
    return TRGA_OK;
}

trga_status require_unset(const json_t *component, const char *what, const char *key) {
    const json_t *value = json_object_get(component, key);
    bool is_unset = !is_given(value) || json_is_false(value) ||
                    (json_is_number(value) && json_number_value(value) == 0) ||
                    (json_is_string(value) && json_string_length(value) == 0);
    return is_unset ? TRGA_OK : refuse_option(what, key);
}

static trga_status count_ids(trga_tokenizer *t, json_t *vocabulary) {
    const char *word = NULL;
    json_t *id = NULL;
    json_object_foreach(vocabulary, word, id) {
        json_int_t value = json_integer_value(id);
        if (!json_is_integer(id) || value < 0 || value >= JSON_MAX_VALUES) {
            return FAIL(TRGA_ERROR_INVALID, "the id of \"%.60s\" must be a whole number below %d",
                        word, JSON_MAX_VALUES);
        }
        if (strlen(word) > TOKEN_MOST_BYTES) {
            return FAIL(TRGA_ERROR_INVALID, "token %d is longer than the limit of %d bytes",
                        (int)value, TOKEN_MOST_BYTES);
        }
        t->size = (int32_t)max_i64(t->size, value + 1);
    }
    t->vocabulary_count = (int32_t)json_object_size(vocabulary);
    return t->size > 0 ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "its model has no \"vocab\" of tokens");
}

static trga_status load_vocabulary(trga_tokenizer *t, json_t *vocabulary, size_t added_count) {
    TRY(count_ids(t, vocabulary));
    TRY(word_table_create(&t->vocabulary, &t->memory, (size_t)t->vocabulary_count));
    t->tokens = arena_allocate(&t->memory, (size_t)t->size + added_count, sizeof *t->tokens);
    if (t->tokens == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    const char *word = NULL;
    json_t *value = NULL;
    json_object_foreach(vocabulary, word, value) {
        int32_t id = (int32_t)json_integer_value(value);
        span *text = &t->tokens[id].text;
        if (text->chars != NULL) {
            return FAIL(TRGA_ERROR_INVALID, "\"%.60s\" and \"%.60s\" both have the id %d",
                        text->chars, word, id);
        }
        *text = (span){arena_copy_string(&t->memory, word), strlen(word)};
        if (text->chars == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        word_table_put(&t->vocabulary, *text, id);
    }
    return TRGA_OK;
}

static trga_status choose_scheme(trga_tokenizer *t, json_t *model, json_t *splitter,
                                 json_t *decoder) {
    /* Early files do not give the model's type. */
    bool is_untyped = json_is_object(model) && has_type(model, "");
    if (has_type(model, byte_pair_scheme.model_type) ||
        (is_untyped && json_object_get(model, "merges") != NULL)) {
        t->scheme = &byte_pair_scheme;
    } else if (has_type(model, wordpiece_scheme.model_type) || is_untyped) {
        t->scheme = &wordpiece_scheme;
    } else {
        return refuse_type(model, "model", "WordPiece or BPE");
    }
    if (!has_type(splitter, t->scheme->splitter_type)) {
        return refuse_type(splitter, "pre_tokenizer", t->scheme->splitter_type);
    }
    return has_type(decoder, t->scheme->decoder_type)
               ? TRGA_OK
               : refuse_type(decoder, "decoder", t->scheme->decoder_type);
}

static void find_roles(trga_tokenizer *t, const json_t *document) {
    static const char *const keys[TOKEN_ROLES] = {[TOKEN_PADDING] = "pad_token",
                                                  [TOKEN_MASK] = "mask_token",
                                                  [TOKEN_END_OF_TEXT] = "eos_token"};
    for (int role = 0; role < TOKEN_ROLES; role++) {
        const json_t *id = json_object_get(document_role(document, keys[role]), "id");
        t->roles[role] = id != NULL ? (int32_t)json_integer_value(id) : NO_TOKEN;
    }
}

trga_status tokenizer_load(trga_tokenizer *t, json_t *document) {
    json_t *model = json_object_get(document, "model");
    json_t *splitter = json_object_get(document, "pre_tokenizer");
    json_t *decoder = json_object_get(document, "decoder");
    json_t *added = json_object_get(document, "added_tokens");
    TRY(choose_scheme(t, model, splitter, decoder));
    TRY(check_members(document, "document",
                      " version truncation padding added_tokens normalizer pre_tokenizer "
                      "post_processor decoder model roles "));
    TRY(require_unset(document, "document", "truncation"));
    TRY(require_unset(document, "document", "padding"));
    TRY(normalizer_load(&t->normalizer, json_object_get(document, "normalizer")));
    TRY(load_vocabulary(t, json_object_get(model, "vocab"), json_array_size(added)));
    TRY(t->scheme->load(t, model, splitter, decoder));
    TRY(added_tokens_load(t, added));
    find_roles(t, document);
    return frames_load(t, json_object_get(document, "post_processor"));
}
