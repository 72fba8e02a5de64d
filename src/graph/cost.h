/* What a node asks of a device. */
#ifndef TRIGA_GRAPH_COST_H
#define TRIGA_GRAPH_COST_H

#include "graph/op.h"

typedef struct cost {
    double flops; /* of products; other ops are bound by their bytes */
    double bytes; /* read and written */
} cost;

/* In floating point, so that no size overflows. `size` is for shapes that have symbols. */
double shape_volume(const trga_shape *shape, batch_dims size);
double value_bytes(const value *v, batch_dims size);
cost node_cost(const node *n, batch_dims size);

#endif
