/* 2-D convolution of F32, without bias. The attribute is a `window`.
 *
 * All operands are channels-last, so a weight [out, in / groups, kh, kw] lies in memory in the
 * order out, kh, kw, in. */
#ifndef TRIGA_OPS_CONV_H
#define TRIGA_OPS_CONV_H

#include "ops/window.h"

extern const op op_conv2d;                 /* (x, weight) -> y */
extern const op op_conv2d_backward_input;  /* (dy, weight) -> dx, given its shape */
extern const op op_conv2d_backward_weight; /* (dy, x) -> dweight, given its shape */

/* The same for all three ops of one convolution. */
typedef struct conv_sizes {
    int64_t batch;
    int64_t in_channels, in_height, in_width;
    int64_t out_channels, out_height, out_width;
} conv_sizes;

conv_sizes conv_sizes_of(const node *n);

/* Whether each of several channels is convolved alone, into one. */
static inline bool weight_is_depthwise(const trga_shape *weight, const window *w) {
    return w->groups > 1 && weight->dims[0] == w->groups && weight->dims[1] == 1;
}

#endif
