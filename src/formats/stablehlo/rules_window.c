/* Convolution and pooling. */
#include <inttypes.h>
#include <math.h>

#include "formats/stablehlo/rules.h"
#include "ops/conv.h"
#include "ops/pool.h"

/* What makes an image exactly as large as the part of it, and of its padding, under the windows. */
static hlo_padding cover(const window *w, const trga_shape *image, const trga_shape *result) {
    hlo_padding edges = {0};
    for (int axis = 2; axis < 4; axis++) {
        edges.low[axis] = w->padding[axis - 2];
        edges.high[axis] =
            window_cover(w, axis - 2, result->dims[axis]) - image->dims[axis] - edges.low[axis];
    }
    return edges;
}

/* What spreads a result's gradient out, so that a window of stride 1 gives the image's. */
static hlo_padding spread(const window *w, const trga_shape *image, const trga_shape *result) {
    hlo_padding edges = cover(w, image, result);
    for (int axis = 2; axis < 4; axis++) {
        int64_t reach = window_cover(w, axis - 2, 1) - 1;
        edges.low[axis] = reach - edges.low[axis];
        edges.high[axis] = reach - edges.high[axis];
        edges.between[axis] = w->stride[axis - 2] - 1;
    }
    return edges;
}

/* ---- Convolution ---- */

static const int64_t ones[] = {1, 1};

typedef struct convolution {
    const char *axes;
    const int64_t *stride, *dilation;
    hlo_padding edges;
    int64_t feature_groups, batch_groups;
} convolution;

#define PLAIN_AXES "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]"

static hlo convolve(const site *s, hlo image, hlo kernel, convolution c) {
    const int64_t spacing[] = {c.edges.between[2] + 1, c.edges.between[3] + 1};
    return hlo_emit(
        (hlo_op){"convolution", HLO_INPUTS(image, kernel)}, HLO_F32, site_shape(s),
        "dimension_numbers = #stablehlo.conv<%s>, window_strides = %s, "
        "padding = dense<[[%" PRId64 ", %" PRId64 "], [%" PRId64 ", %" PRId64
        "]]> : tensor<2x2xi64>, lhs_dilation = %s, rhs_dilation = %s, "
        "feature_group_count = %" PRId64 " : i64, batch_group_count = %" PRId64 " : i64, %s",
        c.axes, hlo_array(c.stride, 2).chars, c.edges.low[2], c.edges.high[2], c.edges.low[3],
        c.edges.high[3], hlo_array(spacing, 2).chars, hlo_array(c.dilation, 2).chars,
        c.feature_groups, c.batch_groups, hlo_precision(image));
}

static hlo lower_conv(const site *s) {
    const window *w = s->node->attributes;
    hlo_padding edges = {.low = {0, 0, w->padding[0], w->padding[1]},
                         .high = {0, 0, w->padding[0], w->padding[1]}};
    return convolve(s, s->x[0], s->x[1],
                    (convolution){PLAIN_AXES, w->stride, w->dilation, edges, w->groups, 1});
}

/* The weight is mirrored, and each group's inputs and outputs change places. */
static hlo lower_conv_backward_input(const site *s) {
    const window *w = s->node->attributes;
    const int64_t *size = s->x[1].shape.dims;
    int64_t group_out = size[0] / w->groups;
    hlo weight = hlo_reshape(s->x[1], TRGA_SHAPE(w->groups, group_out, size[1], size[2], size[3]));
    weight = hlo_transpose(weight, (permutation){{0, 2, 1, 3, 4}});
    weight = hlo_reshape(weight, TRGA_SHAPE(w->groups * size[1], group_out, size[2], size[3]));
    weight = hlo_emit((hlo_op){"reverse", HLO_INPUTS(weight)}, weight.element, weight.shape,
                      "dimensions = array<i64: 2, 3>");
    hlo_padding edges = spread(w, output_shape(s->node, 0), &s->x[0].shape);
    return convolve(s, s->x[0], weight,
                    (convolution){PLAIN_AXES, ones, w->dilation, edges, w->groups, 1});
}

