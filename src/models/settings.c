#include "models/settings.h"

#include <string.h>

#include "base/text.h"

/* ---- Checks --------------------------------------------------------------------------------- */

static bool is_between(const json_t *value, int least, int most) {
    return json_is_integer(value) && json_integer_value(value) >= least &&
           json_integer_value(value) <= most;
}

static bool is_list_between(const json_t *list, int least, int most) {
    bool valid = json_is_array(list) && json_array_size(list) <= MOST_LAYERS;
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        valid = is_between(json_array_get(list, i), least, most);
    }
    return valid;
}

static trga_status check_count(const json_t *value, int most) {
    return is_between(value, 1, most)
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "must be a whole number from 1 to %d", most);
}

trga_status check_flag(const json_t *value) {
    return json_is_boolean(value) ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "must be true or false");
}

trga_status check_positive(const json_t *value) {
    return json_number_value(value) > 0 ? TRGA_OK
                                        : FAIL(TRGA_ERROR_INVALID, "must be a positive number");
}

trga_status check_probability(const json_t *value) {
    if (!json_is_number(value) || json_number_value(value) < 0 || json_number_value(value) > 1) {
        return FAIL(TRGA_ERROR_INVALID, "must be a number from 0 to 1");
    }
    return TRGA_OK;
}

trga_status check_probability_or_null(const json_t *value) {
    return json_is_null(value) ? TRGA_OK : check_probability(value);
}

trga_status check_depth(const json_t *value) {
    return check_count(value, MOST_LAYERS);
}

trga_status check_width(const json_t *value) {
    return check_count(value, LARGEST_WIDTH);
}

trga_status check_width_or_null(const json_t *value) {
    return json_is_null(value) ? TRGA_OK : check_width(value);
}

trga_status check_widths(const json_t *value) {
    if (!is_list_between(value, 1, LARGEST_WIDTH)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "must be a list of at most %d whole numbers from 1 to %d, such as [256, 128]",
                    MOST_LAYERS, LARGEST_WIDTH);
    }
    return TRGA_OK;
}

trga_status check_token(const json_t *value) {
    return json_is_null(value) || is_between(value, -LARGEST_WIDTH, LARGEST_WIDTH)
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "must be a token's id, or null");
}

trga_status check_tokens(const json_t *value) {
    return is_list_between(value, 0, LARGEST_WIDTH) ? TRGA_OK : check_token(value);
}

/* ---- Resolving ------------------------------------------------------------------------------ */

const setting *settings_find(const setting *list, const char *name) {
    for (const setting *s = list; s != NULL && s->name != NULL; s++) {
        if (strcmp(s->name, name) == 0) {
            return s;
        }
    }
    return NULL;
}

static trga_status check_fixed(const setting *s, const json_t *given) {
    json_t *usual = NULL;
    TRY(json_decode_if_any(&usual, s->usual));
    bool is_usual = given == NULL || json_is_null(given) || json_equal(given, usual);
    json_decref(usual);
    return is_usual ? TRGA_OK
                    : FAIL(TRGA_ERROR_UNSUPPORTED,
                           "the setting \"%s\" must be %s; triga implements no other", s->name,
                           s->usual);
}

trga_status settings_remove_fixed(json_t *given, const setting *list) {
    for (const setting *s = list; s->name != NULL; s++) {
        TRY(check_fixed(s, json_object_get(given, s->name)));
        (void)json_object_del(given, s->name);
    }
    return TRGA_OK;
}

static trga_status resolve(json_t *resolved, const setting *s, json_t *given) {
    if (s->check == NULL) {
        return check_fixed(s, given);
    }
    trga_status status = given != NULL ? s->check(given) : TRGA_OK;
    if (status != TRGA_OK) {
        return FAIL(status, "the setting \"%s\" %s", s->name, trga_error_message());
    }
    json_t *usual = NULL;
    TRY(given == NULL ? json_decode_if_any(&usual, s->usual) : TRGA_OK);
    return json_put(resolved, s->name, given != NULL ? json_incref(given) : usual);
}

trga_status settings_resolve(json_t *resolved, const setting *list, json_t *given) {
    char known[ERROR_MESSAGE_SIZE / 2] = "";
    for (const setting *s = list; s != NULL && s->name != NULL; s++) {
        TRY(resolve(resolved, s, json_object_get(given, s->name)));
        if (s->check != NULL) {
            text_append(known, sizeof known, "%s\"%s\"", s > list ? ", " : "", s->name);
        }
    }
    for (void *at = json_object_iter(given); at != NULL; at = json_object_iter_next(given, at)) {
        if (settings_find(list, json_object_iter_key(at)) == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "there is no setting \"%.100s\"; this model has %s",
                        json_object_iter_key(at), known[0] != '\0' ? known : "none");
        }
    }
    return TRGA_OK;
}
