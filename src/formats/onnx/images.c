/* The rules of convolution and pooling. One dimension is taken as an image of one line. */
#include <math.h>

#include "formats/onnx/importer.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pool.h"

typedef struct sliding {
    window window;
    int64_t after[2]; /* the padding there; the window has that before */
    int rank;         /* of the input */
} sliding;

static trga_shape as_image(trga_shape shape) {
    return shape.rank == 3 ? shape_with(&shape, 2, 1) : shape;
}

static value *as_given(value *image, int rank) {
    return image != NULL && rank == 3 ? reshaped(image, shape_without(&image->type.shape, 2))
                                      : image;
}

/* Leaves the pair as it is, if the node has no such attribute. */
static trga_status read_pair(int64_t pair[2], const step *s, const char *name, int dimensions,
                             int first, int64_t least) {
    const onnx_attribute *a = onnx_find_attribute(s->node, name);
    for (int i = 0; a != NULL && i < dimensions; i++) {
        int64_t given = (size_t)first + (size_t)i < a->n_ints ? a->ints[first + i] : -1;
        if (given < least || given > INT16_MAX) {
            return FAIL(TRGA_ERROR_INVALID, "`%s` is too short, or out of range", name);
        }
        pair[2 - dimensions + i] = given;
    }
    return TRGA_OK;
}

static void pad_to_same(sliding *s, const trga_shape *image, bool more_after) {
    window *w = &s->window;
    for (int axis = 0; axis < 2; axis++) {
        int64_t length = image->dims[2 + axis];
        int64_t total =
            max_i64(window_cover(w, axis, ceil_div(length, w->stride[axis])) - length, 0);
        w->padding[axis] = more_after ? total / 2 : total - total / 2;
        s->after[axis] = total - w->padding[axis];
    }
}

/* `weight` is NULL for pooling. */
static trga_status read_sliding(sliding *found, const step *s, const value *x,
                                const trga_shape *weight) {
    int rank = x->type.shape.rank;
    *found = (sliding){{{1, 1}, {1, 1}, {0, 0}, {1, 1}, onnx_integer(s->node, "group", 1), false},
                       .rank = rank};
    window *w = &found->window;
    if (rank < 3 || rank > 4 || shape_has_symbols(&x->type.shape, 1) ||
        (weight != NULL && weight->rank != rank) || w->groups < 1) {
        return UNSUPPORTED("its input is %s; it must have one or two fixed dimensions after the "
                           "channels, as its kernel does",
                           shape_text(&x->type.shape).chars);
    }
    for (int axis = 0; weight != NULL && axis < 2; axis++) {
        w->kernel[axis] = min_i64(as_image(*weight).dims[2 + axis], INT16_MAX);
    }
    w->ceil_mode = weight == NULL && onnx_integer(s->node, "ceil_mode", 0) != 0;
    TRY(read_pair(w->kernel, s, "kernel_shape", rank - 2, 0, 1));
    TRY(read_pair(w->stride, s, "strides", rank - 2, 0, 1));
    TRY(read_pair(w->dilation, s, "dilations", rank - 2, 0, 1));
    TRY(read_pair(w->padding, s, "pads", rank - 2, 0, 0));
    TRY(read_pair(found->after, s, "pads", rank - 2, rank - 2, 0));
    bool upper = onnx_text_is(s->node, "auto_pad", "SAME_UPPER");
    if (upper || onnx_text_is(s->node, "auto_pad", "SAME_LOWER")) {
        trga_shape image = as_image(x->type.shape);
        pad_to_same(found, &image, upper);
    }
    return TRGA_OK;
}

/* A window takes only padding that is alike on both sides, and in pooling half its size. */
static value *pad_outside(sliding *s, value *x, bool pools, double filling) {
    window *w = &s->window;
    x = reshaped(x, as_image(x->type.shape));
    for (int axis = 0; axis < 2; axis++) {
        if (w->padding[axis] != s->after[axis] ||
            (pools && w->padding[axis] > w->kernel[axis] / 2)) {
            x = padded(x, 2 + axis, w->padding[axis], s->after[axis], filling);
            w->padding[axis] = 0;
        }
    }
    return x;
}

