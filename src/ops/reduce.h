/* Reductions of F32 over a set of axes, which stay in the shape with size 1. */
#ifndef TRIGA_OPS_REDUCE_H
#define TRIGA_OPS_REDUCE_H

#include "graph/op.h"

/* The attribute of both: bit i is set if axis i is reduced. */
typedef unsigned axis_set;

extern const op op_sum;
extern const op op_amax; /* NaN if there is one */

/* The I64 place of the first greatest element along the last axis, which it drops. */
extern const op op_argmax;

value *emit_reduce(const op *operation, value *x, axis_set axes);

/* Undoes broadcasting: sums `x` down to `shape`. */
value *emit_sum_to(value *x, const trga_shape *shape);

#endif
