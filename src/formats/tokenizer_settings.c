#include "formats/tokenizer_settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "formats/tokenizer_documents.h"
#include "formats/tokenizer_files.h"

enum { MOST_SIDE_TOKENS = 10000 };

static const char *class_of(const tokenizer_reading *r) {
    const char *name = json_string_value(json_object_get(r->settings, "tokenizer_class"));
    return name != NULL ? name : json_string_value(json_object_get(r->model_config, "model_type"));
}

/* The older files do not say how text is split, and many families share their names. */
static trga_status check_family(const tokenizer_reading *r) {
    static const struct {
        const char *name;
        tokenizer_layout layout;
    } families[] = {{"bert", LAYOUT_WORDS},
                    {"distilbert", LAYOUT_WORDS},
                    {"electra", LAYOUT_WORDS},
                    {"gpt2", LAYOUT_MERGES}};
    const char *name = class_of(r);
    if (r->layout == LAYOUT_WHOLE || name == NULL) {
        return TRGA_OK;
    }
    const char *suffix = strstr(name, "Tokenizer");
    size_t length = suffix != NULL ? (size_t)(suffix - name) : strlen(name);
    for (int i = 0; i < COUNT_OF(families); i++) {
        if (families[i].layout == r->layout && strlen(families[i].name) == length &&
            strncasecmp(name, families[i].name, length) == 0) {
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "it is for %.60s, whose older files are not supported; have transformers save it "
                "as a " TOKENIZER_FILE,
                name);
}

static trga_status refuse_settings(const tokenizer_reading *r) {
    static const struct {
        const char *key;
        json_type refused;
    } settings[] = {{"do_basic_tokenize", JSON_FALSE},
                    {"never_split", JSON_ARRAY},
                    {"split_special_tokens", JSON_TRUE},
                    {"add_bos_token", JSON_TRUE},
                    {"add_eos_token", JSON_TRUE}};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        const json_t *value = json_object_get(r->settings, settings[i].key);
        if (value != NULL && json_typeof(value) == settings[i].refused &&
            (!json_is_array(value) || json_array_size(value) > 0)) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "its " TOKENIZER_CONFIG_FILE " sets \"%s\", which is not supported; use a "
                        "tokenizer without it",
                        settings[i].key);
        }
    }
    return TRGA_OK;
}

static trga_status apply_settings(const tokenizer_reading *r) {
    static const char *const settings[][3] = {
        {"do_lower_case", "normalizer", "lowercase"},
        {"strip_accents", "normalizer", "strip_accents"},
        {"tokenize_chinese_chars", "normalizer", "handle_chinese_chars"},
        {"add_prefix_space", "pre_tokenizer", "add_prefix_space"}};
    const char *name = class_of(r);
    if (name != NULL &&
        (strcmp(name, GENERIC_CLASS) == 0 || strcmp(name, "TokenizersBackend") == 0)) {
        return TRGA_OK;
    }
    for (int i = 0; i < COUNT_OF(settings); i++) {
        json_t *value = json_object_get(r->settings, settings[i][0]);
        json_t *component = json_object_get(r->document, settings[i][1]);
        if (is_given(value) && json_object_get(component, settings[i][2]) != NULL) {
            TRY(json_put(component, settings[i][2], json_incref(value)));
        }
    }
    return TRGA_OK;
}

static const json_t *named_special(const tokenizer_reading *r, const char *key) {
    const json_t *value = json_object_get(r->specials, key);
    return is_given(value) ? value : json_object_get(r->settings, key);
}

static bool is_named_special(const tokenizer_reading *r, const char *content) {
    const json_t *others = named_special(r, "additional_special_tokens");
    for (size_t i = 0; i < SPECIAL_ROLE_COUNT + json_array_size(others); i++) {
        const char *other =
            token_content(i < SPECIAL_ROLE_COUNT ? named_special(r, special_roles[i].key)
                                                 : json_array_get(others, i - SPECIAL_ROLE_COUNT));
        if (other != NULL && strcmp(other, content) == 0) {
            return true;
        }
    }
    return false;
}

