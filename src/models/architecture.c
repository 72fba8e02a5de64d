/* The table of built-in models, and the checks of their settings. */
#include "models/architecture.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

static const architecture *const architectures[] = {
    &lenet_architecture,          &linear_architecture,   &mlp_architecture,
    &resnet18_architecture,       &resnet34_architecture, &resnet50_architecture,
    &resnet18_small_architecture, &alexnet_architecture,
};

const char *trga_builtin_model(int index) {
    return index >= 0 && index < COUNT_OF(architectures) ? architectures[index]->name : NULL;
}

const architecture *architecture_find(const char *name) {
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        if (strcmp(name, architectures[i]->name) == 0) {
            return architectures[i];
        }
    }
    return NULL;
}

trga_status check_probability(const json_t *value) {
    if (!json_is_number(value) || json_number_value(value) < 0 || json_number_value(value) > 1) {
        return FAIL(TRGA_ERROR_INVALID, "must be a number from 0 to 1");
    }
    return TRGA_OK;
}

trga_status check_widths(const json_t *value) {
    bool valid = json_is_array(value) && json_array_size(value) <= MOST_WIDTHS;
    for (size_t i = 0; valid && i < json_array_size(value); i++) {
        json_int_t width = json_integer_value(json_array_get(value, i));
        valid = width >= 1 && width <= LARGEST_WIDTH;
    }
    if (!valid) {
        return FAIL(TRGA_ERROR_INVALID,
                    "must be a list of at most %d whole numbers from 1 to %d, such as [256, 128]",
                    MOST_WIDTHS, LARGEST_WIDTH);
    }
    return TRGA_OK;
}

static trga_status resolve_setting(json_t *resolved, const setting *s, json_t *given) {
    trga_status status = given != NULL ? s->check(given) : TRGA_OK;
    if (status != TRGA_OK) {
        return FAIL(status, "the setting \"%s\" %s", s->name, trga_error_message());
    }
    return json_put(resolved, s->name,
                    given != NULL ? json_incref(given)
                                  : json_loads(s->usual, JSON_DECODE_ANY, NULL));
}

trga_status architecture_resolve(json_t *resolved, const architecture *a, json_t *given) {
    short_text known = {""};
    for (int i = 0; i < MOST_SETTINGS && a->settings[i].name != NULL; i++) {
        const setting *s = &a->settings[i];
        TRY(resolve_setting(resolved, s, json_object_get(given, s->name)));
        text_append(known.chars, sizeof known.chars, "%s\"%s\"", i > 0 ? ", " : "", s->name);
    }
    for (void *at = json_object_iter(given); at != NULL; at = json_object_iter_next(given, at)) {
        if (json_object_get(resolved, json_object_iter_key(at)) == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "there is no setting \"%.100s\"; this model has %s",
                        json_object_iter_key(at), known.chars[0] != '\0' ? known.chars : "none");
        }
    }
    return TRGA_OK;
}
