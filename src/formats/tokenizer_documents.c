#include "formats/tokenizer_documents.h"

#include <string.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "formats/byte_alphabet.h"

const special_role special_roles[SPECIAL_ROLE_COUNT] = {
    {"bos_token", {"<|endoftext|>", "<s>"}},
    {"eos_token", {"<|endoftext|>", "</s>"}},
    {"unk_token", {"[UNK]", "<unk>", "<|endoftext|>"}},
    {"sep_token", {"[SEP]", "</s>"}},
    {"pad_token", {"[PAD]", "<pad>"}},
    {"cls_token", {"[CLS]", "<s>"}},
    {"mask_token", {"[MASK]", "<mask>"}},
};

static trga_status made(bool succeeded) {
    return succeeded ? TRGA_OK : FAIL(TRGA_ERROR_MEMORY, "out of memory while making a tokenizer");
}

static trga_status assemble(json_t **document, json_t *normalizer, json_t *splitter,
                            json_t *decoder, json_t *model) {
    *document = json_pack("{ss sn sn s[] so so sn so so}", "version", "1.0", "truncation",
                          "padding", "added_tokens", "normalizer", normalizer, "pre_tokenizer",
                          splitter, "post_processor", "decoder", decoder, "model", model);
    return made(*document != NULL);
}

trga_status document_of_words(json_t **document, json_t *vocabulary) {
    return assemble(document,
                    json_pack("{ss sb sb sn sb}", "type", "BertNormalizer", "clean_text", true,
                              "handle_chinese_chars", true, "strip_accents", "lowercase", true),
                    json_pack("{ss}", "type", "BertPreTokenizer"),
                    json_pack("{ss ss sb}", "type", "WordPiece", "prefix", "##", "cleanup", true),
                    json_pack("{ss ss ss si so}", "type", "WordPiece", "unk_token", "[UNK]",
                              "continuing_subword_prefix", "##", "max_input_chars_per_word", 100,
                              "vocab", vocabulary));
}

static json_t *byte_level(void) {
    return json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", true, "use_regex", true);
}

trga_status document_of_merges(json_t **document, json_t *vocabulary, json_t *merges) {
    return assemble(document, json_null(), byte_level(), byte_level(),
                    json_pack("{ss so so}", "type", "BPE", "vocab", vocabulary, "merges", merges));
}

static json_t *vocabulary_of(const json_t *document) {
    return json_object_get(json_object_get(document, "model"), "vocab");
}

trga_status document_of_bytes(json_t **document, bool is_for_bert) {
    static const char *const for_gpt[] = {"<|endoftext|>", NULL};
    static const char *const for_bert[] = {"[PAD]", "[CLS]", "[SEP]", "[MASK]", "[UNK]", NULL};
    const char *const *specials = is_for_bert ? for_bert : for_gpt;
    TRY(document_of_merges(document, json_object(), json_array()));
    json_t *vocabulary = vocabulary_of(*document);
    for (int byte = 0; byte < 256; byte++) {
        char spelling[5] = "";
        (void)utf8_put(spelling, alphabet_character((uint8_t)byte));
        TRY(json_put(vocabulary, spelling, json_integer(byte)));
    }
    for (int i = 0; specials[i] != NULL; i++) {
        TRY(json_put(vocabulary, specials[i], json_integer(256 + i)));
    }
    TRY(document_add_known(*document, specials));
    return is_for_bert ? document_frame_as_bert(*document) : TRGA_OK;
}

const char *token_content(const json_t *token) {
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static const json_t *find_added(const json_t *document, const char *content) {
    const json_t *added = json_object_get(document, "added_tokens");
    for (size_t i = 0; content != NULL && i < json_array_size(added); i++) {
        const char *other = token_content(json_array_get(added, i));
        if (other != NULL && strcmp(other, content) == 0) {
            return json_array_get(added, i);
        }
    }
    return NULL;
}

static json_int_t next_free_id(const json_t *document) {
    const json_t *added = json_object_get(document, "added_tokens");
    int64_t last = (int64_t)json_object_size(vocabulary_of(document)) - 1;
    for (size_t i = 0; i < json_array_size(added); i++) {
        last = max_i64(last, json_integer_value(json_object_get(json_array_get(added, i), "id")));
    }
    return min_i64(last, INT32_MAX) + 1;
}

static bool flag_of(const json_t *token, const char *key, bool otherwise) {
    const json_t *flag = json_object_get(token, key);
    return json_is_boolean(flag) ? json_is_true(flag) : otherwise;
}

trga_status document_add_token(json_t *document, const json_t *token, const json_t *id,
                               bool is_special) {
    const char *content = token_content(token);
    json_t *added = json_object_get(document, "added_tokens");
    if (content == NULL || !json_is_array(added)) {
        return FAIL(TRGA_ERROR_INVALID, "added tokens must be a list of texts, or of objects with "
                                        "a \"content\"");
    }
    if (find_added(document, content) != NULL) {
        return TRGA_OK;
    }
    id = id != NULL ? id : json_object_get(vocabulary_of(document), content);
    is_special = flag_of(token, "special", is_special);
    json_t *entry =
        json_pack("{sI ss sb sb sb sb sb}", "id",
                  id != NULL ? json_integer_value(id) : next_free_id(document), "content", content,
                  "single_word", flag_of(token, "single_word", false), "lstrip",
                  flag_of(token, "lstrip", false), "rstrip", flag_of(token, "rstrip", false),
                  "normalized", flag_of(token, "normalized", !is_special), "special", is_special);
    return made(json_array_append_new(added, entry) == 0);
}

trga_status document_add_known(json_t *document, const char *const *contents) {
    trga_status status = TRGA_OK;
    for (; status == TRGA_OK && *contents != NULL; contents++) {
        if (json_object_get(vocabulary_of(document), *contents) != NULL) {
            json_t *token = json_string(*contents);
            status = document_add_token(document, token, NULL, true);
            json_decref(token);
        }
    }
    return status;
}

/* A role that is as usual goes unrecorded, so that saving and reading a document keeps its hash. */
trga_status document_assign(json_t *document, const char *role, const json_t *token) {
    TRY(document_add_token(document, token, NULL, true));
    if (document_role(document, role) == find_added(document, token_content(token))) {
        return TRGA_OK;
    }
    if (!json_is_object(json_object_get(document, "roles"))) {
        TRY(json_put(document, "roles", json_object()));
    }
    return json_put(json_object_get(document, "roles"), role, json_string(token_content(token)));
}

const json_t *document_role(const json_t *document, const char *role) {
    const json_t *named = json_object_get(json_object_get(document, "roles"), role);
    const json_t *found = find_added(document, json_string_value(named));
    for (int r = 0; r < SPECIAL_ROLE_COUNT; r++) {
        const special_role *known = &special_roles[r];
        for (int i = 0;
             found == NULL && strcmp(known->key, role) == 0 && i < COUNT_OF(known->usual); i++) {
            found = find_added(document, known->usual[i]);
        }
    }
    return found;
}

trga_status document_frame_as_bert(json_t *document) {
    const json_t *first = document_role(document, "cls_token");
    const json_t *last = document_role(document, "sep_token");
    if (first == NULL || last == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "its vocabulary lacks [CLS] or [SEP]; it must be BERT's, "
                                        "with a token on each line");
    }
    return json_put(document, "post_processor",
                    json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "sep",
                              token_content(last), json_object_get(last, "id"), "cls",
                              token_content(first), json_object_get(first, "id")));
}
