/* Scaled dot-product attention over [batch, length, heads x head size], which never holds the
 * matrix of scores: the backward pass works it out again from each query's log-sum-exp. */
#ifndef TRIGA_OPS_ATTENTION_H
#define TRIGA_OPS_ATTENTION_H

#include "ops/dropout.h"

typedef struct attention_attributes {
    int64_t heads;
    float scale;
    bool causal;                /* query i sees keys 0 to i + ATTENTION_OFFSET */
    dropout_attributes dropout; /* of the weights, after the softmax */
} attention_attributes;

enum {
    ATTENTION_QUERY,
    ATTENTION_KEY,
    ATTENTION_VALUE,
    ATTENTION_MASK, /* I64 [batch, keys], 0 for a key that none sees; or any scalar, for no mask */
    ATTENTION_OFFSET, /* an I64 scalar: how many cached keys come before the first query's own */
    ATTENTION_RANDOM, /* these two are as for op_dropout */
    ATTENTION_SAMPLES,
    ATTENTION_INPUTS,
    ATTENTION_Y = ATTENTION_INPUTS, /* the backward op also takes these three */
    ATTENTION_SHIFTS,
    ATTENTION_DY,
    ATTENTION_BACKWARD_INPUTS
};

/* -> (y, shifts). `shifts` is [batch, heads, queries]: the log-sum-exp of each query's scores. A
 * query that sees no key has 0 for both. Keys that a query does not see have no effect on it, and
 * those past the last that any causal query sees are not read. */
extern const op op_attention;
extern const op op_attention_backward; /* -> (dquery, dkey, dvalue) */

/* (cache, rows, offset) -> the cache, [batch, capacity, features], with `rows` written from place
 * `offset` of its second dimension. The output has the cache's home. */
extern const op op_extend_cache;

typedef struct attention_sizes {
    int64_t batch, heads, queries, keys, head_size;
    bool has_mask;
} attention_sizes;

attention_sizes attention_sizes_of(const node *n);

/* `mask` may be NULL. */
value *emit_attention(value *query, value *key, value *values, value *mask,
                      const attention_attributes *attributes);

#endif
