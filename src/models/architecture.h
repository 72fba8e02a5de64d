/* The built-in models. To add one, write its file and list it here and in architecture.c. */
#ifndef TRIGA_MODELS_ARCHITECTURE_H
#define TRIGA_MODELS_ARCHITECTURE_H

#include "formats/json.h"
#include "triga/model.h"

typedef struct setting {
    const char *name;
    trga_status (*check)(const json_t *value);
    const char *usual; /* JSON. A saved model that lacks the setting gets it, so it is for ever */
} setting;

enum { MOST_SETTINGS = 8, MOST_WIDTHS = 256, LARGEST_WIDTH = 1 << 24 };

trga_status check_probability(const json_t *value);
trga_status check_widths(const json_t *value);

typedef struct architecture {
    const char *name;
    const char *input_name;
    trga_shape usual_input;
    int64_t usual_outputs;
    setting settings[MOST_SETTINGS];

    /* From a batch of inputs to [batch, outputs]. `settings` is complete and checked. */
    trga_value *(*forward)(trga_value *x, int64_t outputs, const json_t *settings);
} architecture;

extern const architecture lenet_architecture;
extern const architecture linear_architecture;
extern const architecture mlp_architecture;
extern const architecture resnet18_architecture, resnet34_architecture, resnet50_architecture;
extern const architecture resnet18_small_architecture;
extern const architecture alexnet_architecture;

/* NULL for an unknown name. */
const architecture *architecture_find(const char *name);

/* Checks the `given` settings, which may be NULL, and adds all of them to `resolved`, an empty
 * object, in the architecture's order. */
trga_status architecture_resolve(json_t *resolved, const architecture *a, json_t *given);

static inline double setting_number(const json_t *settings, const char *name) {
    return json_number_value(json_object_get(settings, name));
}

#endif
