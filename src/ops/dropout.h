/* Dropout, whose mask is a function of the seed, the step, the sample and the element's place in
 * it. The backward pass computes the mask again rather than storing it. */
#ifndef TRIGA_OPS_DROPOUT_H
#define TRIGA_OPS_DROPOUT_H

#include "graph/op.h"
#include "ops/dropout_mask.h"

/* (x, key, samples) -> y. `key` is an I64 scalar. `samples` is an I64 vector that numbers the equal
 * runs into which axis 0 of `x` divides, or the scalar `key` again if `x` has no batch and
 * so is all sample 0. */
extern const op op_dropout;

/* (first) -> first, first + 1, ... in I64, given a shape of rank 1. */
extern const op op_count_up;

/* The place in the global batch of each row. */
value *emit_sample_numbers(graph *g);

value *emit_dropout(value *x, const dropout_attributes *attributes);

#endif
