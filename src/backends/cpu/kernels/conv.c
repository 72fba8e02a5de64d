/* Convolution and its two gradients: by Winograd's method where that pays, a channel to a lane if
 * it is depthwise, and otherwise as matrix products, a group to each batch of the product. */
#include "ops/conv.h"

#include "backends/cpu/gemm/depthwise.h"
#include "backends/cpu/gemm/inner.h"
#include "backends/cpu/gemm/outer.h"
#include "backends/cpu/gemm/shallow.h"
#include "backends/cpu/winograd/convolve.h"
#include "backends/cpu/winograd/gradient.h"

enum { CHANNEL_AXIS = 1 };

typedef struct conv_plan {
    enum { DIRECT, SHALLOW, WINOGRAD, DEPTHWISE } method;
    union {
        inner_gemm inner;
        outer_gemm outer;
        shallow_gemm shallow;
        winograd_convolution convolution;
        winograd_gradient gradient;
        depthwise depthwise;
    };
} conv_plan;

static conv_plan *choose_method(cpu_planning *p, winograd_shape *shape) {
    conv_plan *plan = p->plan;
    static const char *const names[] = {"direct", "shallow", "winograd", "depthwise"};
    bool of_weight = p->node->op == &op_conv2d_backward_weight;
    const trga_shape *weight = of_weight ? output_shape(p->node, 0) : input_shape(p->node, 1);
    bool is_depthwise =
        p->node->op != &op_packed_product && weight_is_depthwise(weight, p->node->attributes);
    plan->method = is_depthwise                         ? DEPTHWISE
                   : winograd_suits(shape, p)           ? WINOGRAD
                   : of_weight && shallow_gemm_suits(p) ? SHALLOW
                                                        : DIRECT;
    p->method = names[plan->method];
    return plan;
}

/* One axis of a product that reads the image `a` and writes the image `c`. */
typedef struct axis_geometry {
    const window *window;
    int axis;
    bool backward;
    int64_t a_length, a_stride;
    int64_t c_length, c_stride;
} axis_geometry;

static axis_geometry geometry_of(const node *n, int axis, const tensor_type *a,
                                 const tensor_type *c) {
    return (axis_geometry){.window = n->attributes,
                           .axis = axis,
                           .backward = n->op == &op_conv2d_backward_input,
                           .a_length = a->shape.dims[2 + axis],
                           .a_stride = type_strides(a).of[2 + axis],
                           .c_length = c->shape.dims[2 + axis],
                           .c_stride = type_strides(c).of[2 + axis]};
}

/* The position of `a` that a tap of a position of `c` reads, or -1. */
static int64_t source_of(const axis_geometry *g, int64_t position, int64_t tap) {
    int64_t source = window_source(g->window, g->axis, position, tap);
    if (g->backward) {
        int64_t distance = position - window_source(g->window, g->axis, 0, tap);
        int64_t stride = g->window->stride[g->axis];
        source = distance % stride == 0 ? distance / stride : -1;
    }
    return source >= 0 && source < g->a_length ? source : -1;
}

static span span_of_one(const axis_geometry *g, int64_t position) {
    int64_t stride = g->window->stride[g->axis];
    span s = {.count = 1,
              .c_first = position * g->c_stride,
              .c_step = (g->backward ? stride : 1) * g->c_stride,
              .a_step = (g->backward ? 1 : stride) * g->a_stride};
    for (int64_t tap = 0; tap < g->window->kernel[g->axis]; tap++) {
        int64_t source = source_of(g, position, tap);
        if (source >= 0 && s.tap_count == 0) {
            s.tap_first = tap;
            s.a_first = source * g->a_stride;
        } else if (source >= 0 && s.tap_count == 1) {
            s.tap_step = tap - s.tap_first;
            s.a_tap_step = source * g->a_stride - s.a_first;
        }
        s.tap_count += source >= 0;
    }
    return s;
}

static trga_status add_position(inner_axis *axis, span one, arena *plans) {
    if (axis->span_count > 0) {
        span *last = &axis->spans[axis->span_count - 1];
        if (last->tap_first == one.tap_first && last->tap_count == one.tap_count &&
            last->c_first + last->count * last->c_step == one.c_first) {
            last->count++;
            return TRGA_OK;
        }
    }
    span *added = ARENA_APPEND(plans, axis->spans, axis->span_count);
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *added = one;
    return TRGA_OK;
}

