#include "formats/tokenizer_files.h"

#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "formats/hub.h"
#include "formats/text_file.h"
#include "formats/tokenizer_documents.h"
#include "formats/tokenizer_settings.h"

enum { MOST_FILE_BYTES = 64 << 20 };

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

static trga_status read_optional(json_t **object, const char *folder, const char *name) {
    file_path path = path_join(folder, name);
    return path_exists(path.chars) ? json_read_saved_object(object, path.chars, MOST_FILE_BYTES)
                                   : TRGA_OK;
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

static json_t *model_member(const tokenizer_reading *r, const char *key) {
    return json_object_get(json_object_get(r->document, "model"), key);
}

static trga_status read_main_file(tokenizer_reading *r, const char *path, const char *folder) {
    const char *name = path_name(path);
    const char *extension = strrchr(name, '.');
    if (strcmp(name, TOKENIZER_VOCABULARY_FILE) == 0 || strcmp(name, TOKENIZER_MERGES_FILE) == 0) {
        json_t *vocabulary = NULL;
        r->layout = LAYOUT_MERGES;
        TRY(json_read_saved_object(&vocabulary, path_join(folder, TOKENIZER_VOCABULARY_FILE).chars,
                                   MOST_FILE_BYTES));
        TRY(document_of_merges(&r->document, vocabulary, json_array()));
        return read_lines(model_member(r, "merges"), path_join(folder, TOKENIZER_MERGES_FILE).chars,
                          take_merge);
    }
    if (extension != NULL && strcasecmp(extension, ".txt") == 0) {
        r->layout = LAYOUT_WORDS;
        TRY(document_of_words(&r->document, json_object()));
        return read_lines(model_member(r, "vocab"), path, take_word);
    }
    return json_read_saved_object(&r->document, path, MOST_FILE_BYTES);
}

static trga_status read_files(tokenizer_reading *r, const char *path) {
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

static trga_status read_document(char **document, tokenizer_reading *r, const char *path) {
    TRY(read_files(r, path));
    trga_status status = tokenizer_settings_fold(r);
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
    tokenizer_reading r = {LAYOUT_WHOLE, .document = NULL};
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
