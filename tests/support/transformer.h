/* A small transformer, for tests that need one without the built-in models. */
#ifndef TRIGA_TESTS_TRANSFORMER_H
#define TRIGA_TESTS_TRANSFORMER_H

#include "support/testing.h"

typedef struct transformer {
    int64_t vocabulary, positions, width;
    int layers;
    double dropout;
    bool causal; /* else it takes a "mask" too */
} transformer;

/* Input "ids", target "labels" and output "logits", whose weights are tied to the embedding. */
trga_model *make_transformer(const transformer *t, const char *devices, int micro_batches);

#endif