static range taps_used(const inner_axis *axis) {
    int64_t first = INT64_MAX;
    int64_t end = 0;
    for (const span *s = axis->spans; s < axis->spans + axis->span_count; s++) {
        if (s->tap_count > 0) {
            first = min_i64(first, s->tap_first);
            end = max_i64(end, s->tap_first + (s->tap_count - 1) * s->tap_step + 1);
        }
    }
    return end > 0 ? (range){first, end - first} : (range){0, 0};
}

/* Going backward, it is positions a stride apart that use the same taps. */
static trga_status plan_axis(inner_axis *axis, const axis_geometry *g, arena *plans) {
    int64_t step = g->backward ? g->window->stride[g->axis] : 1;
    for (int64_t first = 0; first < min_i64(step, g->c_length); first++) {
        for (int64_t position = first; position < g->c_length; position += step) {
            TRY(add_position(axis, span_of_one(g, position), plans));
        }
    }
    axis->taps = taps_used(axis);
    return TRGA_OK;
}

/* The input gradient of few channels fills its vectors badly. But what a pixel of dy gives to a
 * line of dx is one run of floats, the kernel's width times as long, and that can be the columns.
 */
static bool better_scattered(const cpu_planning *p, int64_t channels) {
    const window *w = p->node->attributes;
    int64_t run = w->kernel[1] * channels;
    int64_t lanes = p->isa->lanes;
    return p->node->step_count == 0 && w->groups == 1 && w->dilation[1] == 1 &&
           w->padding[1] == 0 && run <= inner_gemm_block_columns(p->isa) &&
           8 * round_up(run, lanes) < 7 * w->kernel[1] * round_up(channels, lanes);
}

