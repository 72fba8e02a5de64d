/* A walk (backends/walk.h) as a GPU takes it: each thread works out its own offsets, without the
 * division that a GPU lacks. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_ROUTE_H
#define TRIGA_BACKENDS_CUDA_KERNELS_ROUTE_H

#include "backends/cuda/kernels/operand.h"

typedef struct route_axis {
    int64_t length;
    uint64_t reciprocal; /* UINT64_MAX / length */
    int64_t to, from;    /* strides */
} route_axis;

typedef struct route {
    int rank;                       /* at least 1 */
    route_axis axes[TRGA_MAX_RANK]; /* the innermost first */
} route;

static inline route_axis route_axis_of(int64_t length, int64_t to, int64_t from) {
    route_axis axis = {length, UINT64_MAX / (uint64_t)length, to, from};
    return axis;
}

#ifndef __cplusplus
#include "backends/walk.h"

static inline route route_of(const walk *w) {
    route r = {.rank = w->rank};
    for (int i = 0; i < w->rank; i++) {
        r.axes[i] = route_axis_of(w->axes[i].length, w->axes[i].to, w->axes[i].from);
    }
    return r;
}
#endif

#endif
