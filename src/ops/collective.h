/* Ops that change where a value is and nothing else. None of them has a kernel. */
#ifndef TRIGA_OPS_COLLECTIVE_H
#define TRIGA_OPS_COLLECTIVE_H

#include "graph/op.h"

/* The communicator runs these. What is split is split along axis 0. */
extern const op op_all_reduce;     /* partial to replicated, any number of values at once */
extern const op op_all_gather;     /* split to replicated */
extern const op op_reduce_scatter; /* partial to split */

/* The specialize pass turns these into a slice and a product. */
extern const op op_take_rows; /* replicated to split */
extern const op op_keep_once; /* (x, leader): replicated to partial */

/* Passes a rank's part of a sum off as the whole. The specialize pass drops it. */
extern const op op_keep_own;

/* Partial to replicated, over micro-batches as well as ranks, for a scalar that depends on no
 * parameter. The count passes move its work to a program that runs before the first forward. */
extern const op op_batch_total;

/* `x`, whose placement is known, with another. */
value *emit_placed(value *x, placement to);

/* The sum over a rank_group. */
value *emit_all_reduce(value *x, int group);

/* Between a tensor in a parameter's layout and the ranks' shards of its stored elements. A shard
 * is a matrix of one row, since weight decay may pass over vectors. */
extern const op op_gather_shards, op_scatter_shards;
value *emit_gather_shards(value *shard, const trga_shape *whole);
value *emit_scatter_shards(value *term, int64_t own); /* a shard of the sum, of `own` elements */

/* Between the stages of a pipeline. One node sends all that its phase has to, so that nothing
 * reuses their memory while they are on their way; each value is received by its own. */
extern const op op_send, op_receive;
value *emit_send(value *const *values, int count, int group, int peer);
value *emit_receive(const value *sent, int group, int peer);

/* Whether what the node computes for one piece of a batch depends on the others. */
bool node_joins_pieces(const node *n);

/* Whether it does so only to total the result of an op that is `per_micro_batch`. */
bool node_pools_statistics(const node *n);

#endif
