/* Jansson, with limits on what it is given and triga's errors. */
#ifndef TRIGA_FORMATS_JSON_H
#define TRIGA_FORMATS_JSON_H

#include <jansson.h>

#include "base/error.h"

/* A parsed value costs a hundred times its text, so the text's length alone bounds too little. */
enum { JSON_MAX_VALUES = 1000000 };

/* Parses a JSON_OBJECT or JSON_ARRAY without duplicate keys. `what` names it in a message. */
trga_status json_parse(json_t **value, json_type type, const char *text, size_t length,
                       const char *what);

/* The same for the object in a file of at most `limit` bytes. */
trga_status json_read_object(json_t **object, const char *path, size_t limit);

/* New text, for memory_free, in which keys keep their order and numbers their exact value. */
trga_status json_print(char **text, const json_t *value, size_t flags);

/* Sets a member, and takes over `value`, which is NULL if Jansson could not make it. */
trga_status json_put(json_t *object, const char *key, json_t *value);

#endif
