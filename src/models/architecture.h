/* The built-in models. To add one, write its file and list it here and in architecture.c. */
#ifndef TRIGA_MODELS_ARCHITECTURE_H
#define TRIGA_MODELS_ARCHITECTURE_H

#include "base/text.h"
#include "models/settings.h"
#include "triga/model.h"

struct blueprint;

typedef struct architecture {
    const char *name;
    const setting *settings;
    const char *preset; /* a JSON object of settings in place of the usual ones, or NULL */
    int64_t usual_outputs;

    /* A model of arrays has these. It maps a batch to [batch, outputs]; its `settings` are complete
     * and checked. */
    const char *input_name;
    trga_shape usual_input;
    trga_value *(*forward)(trga_value *x, int64_t outputs, const json_t *settings);

    /* A model of text has these. */
    const struct transformer *transformer;
    const char *tokenizer; /* the one that it comes with, or NULL */

    /* An imported model has this, which declares the inputs. It may be of either kind. */
    trga_value *(*import)(trga_graph *graph, const struct blueprint *b);
} architecture;

extern const architecture lenet_architecture;
extern const architecture linear_architecture;
extern const architecture mlp_architecture;
extern const architecture resnet18_architecture, resnet34_architecture, resnet50_architecture;
extern const architecture resnet18_small_architecture;
extern const architecture alexnet_architecture;
extern const architecture bert_architecture, bert_tiny_architecture;
extern const architecture gpt2_architecture, gpt2_tiny_architecture;

/* Not among those: only a file has it. */
extern const architecture onnx_architecture;

/* NULL for an unknown name. */
const architecture *architecture_find(const char *name);

/* All their names, for a message. */
short_text architecture_names(void);

#endif
