/* An architecture's own settings: their checks and usual values. */
#ifndef TRIGA_MODELS_SETTINGS_H
#define TRIGA_MODELS_SETTINGS_H

#include "formats/json.h"

/* A list of them ends with one that has no name. */
typedef struct setting {
    const char *name;
    trga_status (*check)(const json_t *value); /* NULL if only the usual value is implemented */
    const char *usual; /* JSON. A saved model that lacks the setting gets it, so it is for ever */
} setting;

#define SETTINGS(...) ((const setting[]){__VA_ARGS__, {NULL, NULL, NULL}})

enum { MOST_LAYERS = 256, LARGEST_WIDTH = 1 << 24 };

trga_status check_flag(const json_t *value);
trga_status check_positive(const json_t *value);
trga_status check_probability(const json_t *value);
trga_status check_probability_or_null(const json_t *value);
trga_status check_depth(const json_t *value);
trga_status check_width(const json_t *value);
trga_status check_width_or_null(const json_t *value);
trga_status check_widths(const json_t *value);
trga_status check_token(const json_t *value);
trga_status check_tokens(const json_t *value);

/* NULL if there is none of that name. `list` may be NULL, here and below. */
const setting *settings_find(const setting *list, const char *name);

/* Checks the `given` settings, which may be NULL, and adds all that can vary to `resolved`, an
 * empty object, in the list's order. */
trga_status settings_resolve(json_t *resolved, const setting *list, json_t *given);

/* Checks the settings of a list in which none can vary, and takes them out of `given`. */
trga_status settings_remove_fixed(json_t *given, const setting *list);

static inline double setting_number(const json_t *settings, const char *name) {
    return json_number_value(json_object_get(settings, name));
}

static inline int64_t setting_integer(const json_t *settings, const char *name) {
    return json_integer_value(json_object_get(settings, name));
}

static inline bool setting_flag(const json_t *settings, const char *name) {
    return json_is_true(json_object_get(settings, name));
}

static inline bool setting_is_null(const json_t *settings, const char *name) {
    return json_is_null(json_object_get(settings, name));
}

#endif
