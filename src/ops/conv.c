#include "ops/conv.h"

#include <inttypes.h>
#include <string.h>

#include "graph/cost.h"
#include "graph/placement.h"
#include "ops/rules.h"

/* Which operand of each op is the image, the weight and the result, or their gradient. */
typedef struct roles {
    int x, weight, y;
} roles;

static roles roles_of(const node *n) {
    int output = n->input_count;
    if (n->op == &op_conv2d) {
        return (roles){0, 1, output};
    }
    return n->op == &op_conv2d_backward_input ? (roles){output, 1, 0} : (roles){1, output, 0};
}

conv_sizes conv_sizes_of(const node *n) {
    const int64_t *x = node_operand(n, roles_of(n).x)->type.shape.dims;
    const int64_t *y = node_operand(n, roles_of(n).y)->type.shape.dims;
    return (conv_sizes){x[0], x[1], x[2], x[3], y[1], y[2], y[3]};
}

static trga_status infer(tensor_type *type, const node *n, int index) {
    const window *w = n->attributes;
    const trga_shape *weight = input_shape(n, 1);
    *type = *input_type(n, index);
    TRY(window_slide(&type->shape, w));
    if (type->shape.dims[1] != weight->dims[1] * w->groups || weight->dims[0] % w->groups != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%" PRId64 " input and %" PRId64 " output channels do not divide into %" PRId64
                    " groups",
                    type->shape.dims[1], weight->dims[0], w->groups);
    }
    type->shape.dims[1] = weight->dims[0];
    return require_floats(n);
}

static value *gradient(const node *n, value *dy, int index) {
    const op *backward = index == 0 ? &op_conv2d_backward_input : &op_conv2d_backward_weight;
    return APPLY(backward, n->attributes, input_shape(n, index), dy, n->inputs[1 - index]);
}

static int label(const node *n, int operand, int axis) {
    enum { IMAGES, IN, OUT };
    roles operands = roles_of(n);
    if (axis == 0 && operand != operands.weight) {
        return IMAGES;
    }
    if (axis > 1 || ((const window *)n->attributes)->groups > 1) {
        return LABEL_WHOLE;
    }
    return axis == 0 || operand == operands.y ? OUT : IN;
}

/* Groups are cut apart wherever the image or the result is. A weight does not begin such a cut,
 * which would cost an exchange to divide little work. */
static bool carry_groups(axis_cut *cuts, const node *n, int operand) {
    int64_t groups = ((const window *)n->attributes)->groups;
    if (groups == 1) {
        return carry_by_labels(cuts, n, operand);
    }
    roles operands = roles_of(n);
    if (operand == operands.weight || cuts[operand].axis != 1) {
        return false;
    }
    const int64_t *weight = input_shape(n, operands.weight)->dims;
    cuts[operands.x] = (axis_cut){1, 1, groups, weight[1]};
    cuts[operands.weight] = (axis_cut){0, 1, groups, weight[0] / groups};
    cuts[operands.y] = (axis_cut){1, 1, groups, weight[0] / groups};
    return true;
}

static value *own_groups(const node *n, value *const *parts, const axis_cut *cuts, cut_rank rank) {
    window w;
    memcpy(&w, n->attributes, sizeof w); /* attributes are compared as bytes */
    w.groups = w.groups > 1 ? cut_units(cuts[0], rank).count : 1;
    return APPLY(&op_conv2d, &w, NULL, parts[0], parts[1]);
}

static double flops(const node *n, batch_dims size) {
    const trga_shape *weight = &node_operand(n, roles_of(n).weight)->type.shape;
    return 2 * shape_volume(&node_operand(n, roles_of(n).y)->type.shape, size) *
           (double)shape_product(weight, 1, weight->rank);
}

/* The three ops sum the same products, of an element of x, of the weight and of y. Each holds one
 * of the three fixed, and leaves it out. */
typedef struct convolution {
    const window *w;
    conv_sizes s;
    int64_t group_in, group_out; /* channels */
    const float *first, *second; /* the inputs */
} convolution;

static convolution convolution_of(const kernel_call *call) {
    const window *w = call->node->attributes;
    conv_sizes s = conv_sizes_of(call->node);
    return (convolution){w,
                         s,
                         s.in_channels / w->groups,
                         s.out_channels / w->groups,
                         call->inputs[0],
                         call->inputs[1]};
}

/* The pixel of x that a tap of a pixel of y reads, or -1 in the padding. Pixels count over the
 * batch and taps over the kernel, both by rows. */
