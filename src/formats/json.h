/* Jansson, with limits on what it is given and triga's errors. */
#ifndef TRIGA_FORMATS_JSON_H
#define TRIGA_FORMATS_JSON_H

#include <jansson.h>

#include "base/error.h"

/* A parsed value costs a hundred times its text, so the text's length alone bounds too little. */
enum { JSON_MAX_VALUES = 1000000 };

typedef struct json_fault {
    const char *cause; /* such as "a duplicate key"; NULL if there is none */
    int line, column;
} json_fault;

#define JSON_HOLDS_NUL "\\u0000, which is not text"

/* Decodes any value. For text that is not JSON it gives NULL and a fault; it fails only for lack of
 * memory. */
trga_status json_decode(json_t **value, json_fault *fault, const char *text, size_t length);

/* The same for text that may be NULL, or not JSON, and then says nothing. */
trga_status json_decode_if_any(json_t **value, const char *text);

/* Parses a JSON_OBJECT or JSON_ARRAY without duplicate keys. `what` names it in a message. */
trga_status json_parse(json_t **value, json_type type, const char *text, size_t length,
                       const char *what);

/* The same for the object in a file of at most `limit` bytes. */
trga_status json_read_object(json_t **object, const char *path, size_t limit);

/* And in a file that an editor may have saved, in any encoding that text_file_read takes. */
trga_status json_read_saved_object(json_t **object, const char *path, size_t limit);

/* New text, for memory_free, in which keys keep their order and numbers their exact value. */
trga_status json_print(char **text, const json_t *value, size_t flags);

/* Sets a member, and takes over `value`, which is NULL if Jansson could not make it. */
trga_status json_put(json_t *object, const char *key, json_t *value);

/* For a value that Jansson could not make from text: it is not UTF-8, or there is no memory. */
trga_status json_not_made(const char *what, const char *name);

/* Takes over both. Like Jansson's builders it passes a NULL on, so one check at the end is enough.
 */
json_t *json_appended(json_t *list, json_t *item);

/* A member to take, and the one place for it that also says its type. */
typedef struct json_member {
    const char *key;
    bool is_optional;
    const char **text;
    int64_t *integer;
    double *number;
    bool *truth;
    json_t **any;
} json_member;

/* Whether an object has the members, in their types. Unlike json_unpack, it allocates nothing. */
#define JSON_TAKE(object, ...) json_take(object, (const json_member[]){__VA_ARGS__, {.key = NULL}})
bool json_take(const json_t *object, const json_member *members);

static inline trga_status json_out_of_memory(void) {
    return FAIL(TRGA_ERROR_MEMORY, "out of memory for JSON");
}

#endif
