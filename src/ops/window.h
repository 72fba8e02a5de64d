/* The geometry of a window that slides over an image, for convolution and pooling. */
#ifndef TRIGA_OPS_WINDOW_H
#define TRIGA_OPS_WINDOW_H

#include "graph/op.h"

/* The attributes of those ops. Pairs are {height, width}. */
typedef struct window {
    int64_t kernel[2];
    int64_t stride[2];
    int64_t padding[2];
    int64_t dilation[2]; /* 1 in pooling */
    int64_t groups;      /* 1 in pooling */
    bool ceil_mode;      /* pooling only */
} window;

/* Gives `image` the height and width of the result of sliding over it. */
trga_status window_slide(trga_shape *image, const window *w);

/* Whether a convolution by it is one product of the pixels, as they lie, with a matrix. */
static inline bool window_is_pointwise(const window *w) {
    bool is = w->groups == 1;
    for (int axis = 0; axis < 2; axis++) {
        is = is && w->kernel[axis] == 1 && w->stride[axis] == 1 && w->padding[axis] == 0;
    }
    return is;
}

/* The place, along `axis` (0 or 1), that tap `tap` of output `position` reads. It may be outside.
 */
static inline int64_t window_source(const window *w, int axis, int64_t position, int64_t tap) {
    return position * w->stride[axis] - w->padding[axis] + tap * w->dilation[axis];
}

/* The length of the image, with its padding, that is under that many positions along `axis`. */
static inline int64_t window_cover(const window *w, int axis, int64_t positions) {
    return (positions - 1) * w->stride[axis] + (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

#endif