static trga_status add_numbered(const tokenizer_reading *r, json_t *token, json_t *id) {
    const char *content = token_content(token);
    trga_status status =
        document_add_token(r->document, token, id, content != NULL && is_named_special(r, content));
    json_decref(token);
    json_decref(id);
    return status;
}

static trga_status add_side_tokens(const tokenizer_reading *r) {
    json_t *described = json_object_get(r->settings, "added_tokens_decoder");
    const json_t *others = named_special(r, "additional_special_tokens");
    const json_t *extras = named_special(r, "extra_special_tokens");
    if (json_object_size(described) > MOST_SIDE_TOKENS ||
        json_object_size(r->added) > MOST_SIDE_TOKENS ||
        json_array_size(others) + json_array_size(extras) > MOST_SIDE_TOKENS) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "the files beside it add more than the limit of %d tokens", MOST_SIDE_TOKENS);
    }
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(described, key, value) {
        TRY(add_numbered(r, json_incref(value), json_integer(strtoll(key, NULL, 10))));
    }
    json_object_foreach(r->added, key, value) {
        TRY(add_numbered(r, json_string(key), json_incref(value)));
    }
    for (int i = 0; i < SPECIAL_ROLE_COUNT; i++) {
        const json_t *token = named_special(r, special_roles[i].key);
        if (is_given(token)) {
            TRY(document_assign(r->document, special_roles[i].key, token));
        }
    }
    for (size_t i = 0; i < json_array_size(others); i++) {
        TRY(document_add_token(r->document, json_array_get(others, i), NULL, true));
    }
    for (size_t i = 0; i < json_array_size(extras); i++) {
        TRY(document_add_token(r->document, json_array_get(extras, i), NULL, true));
    }
    return TRGA_OK;
}

static json_int_t id_at(const json_t *added, size_t index) {
    return json_integer_value(json_object_get(json_array_get(added, index), "id"));
}

/* New ids are given in the list's order, but added_tokens.json is in the order of the alphabet. */
static void sort_added_tokens(json_t *added, size_t first_new) {
    for (size_t i = first_new; i < json_array_size(added); i++) {
        size_t place = i;
        while (place > first_new && id_at(added, place - 1) > id_at(added, i)) {
            place--;
        }
        if (place < i && json_array_insert(added, place, json_array_get(added, i)) == 0) {
            (void)json_array_remove(added, i + 1);
        }
    }
}

static trga_status add_usual_tokens(const tokenizer_reading *r) {
    static const char *const of_bert[] = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", NULL};
    static const char *const of_gpt[] = {"<|endoftext|>", NULL};
    if (r->layout != LAYOUT_WORDS) {
        return r->layout == LAYOUT_MERGES ? document_add_known(r->document, of_gpt) : TRGA_OK;
    }
    TRY(document_add_known(r->document, of_bert));
    const char *unknown = token_content(document_role(r->document, "unk_token"));
    if (unknown != NULL) {
        TRY(json_put(json_object_get(r->document, "model"), "unk_token", json_string(unknown)));
    }
    return document_frame_as_bert(r->document);
}

/* A file's truncation and padding are those of the last call before it was saved. As in
 * transformers, each call sets its own. */
trga_status tokenizer_settings_fold(const tokenizer_reading *r) {
    json_t *added = json_object_get(r->document, "added_tokens");
    size_t added_count = json_array_size(added);
    TRY(check_family(r));
    TRY(refuse_settings(r));
    TRY(apply_settings(r));
    TRY(add_side_tokens(r));
    TRY(add_usual_tokens(r));
    sort_added_tokens(added, added_count);
    TRY(json_put(r->document, "truncation", json_null()));
    return json_put(r->document, "padding", json_null());
}