/* The gradient slides over the image as a kernel, and the batch is what is summed over. */
static hlo lower_conv_backward_weight(const site *s) {
    const window *w = s->node->attributes;
    return convolve(s, s->x[1], s->x[0],
                    (convolution){"[f, b, 0, 1]x[i, o, 0, 1]->[f, b, 0, 1]", w->dilation, w->stride,
                                  cover(w, &s->x[1].shape, &s->x[0].shape), 1, w->groups});
}

/* ---- Pooling ---- */

static short_text window_attributes(const int64_t *kernel, const int64_t *stride) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "window_dimensions = %s, window_strides = %s",
                hlo_array((const int64_t[]){1, 1, kernel[0], kernel[1]}, 4).chars,
                hlo_array((const int64_t[]){1, 1, stride[0], stride[1]}, 4).chars);
    return text;
}

static hlo pool(const site *s, hlo x, const hlo_padding *edges, const int64_t *stride, bool sums) {
    const window *w = s->node->attributes;
    double neutral = sums ? 0 : -INFINITY;
    x = hlo_pad(x, neutral, edges);
    hlo first = hlo_number(x, neutral);
    return hlo_emit(
        (hlo_op){"reduce_window", HLO_INPUTS(x, first), .joiner = sums ? "add" : "maximum"},
        HLO_F32, site_shape(s), "%s", window_attributes(w->kernel, stride).chars);
}

static hlo lower_max_pool(const site *s) {
    const window *w = s->node->attributes;
    hlo_padding edges = cover(w, &s->x[0].shape, output_shape(s->node, 0));
    return pool(s, s->x[0], &edges, w->stride, false);
}

static hlo lower_max_pool_backward(const site *s) {
    const window *w = s->node->attributes;
    hlo dy = s->x[0];
    hlo_padding edges = cover(w, &s->x[1].shape, &dy.shape);
    hlo x = hlo_pad(s->x[1], -INFINITY, &edges);
    hlo zero = hlo_number(x, 0);
    hlo dx = hlo_emit(
        (hlo_op){"select_and_scatter", HLO_INPUTS(x, dy, zero), .chooser = "GE", .joiner = "add"},
        HLO_F32, x.shape, "%s", window_attributes(w->kernel, w->stride).chars);
    for (int axis = 2; axis < 4; axis++) {
        edges.low[axis] = -edges.low[axis];
        edges.high[axis] = -edges.high[axis];
    }
    return hlo_pad(dx, 0, &edges);
}

/* Divides by each window's size, of which what hangs over the padding is no part. */
static hlo average(const window *w, hlo sums, const trga_shape *image) {
    hlo sides[2];
    for (int axis = 0; axis < 2; axis++) {
        trga_shape map = TRGA_SHAPE(sums.shape.dims[2], sums.shape.dims[3]);
        hlo room = hlo_times(hlo_iota(sums.writer, HLO_F32, map, axis), -(double)w->stride[axis]);
        room = hlo_plus(room, (double)(image->dims[2 + axis] + 2 * w->padding[axis]));
        sides[axis] = hlo_binary("minimum", room, hlo_number(room, (double)w->kernel[axis]));
    }
    return hlo_div(sums, hlo_mul(sides[0], sides[1]));
}

static hlo lower_avg_pool(const site *s) {
    const window *w = s->node->attributes;
    hlo_padding edges = cover(w, &s->x[0].shape, output_shape(s->node, 0));
    return average(w, pool(s, s->x[0], &edges, w->stride, true), &s->x[0].shape);
}

static hlo lower_avg_pool_backward(const site *s) {
    const window *w = s->node->attributes;
    const trga_shape *image = output_shape(s->node, 0);
    hlo_padding edges = spread(w, image, &s->x[0].shape);
    return pool(s, average(w, s->x[0], image), &edges, ones, true);
}

const hlo_rule hlo_window_rules[] = {
    {&op_conv2d, .lower = lower_conv},
    {&op_conv2d_backward_input, .lower = lower_conv_backward_input},
    {&op_conv2d_backward_weight, .lower = lower_conv_backward_weight},
    {&op_max_pool2d, .lower = lower_max_pool},
    {&op_max_pool2d_backward, .lower = lower_max_pool_backward},
    {&op_avg_pool2d, .lower = lower_avg_pool},
    {&op_avg_pool2d_backward, .lower = lower_avg_pool_backward},
    {0},
};
