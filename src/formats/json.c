#include "formats/json.h"

#include "base/file.h"
#include "base/memory.h"

/* Never too few. */
static size_t count_values(const char *text, size_t length) {
    size_t count = 1;
    bool quoted = false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\\') {
            i++;
        } else if (text[i] == '"') {
            quoted = !quoted;
        } else if (!quoted) {
            count += text[i] == ',' || text[i] == '[' || text[i] == '{';
        }
    }
    return count;
}

trga_status json_parse(json_t **value, json_type type, const char *text, size_t length,
                       const char *what) {
    *value = NULL;
    if (count_values(text, length) > JSON_MAX_VALUES) {
        return FAIL(TRGA_ERROR_INVALID, "%s has more than the limit of %d JSON values", what,
                    JSON_MAX_VALUES);
    }
    json_error_t error;
    json_t *parsed = json_loadb(text, length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
    if (parsed == NULL) {
        for (char *c = error.text; *c != '\0'; c++) { /* it quotes bytes that may not be text */
            *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
        }
        return FAIL(TRGA_ERROR_INVALID, "%s is not valid JSON: %s, at line %d, column %d", what,
                    error.text, error.line, error.column);
    }
    if (json_typeof(parsed) != type) {
        json_decref(parsed);
        return FAIL(TRGA_ERROR_INVALID, "%s must be a JSON %s", what,
                    type == JSON_OBJECT ? "object, in {braces}" : "list, in [brackets]");
    }
    *value = parsed;
    return TRGA_OK;
}

trga_status json_read_object(json_t **object, const char *path, size_t limit) {
    char *text = NULL;
    size_t length = 0;
    *object = NULL;
    TRY(file_read(&text, &length, path, limit));
    trga_status status = json_parse(object, JSON_OBJECT, text, length, path);
    memory_free(text);
    return status;
}

static char *print(const json_t *value, size_t flags) {
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = length > 0 ? memory_allocate(length + 1, 1) : NULL;
    if (text == NULL || json_dumpb(value, text, length, flags) != length) {
        memory_free(text);
        return NULL;
    }
    return text;
}

/* 15 digits give back what people typed, 0.1 and not 0.10000000000000001, but are not always
 * enough. */
trga_status json_print(char **text, const json_t *value, size_t flags) {
    *text = print(value, flags | JSON_REAL_PRECISION(15));
    json_t *reread = *text != NULL ? json_loads(*text, 0, NULL) : NULL;
    if (!json_equal(reread, value)) {
        memory_free(*text);
        *text = print(value, flags);
    }
    json_decref(reread);
    return *text != NULL ? TRGA_OK : FAIL(TRGA_ERROR_MEMORY, "out of memory while writing JSON");
}

trga_status json_put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0) {
        return FAIL(TRGA_ERROR_INVALID, "\"%s\" cannot be stored: its name and text must be UTF-8",
                    key);
    }
    return TRGA_OK;
}
