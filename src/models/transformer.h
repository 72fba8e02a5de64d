/* What the models of text share. Their settings and names are those of Hugging Face's
 * transformers. */
#ifndef TRIGA_MODELS_TRANSFORMER_H
#define TRIGA_MODELS_TRANSFORMER_H

#include "data/tokenizers/tokenizer.h"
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
        const char *setting;
        token_role role;
    } tokens[2];

    /* Other settings than `heads` that change the outputs, and no tensor's shape. */
    const char *unshaped[4];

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
trga_status transformer_size_for(json_t *config, const transformer *t,
                                 const trga_tokenizer *tokenizer);

/* Warns of each setting by which weights that were made with `theirs` compute something else. */
void transformer_warn_of_differences(const transformer *t, const json_t *ours, const json_t *theirs,
                                     const char *path);

#endif
