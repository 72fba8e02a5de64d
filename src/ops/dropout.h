/* Dropout, whose mask is a function of the seed, the step, the sample and the element's place in
 * it. The backward pass computes the mask again rather than storing it. */
#ifndef TRIGA_OPS_DROPOUT_H
#define TRIGA_OPS_DROPOUT_H

#include "base/philox.h"
#include "graph/op.h"

typedef struct dropout_attributes {
    float probability;
    uint32_t op_id; /* fixed when the model is built */
} dropout_attributes;

/* (x, key, samples) -> y. `key` is an I64 scalar. `samples` is an I64 vector that numbers the equal
 * runs into which axis 0 of `x` divides, or the scalar `key` again if `x` has no batch and
 * so is all sample 0. */
extern const op op_dropout;

/* (first) -> first, first + 1, ... in I64, given a shape of rank 1. */
extern const op op_count_up;

/* The place in the global batch of each row. */
value *emit_sample_numbers(graph *g);

/* `element` counts within the sample in row-major order, whatever the layout. Word `element % 4` of
 * the block that this counter gives is the element's; it is kept if that is at least the threshold,
 * and is then multiplied by the scale. A dropped element is multiplied by 0. */
static inline philox_block dropout_counter(const dropout_attributes *d, int64_t sample,
                                           int64_t element) {
    return philox_counter((uint64_t)element / 4, (uint64_t)d->op_id << 32 | (uint32_t)sample);
}

static inline uint32_t dropout_threshold(const dropout_attributes *d) {
    return d->probability < 1 ? (uint32_t)(d->probability * 0x1p32) : UINT32_MAX;
}

static inline float dropout_scale(const dropout_attributes *d) {
    return d->probability < 1 ? 1 / (1 - d->probability) : 0;
}

static inline float dropout_factor(const dropout_attributes *d, uint64_t key, int64_t sample,
                                   int64_t element) {
    uint32_t word = philox(key, dropout_counter(d, sample, element)).words[element % 4];
    return word >= dropout_threshold(d) ? dropout_scale(d) : 0;
}

value *emit_dropout(value *x, const dropout_attributes *attributes);

#endif
