/* Ops that move or repeat elements without arithmetic. They take any dtype unless noted. Those that
 * are given a shape have it in `node.shape`. */
#ifndef TRIGA_OPS_MOVEMENT_H
#define TRIGA_OPS_MOVEMENT_H

#include "graph/op.h"

extern const op op_copy;    /* into another layout or a home */
extern const op op_detach;  /* a copy with no gradient */
extern const op op_reshape; /* given a shape */
extern const op op_expand;  /* broadcasts to a given shape */

/* F32 of a given shape; its attribute is the float to fill it with. */
extern const op op_fill;

/* Axis i of the output is axis `from[i]` of the input. */
typedef struct permutation {
    int from[TRGA_MAX_RANK];
} permutation;

extern const op op_permute;

/* Elements start, start + step, ... along `axis`, `count` of them. */
typedef struct slice_attributes {
    int axis;
    int64_t start;
    int64_t step;
    int64_t count;
} slice_attributes;

extern const op op_slice;
extern const op op_slice_backward; /* zeros of a given shape, with the input in the slice */

/* Its attribute is the int axis. */
extern const op op_concat;

/* A strided view of a kernel's operand: the one description of all the ops above but op_fill. */
typedef struct strided_copy {
    trga_shape shape; /* to walk */
    strides from;
    strides to;
    int64_t from_offset; /* in elements */
    int64_t to_offset;
} strided_copy;

/* How input `index` of such a node goes into its output. op_slice_backward zeroes it first. */
strided_copy movement_of(const node *n, int index);

/* These add no node where there is nothing to do. */
value *emit_reshape(value *x, const trga_shape *shape);
value *emit_expand(value *x, const trga_shape *shape);
value *emit_transpose(value *x, int axis, int other_axis);

/* The sum of two results of op_slice_backward whose slices follow one another, as a concatenation
 * with no zeros to add. NULL for any other values. */
value *emit_adjoining_slices(value *first, value *second);

value *emit_fill(graph *g, const trga_shape *shape, double number);
value *emit_scalar(graph *g, double number);

/* A copy of `x` at a home. */
value *emit_store(value *x, layout order, home at);

#endif