static trga_status plan_scattering(inner_gemm *g, const axis_geometry *across, arena *plans) {
    inner_axis *axis = &g->axes[1];
    for (int64_t position = 0; position < across->a_length; position++) {
        span *added = ARENA_APPEND(plans, axis->spans, axis->span_count);
        if (added == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        *added = (span){.count = 1,
                        .c_first = window_source(across->window, 1, position, 0) * across->c_stride,
                        .a_first = position * across->a_stride,
                        .tap_count = 1};
    }
    axis->taps = (range){0, 1};
    g->columns *= across->window->kernel[1];
    g->overlaps = true;
    g->c_line_length = across->c_length * across->c_stride;
    return TRGA_OK;
}

static trga_status plan_direct(inner_gemm *g, cpu_planning *p) {
    const node *n = p->node;
    const window *w = n->attributes;
    bool backward = n->op == &op_conv2d_backward_input;
    const int64_t *a = input_shape(n, 0)->dims;
    const int64_t *c = output_shape(n, 0)->dims;
    strides a_strides = type_strides(input_type(n, 0));
    strides b_strides = type_strides(input_type(n, 1));
    strides c_strides = type_strides(output_type(n, 0));

    *g = (inner_gemm){.batch = w->groups,
                      .images = c[0],
                      .channels = a[CHANNEL_AXIS] / w->groups,
                      .columns = c[CHANNEL_AXIS] / w->groups,
                      .a_batch_stride = a[CHANNEL_AXIS] / w->groups,
                      .a_image_stride = a_strides.of[0],
                      .a_channel_stride = 1,
                      .b_batch_stride = input_shape(n, 1)->dims[0] / w->groups * b_strides.of[0],
                      .b_channel_stride = backward ? b_strides.of[0] : 1,
                      .b_column_stride = backward ? 1 : b_strides.of[0],
                      .c_batch_stride = c[CHANNEL_AXIS] / w->groups,
                      .c_image_stride = c_strides.of[0],
                      .column_batch_stride = c[CHANNEL_AXIS] / w->groups};
    for (int axis = 0; axis < 2; axis++) {
        axis_geometry geometry = geometry_of(n, axis, input_type(n, 0), output_type(n, 0));
        g->axes[axis].b_tap_stride = b_strides.of[2 + axis];
        bool scatter = backward && axis == 1 && better_scattered(p, g->columns);
        TRY(scatter ? plan_scattering(g, &geometry, p->plans)
                    : plan_axis(&g->axes[axis], &geometry, p->plans));
    }
    epilogue_plan(&g->epilogue, n, CHANNEL_AXIS);
    inner_gemm_plan(g, p);
    return TRGA_OK;
}

static trga_status describe_depthwise(depthwise *d, const cpu_planning *p, const tensor_type *a,
                                      const tensor_type *c) {
    const window *w = p->node->attributes;
    *d = (depthwise){.images = c->shape.dims[0],
                     .channels = w->groups,
                     .height = c->shape.dims[2],
                     .width = c->shape.dims[3],
                     .a_image_stride = type_strides(a).of[0],
                     .axes = {{.b_tap_stride = w->kernel[1]}, {.b_tap_stride = 1}}};
    for (int axis = 0; axis < 2; axis++) {
        axis_geometry geometry = geometry_of(p->node, axis, a, c);
        TRY(plan_axis(&d->axes[axis], &geometry, p->plans));
    }
    return TRGA_OK;
}

static trga_status prepare(cpu_planning *p) {
    winograd_shape shape;
    conv_plan *plan = choose_method(p, &shape);
    if (plan->method == DIRECT) {
        return plan_direct(&plan->inner, p);
    }
    if (plan->method == DEPTHWISE) {
        TRY(describe_depthwise(&plan->depthwise, p, input_type(p->node, 0),
                               output_type(p->node, 0)));
        epilogue_plan(&plan->depthwise.epilogue, p->node, CHANNEL_AXIS);
        depthwise_plan(&plan->depthwise, p);
        return TRGA_OK;
    }
    plan->convolution.shape = shape;
    epilogue_plan(&plan->convolution.epilogue, p->node, CHANNEL_AXIS);
    winograd_convolution_plan(&plan->convolution, p);
    return TRGA_OK;
}

static void launch(const cpu_call *call) {
    const conv_plan *plan = call->plan;
    if (plan->method == DIRECT) {
        inner_gemm_run(&plan->inner, call);
    } else if (plan->method == DEPTHWISE) {
        depthwise_run(&plan->depthwise, call);
    } else {
        winograd_convolution_run(&plan->convolution, call);
    }
}

static bool can_fuse(const node *n) {
    return epilogue_plan(&(epilogue){0}, n, CHANNEL_AXIS);
}

const cpu_kernel cpu_conv2d = {sizeof(conv_plan), prepare, launch, can_fuse};

static void plan_direct_weight(outer_gemm *g, cpu_planning *p) {
    const window *w = p->node->attributes;
    conv_sizes size = conv_sizes_of(p->node);
    *g = (outer_gemm){.batch = w->groups,
                      .images = size.batch,
                      .rows = size.out_channels / w->groups,
                      .channels = size.in_channels / w->groups,
                      .window = *w,
                      .a_size = {size.out_height, size.out_width},
                      .b_size = {size.in_height, size.in_width},
                      .a_batch_stride = size.out_channels / w->groups,
                      .a_pixel_stride = size.out_channels,
                      .b_batch_stride = size.in_channels / w->groups,
                      .b_pixel_stride = size.in_channels};
    epilogue_plan(&g->epilogue, p->node, -1);
    outer_gemm_plan(g, p);
}

static trga_status prepare_weight(cpu_planning *p) {
    winograd_shape shape;
    conv_plan *plan = choose_method(p, &shape);
    if (plan->method == DIRECT) {
        plan_direct_weight(&plan->outer, p);
        return TRGA_OK;
    }
    if (plan->method == SHALLOW) {
        epilogue_plan(&plan->shallow.epilogue, p->node, -1);
        return shallow_gemm_plan(&plan->shallow, p);
    }
    if (plan->method == DEPTHWISE) {
        TRY(describe_depthwise(&plan->depthwise, p, input_type(p->node, 1),
                               input_type(p->node, 0)));
        epilogue_plan(&plan->depthwise.epilogue, p->node, -1);
        depthwise_gradient_plan(&plan->depthwise, p);
        return TRGA_OK;
    }
    plan->gradient.shape = shape;
    epilogue_plan(&plan->gradient.epilogue, p->node, -1);
    winograd_gradient_plan(&plan->gradient, p);
    return TRGA_OK;
}

static void launch_weight(const cpu_call *call) {
    const conv_plan *plan = call->plan;
    if (plan->method == DIRECT) {
        outer_gemm_run(&plan->outer, call);
    } else if (plan->method == SHALLOW) {
        shallow_gemm_run(&plan->shallow, call);
    } else if (plan->method == DEPTHWISE) {
        depthwise_gradient_run(&plan->depthwise, call);
    } else {
        winograd_gradient_run(&plan->gradient, call);
    }
}

static bool can_fuse_weight(const node *n) {
    return epilogue_plan(&(epilogue){0}, n, -1) && outer_gemm_takes(n);
}

const cpu_kernel cpu_conv2d_backward_weight = {sizeof(conv_plan), prepare_weight, launch_weight,
                                               can_fuse_weight};
