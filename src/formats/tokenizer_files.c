#include "formats/tokenizer_files.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "formats/hub.h"
#include "formats/text_file.h"
#include "formats/tokenizer_documents.h"

enum { MOST_FILE_BYTES = 64 << 20, MOST_SIDE_TOKENS = 10000 };

/* A class that takes tokenizer.json as it is. Those of BERT and GPT-2 rebuild parts of it. */
#define GENERIC_CLASS "PreTrainedTokenizerFast"

bool is_builtin_tokenizer(const char *name) {
    return strcmp(name, "bytes") == 0 || strcmp(name, "bytes-bert") == 0;
}

trga_status tokenizer_builtin_document(char **document, const char *name) {
    json_t *json = NULL;
    *document = NULL;
    trga_status status = document_of_bytes(&json, strcmp(name, "bytes-bert") == 0);
    if (status == TRGA_OK) {
        status = json_print(document, json, JSON_COMPACT);
    }
    json_decref(json);
    return status;
}

/* NULL if the folder has none. */
static const char *main_file(const char *folder) {
    if (path_exists(path_join(folder, TOKENIZER_FILE).chars)) {
        return TOKENIZER_FILE;
    }
    if (path_exists(path_join(folder, TOKENIZER_WORDS_FILE).chars)) {
        return TOKENIZER_WORDS_FILE;
    }
    return path_exists(path_join(folder, TOKENIZER_VOCABULARY_FILE).chars) &&
                   path_exists(path_join(folder, TOKENIZER_MERGES_FILE).chars)
               ? TOKENIZER_VOCABULARY_FILE
               : NULL;
}

bool folder_has_tokenizer(const char *folder) {
    return main_file(folder) != NULL;
}

/* ---- Reading the files ---------------------------------------------------------------------- */

typedef enum layout { LAYOUT_WHOLE, LAYOUT_WORDS, LAYOUT_MERGES } layout;

/* Those but the document are NULL if the folder lacks their file. */
typedef struct reading {
    layout layout;
    json_t *document;
    json_t *settings, *specials, *added, *model_config;
} reading;

static trga_status read_json(json_t **object, const char *path) {
    char *text = NULL;
    TRY(text_file_read(&text, path, MOST_FILE_BYTES));
    trga_status status = json_parse(object, JSON_OBJECT, text, strlen(text), path);
    memory_free(text);
    return status;
}

static trga_status read_optional(json_t **object, const char *folder, const char *name) {
    file_path path = path_join(folder, name);
    return path_exists(path.chars) ? read_json(object, path.chars) : TRGA_OK;
}

typedef trga_status line_taker(json_t *into, const char *line, int index);

static trga_status take_word(json_t *vocabulary, const char *line, int index) {
    return json_put(vocabulary, line, json_integer(index));
}

static trga_status take_merge(json_t *merges, const char *line, int index) {
    if (line[0] == '\0' || (index == 0 && strncmp(line, "#version", strlen("#version")) == 0)) {
        return TRGA_OK;
    }
    return json_array_append_new(merges, json_string(line)) == 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_MEMORY, "out of memory while reading merges");
}

/* Blanks at the end of a line, and blank lines at the end of the file, are no part of it. */
static trga_status read_lines(json_t *into, const char *path, line_taker *take) {
    char *text = NULL;
    TRY(text_file_read(&text, path, MOST_FILE_BYTES));
    char *end = text + strlen(text);
    while (end > text && strchr(" \t\n", end[-1]) != NULL) {
        *--end = '\0';
    }
    trga_status status = TRGA_OK;
    char *line = text;
    for (int index = 0; status == TRGA_OK && line < end; index++) {
        size_t length = strcspn(line, "\n");
        char *next = line + length + 1;
        while (length > 0 && (line[length - 1] == ' ' || line[length - 1] == '\t')) {
            length--;
        }
        line[length] = '\0';
        status = index < JSON_MAX_VALUES
                     ? take(into, line, index)
                     : FAIL(TRGA_ERROR_INVALID, "%s has more than the limit of %d lines", path,
                            JSON_MAX_VALUES);
        line = next;
    }
    memory_free(text);
    return status;
}

static json_t *model_member(const reading *r, const char *key) {
    return json_object_get(json_object_get(r->document, "model"), key);
}

static trga_status read_main_file(reading *r, const char *path, const char *folder) {
    const char *name = path_name(path);
    const char *extension = strrchr(name, '.');
    if (strcmp(name, TOKENIZER_VOCABULARY_FILE) == 0 || strcmp(name, TOKENIZER_MERGES_FILE) == 0) {
        json_t *vocabulary = NULL;
        r->layout = LAYOUT_MERGES;
        TRY(read_json(&vocabulary, path_join(folder, TOKENIZER_VOCABULARY_FILE).chars));
        TRY(document_of_merges(&r->document, vocabulary, json_array()));
        return read_lines(model_member(r, "merges"), path_join(folder, TOKENIZER_MERGES_FILE).chars,
                          take_merge);
    }
    if (extension != NULL && strcasecmp(extension, ".txt") == 0) {
        r->layout = LAYOUT_WORDS;
        TRY(document_of_words(&r->document, json_object()));
        return read_lines(model_member(r, "vocab"), path, take_word);
    }
    return read_json(&r->document, path);
}

