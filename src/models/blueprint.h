/* All that decides a built-in model's parameters and what it computes from them. */
#ifndef TRIGA_MODELS_BLUEPRINT_H
#define TRIGA_MODELS_BLUEPRINT_H

#include "models/architecture.h"

typedef struct blueprint {
    const architecture *architecture;
    trga_task task;
    trga_shape input_shape; /* of rank 0 for text */
    int64_t outputs;        /* 0 for a language model, and for a file that has no head */
    json_t *settings;       /* complete; whoever holds the blueprint frees it */
} blueprint;

static inline bool is_language_task(trga_task task) {
    return task == TRGA_TASK_LM || task == TRGA_TASK_MLM;
}

/* Sets the settings from the `given` object, which it may change. */
trga_status blueprint_resolve(blueprint *b, json_t *given);

/* Sets all but the architecture from the text of a model's MODEL_KEY_CONFIG. */
trga_status blueprint_parse(blueprint *b, const char *text);

/* Refuses options that the architecture, on the blueprint's task, has no use for. */
trga_status blueprint_check_options(const blueprint *b, const trga_model_options *options);

/* Makes a model with new weights, which has the blueprint in its metadata. */
trga_status blueprint_build(trga_model **model, const blueprint *b,
                            const trga_model_options *options);

#endif