static int64_t source_pixel(const convolution *c, int64_t pixel, int64_t tap) {
    const conv_sizes *s = &c->s;
    int64_t image = pixel / (s->out_height * s->out_width);
    int64_t row =
        window_source(c->w, 0, pixel / s->out_width % s->out_height, tap / c->w->kernel[1]);
    int64_t column = window_source(c->w, 1, pixel % s->out_width, tap % c->w->kernel[1]);
    bool inside = row >= 0 && row < s->in_height && column >= 0 && column < s->in_width;
    return inside ? (image * s->in_height + row) * s->in_width + column : -1;
}

/* The inverse: the pixel of y whose tap reads a pixel of x, or -1. */
static int64_t reading_pixel(const convolution *c, int64_t pixel, int64_t tap) {
    const conv_sizes *s = &c->s;
    int64_t image = pixel / (s->in_height * s->in_width);
    int64_t down =
        pixel / s->in_width % s->in_height - window_source(c->w, 0, 0, tap / c->w->kernel[1]);
    int64_t across = pixel % s->in_width - window_source(c->w, 1, 0, tap % c->w->kernel[1]);
    int64_t row = down / c->w->stride[0];
    int64_t column = across / c->w->stride[1];
    bool exists = down >= 0 && down % c->w->stride[0] == 0 && row < s->out_height && across >= 0 &&
                  across % c->w->stride[1] == 0 && column < s->out_width;
    return exists ? (image * s->out_height + row) * s->out_width + column : -1;
}

static void forward(const kernel_call *call) {
    convolution c = convolution_of(call);
    int64_t taps = c.w->kernel[0] * c.w->kernel[1];
    float *y = call->outputs[0];
    for (int64_t pixel = 0; pixel < c.s.batch * c.s.out_height * c.s.out_width; pixel++) {
        for (int64_t out = 0; out < c.s.out_channels; out++) {
            int64_t first_in = out / c.group_out * c.group_in;
            double sum = 0;
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t source = source_pixel(&c, pixel, tap);
                for (int64_t in = 0; source >= 0 && in < c.group_in; in++) {
                    sum += (double)c.first[source * c.s.in_channels + first_in + in] *
                           c.second[(out * taps + tap) * c.group_in + in];
                }
            }
            *y++ = (float)sum;
        }
    }
}

static void backward_input(const kernel_call *call) {
    convolution c = convolution_of(call);
    int64_t taps = c.w->kernel[0] * c.w->kernel[1];
    float *dx = call->outputs[0];
    for (int64_t pixel = 0; pixel < c.s.batch * c.s.in_height * c.s.in_width; pixel++) {
        for (int64_t in = 0; in < c.s.in_channels; in++) {
            int64_t first_out = in / c.group_in * c.group_out;
            double sum = 0;
            for (int64_t tap = 0; tap < taps; tap++) {
                int64_t reader = reading_pixel(&c, pixel, tap);
                for (int64_t out = first_out; reader >= 0 && out < first_out + c.group_out; out++) {
                    sum += (double)c.first[reader * c.s.out_channels + out] *
                           c.second[(out * taps + tap) * c.group_in + in % c.group_in];
                }
            }
            *dx++ = (float)sum;
        }
    }
}

static void backward_weight(const kernel_call *call) {
    convolution c = convolution_of(call);
    int64_t taps = c.w->kernel[0] * c.w->kernel[1];
    float *dweight = call->outputs[0];
    for (int64_t i = 0; i < c.s.out_channels * taps * c.group_in; i++) {
        int64_t out = i / (taps * c.group_in);
        int64_t tap = i / c.group_in % taps;
        int64_t in = out / c.group_out * c.group_in + i % c.group_in;
        double sum = 0;
        for (int64_t pixel = 0; pixel < c.s.batch * c.s.out_height * c.s.out_width; pixel++) {
            int64_t source = source_pixel(&c, pixel, tap);
            if (source >= 0) {
                sum += (double)c.first[pixel * c.s.out_channels + out] *
                       c.second[source * c.s.in_channels + in];
            }
        }
        dweight[i] = (float)sum;
    }
}

#define CONVOLUTION                                                                                \
    .attributes_size = sizeof(window), .label = label, .flops = flops, .linear_in = EITHER_INPUT,  \
    .layout = NEEDS_CHANNELS_LAST

const op op_conv2d = {.name = "conv2d",
                      CONVOLUTION,
                      .infer = infer,
                      .precision = PRECISION_PRODUCT,
                      .gradient = gradient,
                      .cut = {.carry = carry_groups, .emit = own_groups},
                      .reference = forward};

const op op_conv2d_backward_input = {.name = "conv2d_backward_input",
                                     CONVOLUTION,
                                     .infer = infer_given_shape,
                                     .precision = PRECISION_PRODUCT,
                                     .reference = backward_input};

const op op_conv2d_backward_weight = {.name = "conv2d_backward_weight",
                                      CONVOLUTION,
                                      .infer = infer_given_shape,
                                      .precision = PRECISION_PRODUCT,
                                      .reference = backward_weight};
