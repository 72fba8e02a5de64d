/* Ops between a tensor and the parts of it that tensor parallelism gives its ranks.
 *
 * The gradient of a whole value is whole, and the same on all those ranks. To the data axis these
 * are ordinary linear ops, and the specialize pass turns them into collectives and slices. */
#ifndef TRIGA_OPS_PARTS_H
#define TRIGA_OPS_PARTS_H

#include "graph/op.h"

/* A whole value, for work on parts. It is the identity, but its gradient is summed over the ranks.
 */
extern const op op_lend;
extern const op op_sum_parts; /* the whole of a partial sum */

typedef struct part_attributes {
    exchange_attributes exchange;
    axis_cut cut;
    cut_rank rank;
} part_attributes;

extern const op op_join_parts, op_take_part;

value *emit_sum_parts(value *x);
value *emit_join_parts(value *x, axis_cut cut, cut_rank rank);
value *emit_take_part(value *x, axis_cut cut, cut_rank rank);

/* For a node of the four ops above, in a graph without symbols: its result, from other ops. NULL
 * for any other node. */
value *emit_lowered_parts(const node *n);

/* (ids) -> I64: each one's place among `own`, or `otherwise` if it is not among them. */
typedef struct own_ids_attributes {
    range own;
    int64_t otherwise;
} own_ids_attributes;

extern const op op_own_ids;

value *emit_own_ids(value *ids, range own, int64_t otherwise);

#endif