static trga_status read_files(reading *r, const char *path) {
    file_path folder = path_folder(path);
    TRY(read_main_file(r, path, folder.chars));
    if (r->layout != LAYOUT_WHOLE) {
        TRY(read_optional(&r->model_config, folder.chars, HUB_CONFIG_FILE));
    } else if (strcmp(path_name(path), TOKENIZER_FILE) != 0) {
        return TRGA_OK; /* the files beside it are another tokenizer's */
    }
    TRY(read_optional(&r->settings, folder.chars, TOKENIZER_CONFIG_FILE));
    TRY(read_optional(&r->specials, folder.chars, TOKENIZER_SPECIALS_FILE));
    return read_optional(&r->added, folder.chars, TOKENIZER_ADDED_FILE);
}

/* ---- Folding the side files into the document ----------------------------------------------- */

static const char *class_of(const reading *r) {
    const char *name = json_string_value(json_object_get(r->settings, "tokenizer_class"));
    return name != NULL ? name : json_string_value(json_object_get(r->model_config, "model_type"));
}

/* The older files do not say how text is split, and many families share their names. */
static trga_status check_family(const reading *r) {
    static const struct {
        const char *name;
        layout layout;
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

static trga_status refuse_settings(const reading *r) {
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

static trga_status apply_settings(const reading *r) {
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

static const json_t *named_special(const reading *r, const char *key) {
    const json_t *value = json_object_get(r->specials, key);
    return is_given(value) ? value : json_object_get(r->settings, key);
}

static bool is_named_special(const reading *r, const char *content) {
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

static trga_status add_numbered(const reading *r, json_t *token, json_t *id) {
    const char *content = token_content(token);
    trga_status status =
        document_add_token(r->document, token, id, content != NULL && is_named_special(r, content));
    json_decref(token);
    json_decref(id);
    return status;
}

static trga_status add_side_tokens(const reading *r) {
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

static trga_status add_usual_tokens(const reading *r) {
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
static trga_status fold(const reading *r) {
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

static trga_status read_document(char **document, reading *r, const char *path) {
    TRY(read_files(r, path));
    trga_status status = fold(r);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
        return status;
    }
    return json_print(document, r->document, JSON_COMPACT);
}

trga_status tokenizer_files_read(char **document, const char *path) {
    *document = NULL;
    file_path file = path_format("%s", path);
    if (path_is_folder(path)) {
        const char *name = main_file(path);
        if (name == NULL) {
            return TRGA_OK;
        }
        file = path_join(path, name);
    }
    reading r = {LAYOUT_WHOLE, .document = NULL};
    trga_status status = read_document(document, &r, file.chars);
    json_t *const parsed[] = {r.document, r.settings, r.specials, r.added, r.model_config};
    for (int i = 0; i < COUNT_OF(parsed); i++) {
        json_decref(parsed[i]);
    }
    return status;
}

/* ---- Writing -------------------------------------------------------------------------------- */

static trga_status write_json(const char *folder, const char *name, const json_t *json,
                              size_t flags) {
    char *text = NULL;
    TRY(json_print(&text, json, flags));
    trga_status status = file_write(path_join(folder, name).chars, text, strlen(text));
    memory_free(text);
    return status;
}

/* GPT-2 would add the type ids' embeddings if it were given them, and BERT needs them. */
static json_t *input_names(const json_t *document) {
    return document_role(document, "cls_token") != NULL
               ? json_pack("[sss]", "input_ids", "token_type_ids", "attention_mask")
               : json_pack("[ss]", "input_ids", "attention_mask");
}

static trga_status write_files(const char *folder, json_t *document, json_t *settings,
                               int64_t longest_sequence) {
    TRY(json_put(settings, "tokenizer_class", json_string(GENERIC_CLASS)));
    TRY(json_put(settings, "model_input_names", input_names(document)));
    if (longest_sequence > 0) {
        TRY(json_put(settings, "model_max_length", json_integer(longest_sequence)));
    }
    for (int i = 0; i < SPECIAL_ROLE_COUNT; i++) {
        const char *content = token_content(document_role(document, special_roles[i].key));
        if (content != NULL) {
            TRY(json_put(settings, special_roles[i].key, json_string(content)));
        }
    }
    (void)json_object_del(document, "roles");
    TRY(write_json(folder, TOKENIZER_CONFIG_FILE, settings, JSON_INDENT(2)));
    return write_json(folder, TOKENIZER_FILE, document, JSON_COMPACT);
}

trga_status tokenizer_files_write(const char *folder, const char *document,
                                  int64_t longest_sequence) {
    json_t *json = NULL;
    TRY(json_parse(&json, JSON_OBJECT, document, strlen(document), "the model's tokenizer"));
    json_t *settings = json_object();
    trga_status status = write_files(folder, json, settings, longest_sequence);
    json_decref(settings);
    json_decref(json);
    return status;
}