static value *build_conv(step *s) {
    sliding slide;
    trga_shape shape;
    value *x = value_of(s->im, s->in[0]);
    if (!usable(x) || !step_check(s, shape_at(&shape, s->in[1], 0)) ||
        !step_check(s, read_sliding(&slide, s, x, &shape))) {
        return NULL;
    }
    layer l = layer_named(s->im, x, "conv2d", s->in[1]);
    value *weight = layer_operand(&l, s->im, s->in[1], ROLE_LAYER_WEIGHT);
    shape = as_image(trga_value_shape(weight));
    x = pad_outside(&slide, x, false, 0);
    value *y = APPLY(&op_conv2d, &slide.window, NULL, x, reshaped(weight, shape));
    double only = 0;
    if (operand(s, 2) != NULL && !(is_uniform(&only, s->in[2]) && only == 0)) {
        value *bias = layer_operand(&l, s->im, s->in[2], ROLE_LAYER_BIAS);
        y = trga_add(y, reshaped(bias, TRGA_SHAPE(shape.dims[0], 1, 1)));
    }
    return layer_finish(&l, as_given(y, slide.rank));
}

/* For each pixel of the result, its window's size with the padding over that without. */
static value *without_padding(step *s, value *y, const sliding *slide, const trga_shape *image) {
    if (!usable(y)) {
        return NULL;
    }
    const int64_t *dims = y->type.shape.dims + 2;
    numbers factors;
    if (!step_check(s, numbers_make(&factors, s->im, TRGA_SHAPE(dims[0], dims[1])))) {
        return NULL;
    }
    for (int64_t i = 0; i < dims[0] * dims[1]; i++) {
        factors.data[i] = 1;
        for (int axis = 0; axis < 2; axis++) {
            const window *w = &slide->window;
            int64_t length = image->dims[2 + axis];
            int64_t first = window_source(w, axis, axis == 0 ? i / dims[1] : i % dims[1], 0);
            int64_t end = min_i64(first + w->kernel[axis], length + slide->after[axis]);
            factors.data[i] *=
                (double)(end - first) / (double)(min_i64(end, length) - max_i64(first, 0));
        }
    }
    return trga_mul(
        y,
        value_of(s->im, &(term){.name = "", .is_known = true, .at = {factors, factors, factors}}));
}

static value *pool(value *x, const sliding *slide, bool averages) {
    const op *operation = averages ? &op_avg_pool2d : &op_max_pool2d;
    sliding own = *slide;
    layer l = layer_start(x, operation->name, NULL);
    x = pad_outside(&own, x, true, averages ? 0 : -INFINITY);
    return layer_finish(&l, APPLY(operation, &own.window, NULL, x));
}

static value *build_pool(step *s) {
    sliding slide;
    value *x = value_of(s->im, s->in[0]);
    if (!usable(x) || !step_check(s, read_sliding(&slide, s, x, NULL))) {
        return NULL;
    }
    window *w = &slide.window;
    trga_shape image = as_image(x->type.shape);
    bool averages = step_is(s, "AveragePool") || step_is(s, "GlobalAveragePool");
    bool is_global = step_is(s, "GlobalMaxPool") || step_is(s, "GlobalAveragePool");
    bool is_padded = false;
    bool does_nothing = true;
    for (int axis = 0; axis < 2; axis++) {
        if (is_global) {
            w->kernel[axis] = w->stride[axis] = image.dims[2 + axis];
        }
        is_padded |= w->padding[axis] + slide.after[axis] > 0;
        does_nothing &= w->kernel[axis] == 1 && w->stride[axis] == 1;
    }
    if (w->dilation[0] != 1 || w->dilation[1] != 1 || w->groups != 1) {
        return REFUSE_STEP(s, "triga's pooling has no dilation");
    }
    if (does_nothing && !is_padded) {
        return x;
    }
    value *y = pool(x, &slide, averages);
    if (averages && is_padded && onnx_integer(s->node, "count_include_pad", 0) == 0) {
        y = without_padding(s, y, &slide, &image);
    }
    return as_given(y, slide.rank);
}

const rule image_rules[] = {
    {"Conv", 2, .build = build_conv},
    {"MaxPool", 1, .build = build_pool},
    {"AveragePool", 1, .build = build_pool},
    {"GlobalMaxPool", 1, .build = build_pool},
    {"GlobalAveragePool", 1, .build = build_pool},
    {0},
};
