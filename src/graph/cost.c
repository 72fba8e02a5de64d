#include "graph/cost.h"

#include <math.h>

#include "base/dtype.h"

double shape_volume(const trga_shape *shape, batch_dims size) {
    double elements = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        elements *= (double)dim_resolve(shape->dims[axis], size);
    }
    return elements;
}

double value_bytes(const value *v, batch_dims size) {
    return shape_volume(&v->type.shape, size) * (double)dtype_size(v->type.dtype);
}

cost node_cost(const node *n, batch_dims size) {
    cost total = {n->op->flops != NULL ? n->op->flops(n, size) : 0, 0};
    for (int i = 0; i < operand_count(n); i++) {
        double bytes = value_bytes(node_operand(n, i), size);
        bool only_looked_in = n->op->precision == PRECISION_LOOKUP;
        total.bytes += only_looked_in ? fmin(bytes, value_bytes(n->outputs[0], size)) : bytes;
    }
    return total;
}
