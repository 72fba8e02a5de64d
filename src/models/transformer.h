/* What the models of text share. Their settings and names are those of Hugging Face's
 * transformers. */
#ifndef TRIGA_MODELS_TRANSFORMER_H
#define TRIGA_MODELS_TRANSFORMER_H

#include "models/blueprint.h"

#define TOKENS_SHAPE TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE)

typedef struct transformer {
    const char *model_type;
    trga_task usual_task;
    const char *classes[TRGA_TASK_MLM + 1]; /* of transformers, for each task that it has */
    const char *width, *heads;              /* the settings of those */

    /* Other keys that transformers takes for a setting. */
    struct {
        const char *key, *setting;
    } aliases[4];

    /* Settings that are the id of a token. */
    struct {
        const char *setting, *text;
    } tokens[2];

    /* Declares the inputs, and gives the output of the task's head. */
    trga_value *(*forward)(trga_graph *graph, const blueprint *b);
} transformer;

/* ---- For a model's file --------------------------------------------------------------------- */

trga_status check_activation(const json_t *value);

/* Applies the activation that a checked setting names. */
trga_value *activate(trga_value *x, const json_t *settings, const char *name);

/* Such as "transformer.h.3.ln_1", from "transformer.h", 3 and "ln_1". */
short_text block_name(const char *blocks, int index, const char *name);

/* ---- Settings ------------------------------------------------------------------------------- */

/* Takes out of a config.json the keys that do not bear on what the model computes. Those that look
 * like mistakes are left, for settings_resolve to refuse. */
trga_status transformer_keep_settings(json_t *config, const architecture *a);

trga_status transformer_check_heads(const transformer *t, const json_t *settings);

/* Gives `config` the tokenizer's vocabulary size and special ids, where it names none. */
trga_status transformer_size_for(json_t *config, const transformer *t, trga_tokenizer *tokenizer);

#endif
