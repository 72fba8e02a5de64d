/* Sampling from a language model, a token at a time. */
#ifndef TRIGA_GENERATE_H
#define TRIGA_GENERATE_H

#include "triga/model.h"

/* Returns whether to go on. It is called on the thread that called trga_generate. */
typedef bool (*trga_token_fn)(int64_t id, void *user);

typedef struct trga_generate_options {
    size_t size;
    int64_t max_tokens; /* new ones; default 100 */
    double temperature; /* 0 always takes the likeliest token */
    int64_t top_k;      /* if positive, draw only from this many of the likeliest */
    uint64_t seed;      /* of the draws */
    int64_t context;    /* if positive, use only this many of the model's positions */
} trga_generate_options;

/* Continues a prompt of 1 or more ids, and gives each new one to `take`. The model has one input,
 * I64 [TRGA_BATCH, TRGA_SEQUENCE], and its first output is the logits of each next token. It must
 * mix positions only by causal attention, whose keys and values are cached. When the model has no
 * more positions, it goes on from the latest half of the text. */
TRGA_API trga_status trga_generate(trga_model *model, const int64_t *prompt, int64_t prompt_count,
                                   trga_token_fn take, void *user,
                                   const trga_generate_options *options);

#endif
