/* Batch normalization of channels-last F32 images, as sums over pixels and steps that use them.
 *
 * The sums are partial where the batch is split, so the shard pass alone makes the statistics those
 * of all the ranks, weighted by their pixels. */
#ifndef TRIGA_OPS_BATCH_NORM_H
#define TRIGA_OPS_BATCH_NORM_H

#include "graph/op.h"
#include "ops/moments.h"

extern const op op_channel_moments; /* (x) -> moments */
extern const op op_add_moments;     /* (moments, moments) -> moments */
extern const op
    op_batch_statistics; /* (moments) -> statistics; its attribute is the double epsilon */

extern const op op_normalize;          /* (x, statistics, weight, bias) -> y */
extern const op op_normalize_sums;     /* (dy, x, statistics) -> sums */
extern const op op_normalize_backward; /* (dy, x, statistics, weight, sums) -> dx */

/* (update_state, moments, mean, variance) -> the next running mean and variance, in their homes.
 * Its attribute is the double momentum. */
extern const op op_track_statistics;

/* Statistics that do not depend on the batch. */
value *emit_fixed_statistics(value *mean, value *variance, double epsilon);

#endif
