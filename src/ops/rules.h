/* Rules that several ops have in common. */
#ifndef TRIGA_OPS_RULES_H
#define TRIGA_OPS_RULES_H

#include "graph/op.h"

#define FIRST_INPUT 1U
#define EITHER_INPUT 3U

/* Parts of shape rules. A half type passes for F32. */
trga_status require_dtype(const node *n, int input, trga_dtype dtype);
trga_status require_floats(const node *n);

/* Shape rules: output i is like input i; output 0 is F32 of the node's shape. */
trga_status infer_like_input(tensor_type *type, const node *n, int index);
trga_status infer_given_shape(tensor_type *type, const node *n, int index);

/* Gradient rule: input i's is output i of the node that `joint_gradient` added. */
value *gradient_from_joint(const node *n, value *joint, int index);

/* Placement rules: dimensions line up from the end, as they broadcast to output 0; or from the
 * start, and the op works along the last one of its largest input. */
int label_broadcast(const node *n, int operand, int axis);
int label_rows(const node *n, int operand, int axis);

/* Placement rule: every operand has the batch first, and is otherwise needed whole. */
int label_batch(const node *n, int operand, int axis);

#endif
