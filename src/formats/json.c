#include "formats/json.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "formats/text_file.h"

/* Jansson says only that it failed, but the allocator has said why. */
trga_status json_not_made(const char *what, const char *name) {
    bool lacks_memory = errno == ENOMEM;
    errno = 0;
    return lacks_memory ? json_out_of_memory()
                        : FAIL(TRGA_ERROR_INVALID, "%s \"%s\" cannot be stored: it is not UTF-8",
                               what, name);
}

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

trga_status json_decode_if_any(json_t **value, const char *text) {
    json_fault ignored;
    *value = NULL;
    return text != NULL ? json_decode(value, &ignored, text, strlen(text)) : TRGA_OK;
}

trga_status json_parse(json_t **value, json_type type, const char *text, size_t length,
                       const char *what) {
    *value = NULL;
    if (count_values(text, length) > JSON_MAX_VALUES) {
        return FAIL(TRGA_ERROR_INVALID, "%s has more than the limit of %d JSON values", what,
                    JSON_MAX_VALUES);
    }
    json_t *parsed = NULL;
    json_fault fault;
    TRY(json_decode(&parsed, &fault, text, length));
    if (parsed == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "%s is not valid JSON: it has %s, at line %d, column %d",
                    what, fault.cause, fault.line, fault.column);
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

trga_status json_read_saved_object(json_t **object, const char *path, size_t limit) {
    char *text = NULL;
    *object = NULL;
    TRY(text_file_read(&text, path, limit));
    trga_status status = json_parse(object, JSON_OBJECT, text, strlen(text), path);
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
    json_t *reread = NULL;
    trga_status status = json_decode_if_any(&reread, *text);
    if (*text != NULL && !json_equal(reread, value)) {
        memory_free(*text);
        *text = status == TRGA_OK ? print(value, flags) : NULL;
    }
    json_decref(reread);
    return *text != NULL ? TRGA_OK : json_out_of_memory();
}

trga_status json_put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) {
        return TRGA_OK;
    }
    if (object == NULL || (value != NULL && utf8_is_valid(key))) {
        return json_out_of_memory();
    }
    return json_not_made("the name or the text of", key);
}

json_t *json_appended(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) != 0) {
        json_decref(list);
        return NULL;
    }
    return list;
}

static bool take_member(const json_member *m, json_t *value) {
    if (m->text != NULL) {
        *m->text = json_string_value(value);
    } else if (m->integer != NULL) {
        *m->integer = json_integer_value(value);
    } else if (m->number != NULL) {
        *m->number = json_number_value(value);
    } else if (m->truth != NULL) {
        *m->truth = json_is_true(value);
    } else {
        *m->any = value;
    }
    return m->text != NULL      ? json_is_string(value)
           : m->integer != NULL ? json_is_integer(value)
           : m->number != NULL  ? json_is_number(value)
                                : m->truth == NULL || json_is_boolean(value);
}

bool json_take(const json_t *object, const json_member *members) {
    bool is_sound = json_is_object(object);
    for (const json_member *m = members; is_sound && m->key != NULL; m++) {
        json_t *value = json_object_get(object, m->key);
        is_sound = value != NULL ? take_member(m, value) : m->is_optional;
    }
    return is_sound;
}
