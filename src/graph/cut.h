/* How tensor parallelism divides one dimension of a tensor among its ranks. */
#ifndef TRIGA_GRAPH_CUT_H
#define TRIGA_GRAPH_CUT_H

#include "base/numbers.h"
#include "base/shape.h"

/* The dimension is `outer` x `units` x `inner`, and a rank has range_part of the units in each of
 * the outer blocks. So a unit can be a head, and the blocks a packed query, key and value. */
typedef struct axis_cut {
    int axis;
    int64_t outer, units, inner;
} axis_cut;

#define UNCUT ((axis_cut){0, 0, 0, 0})

static inline bool is_cut(axis_cut cut) {
    return cut.units > 0;
}

static inline bool cut_equal(axis_cut a, axis_cut b) {
    return a.axis == b.axis && a.outer == b.outer && a.units == b.units && a.inner == b.inner;
}

/* Into single elements. */
static inline axis_cut cut_finely(const trga_shape *shape, int axis) {
    return (axis_cut){axis, 1, shape->dims[axis], 1};
}

/* One of the ranks that a tensor is cut among. */
typedef struct cut_rank {
    int index, count;
} cut_rank;

static inline range cut_units(axis_cut cut, cut_rank rank) {
    return range_part(cut.units, rank.count, rank.index);
}

/* The shape of the rank's part. */
static inline trga_shape cut_shape(const trga_shape *whole, axis_cut cut, cut_rank rank) {
    trga_shape part = *whole;
    if (is_cut(cut)) {
        part.dims[cut.axis] = cut.outer * cut_units(cut, rank).count * cut.inner;
    }
    return part;
}

#endif
