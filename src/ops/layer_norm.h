/* Layer norm along the last axis. The attribute of both ops is the double epsilon. */
#ifndef TRIGA_OPS_LAYER_NORM_H
#define TRIGA_OPS_LAYER_NORM_H

#include "graph/op.h"

extern const op op_layer_norm; /* (x, weight, bias) -> y */

/* (dy, x, weight) -> (dx, dweight, dbias). It works out each row's mean and variance again, which
 * costs nothing beside reading the row. `dx` may be `dy`. */
extern const op op_layer_norm_backward;

#endif
