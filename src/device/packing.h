/* The order in which a back end's products read a weight that has been laid out for them. */
#ifndef TRIGA_DEVICE_PACKING_H
#define TRIGA_DEVICE_PACKING_H

#include "base/numbers.h"

/* Each group of a weight is a matrix, with a column per output channel. Its depth is made of runs,
 * which read neighbouring elements of the input: one per line of the kernel, or per tap if that is
 * dilated across. The memory has, from the outside in: groups, panels, steps along the depth, a
 * panel's columns, and a step's elements. Zeros pad each run to whole steps. */
typedef struct packing {
    int panel, step;
    int column_multiple; /* of panels, to which zeros pad each group's columns */

    /* If not 0, a depthwise weight is one group, with a column per channel and a run per line. */
    int joins_depthwise;
} packing;

typedef struct packed_sizes {
    packing order;
    int64_t groups;
    int64_t columns, padded_columns; /* of a group */
    int64_t runs, run_length, padded_run;
} packed_sizes;

EVERYWHERE int64_t packed_depth(const packed_sizes *s) {
    return s->runs * s->padded_run;
}

/* Of the element that is `depth` down the padded depth. */
EVERYWHERE int64_t packed_offset(const packed_sizes *s, int64_t group, int64_t column,
                                 int64_t depth) {
    int64_t panel = s->order.panel;
    int64_t step = s->order.step;
    return (group * s->padded_columns + column / panel * panel) * packed_depth(s) +
           (depth / step * panel + column % panel) * step + depth % step;
}

#endif
