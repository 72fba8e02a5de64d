/* 2-D pooling of channels-last F32. The attribute is a `window`. */
#ifndef TRIGA_OPS_POOL_H
#define TRIGA_OPS_POOL_H

#include "base/numbers.h"
#include "ops/window.h"

/* A window's maximum is its last NaN, or else the first of its greatest elements, by rows. */
extern const op op_max_pool2d;          /* (x) -> y */
extern const op op_max_pool2d_backward; /* (dy, x) -> dx */
extern const op op_avg_pool2d;          /* (x) -> y */
extern const op op_avg_pool2d_backward; /* (dy) -> dx, given its shape */

/* The window of output `position` along `axis` of an image of that `length`. */
typedef struct pool_span {
    int64_t first, end; /* the part that is inside the image */
    int64_t padded;     /* its length with the padding, by which an average divides */
} pool_span;

static inline pool_span pool_span_at(const window *w, int axis, int64_t position, int64_t length) {
    int64_t first = window_source(w, axis, position, 0);
    int64_t end = min_i64(first + w->kernel[axis], length + w->padding[axis]);
    return (pool_span){max_i64(first, 0), min_i64(end, length), end - first};
}

#endif
