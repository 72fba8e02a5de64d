/* Convolution on cuDNN, but for the case of conv_weights.h. A tensor that is wanted with more
 * channels or in another type passes through the workspace. */
#include "backends/cuda/kernels/conv.h"

#include "backends/cuda/cudnn/convolution.h"
#include "backends/cuda/cudnn/handle.h"
#include "backends/cuda/kernel_list.h"
#include "backends/cuda/kernels/conv_weights.h"
#include "base/dtype.h"

enum { COPY_ALIGNMENT = 256, OPERANDS = 3, RESULT = 2 };

typedef struct conv_plan {
    conv_role roles[OPERANDS]; /* of the two inputs and the result */
    conv_problem asked, solved;
    bool empty; /* there is nothing to sum */
    weights_job weights;
    dnn_target target;
    const dnn_convolution *convolution; /* NULL if it is `weights` that runs */
    size_t copies[CONV_ROLES];          /* their offsets in the workspace */
} conv_plan;

static trga_status make(void *object, const void *key, cuda_stream *s) {
    dnn_target target;
    TRY(dnn_target_of(&target, s));
    return dnn_plan_convolution(object, key, &target);
}

static void destroy(void *object) {
    dnn_clear(&((dnn_convolution *)object)->graph);
}

static pixel_rows rows_of(const conv_problem *p, conv_role role, void *data) {
    dnn_layout l = conv_layout(p, role);
    return (pixel_rows){{data, p->dtypes[role]}, l.sizes[0] * l.sizes[2] * l.sizes[3], l.sizes[1]};
}

/* 0 if the tensor is taken as it is. */
static size_t copy_bytes(const conv_plan *plan, conv_role role) {
    pixel_rows own = rows_of(&plan->asked, role, NULL);
    pixel_rows copy = rows_of(&plan->solved, role, NULL);
    bool same = own.count == copy.count && own.channels == copy.channels &&
                own.values.dtype == copy.values.dtype;
    return same ? 0 : (size_t)(copy.count * copy.channels) * dtype_size(copy.values.dtype);
}

static void describe(conv_plan *plan, const node *n) {
    const window *w = n->attributes;
    conv_role result = op_is(n->op, "conv2d")                  ? CONV_Y
                       : op_is(n->op, "conv2d_backward_input") ? CONV_X
                                                               : CONV_WEIGHT;
    plan->roles[0] = result == CONV_Y ? CONV_X : CONV_Y;
    plan->roles[1] = result == CONV_WEIGHT ? CONV_X : CONV_WEIGHT;
    plan->roles[RESULT] = result;
    plan->asked = (conv_problem){.sizes = conv_sizes_of(n),
                                 .kernel = {w->kernel[0], w->kernel[1]},
                                 .stride = {w->stride[0], w->stride[1]},
                                 .padding = {w->padding[0], w->padding[1]},
                                 .dilation = {w->dilation[0], w->dilation[1]},
                                 .groups = w->groups,
                                 .result = result,
                                 .tensor_cores = n->tf32 || input_type(n, 0)->dtype != TRGA_F32};
    for (int i = 0; i < OPERANDS; i++) {
        plan->asked.dtypes[plan->roles[i]] = node_operand(n, i)->type.dtype;
    }
}

static trga_status plan_on_cudnn(conv_plan *plan, cuda_planning *p) {
    static const shared_kind kind = {sizeof(conv_problem), sizeof(dnn_convolution), make, destroy};
    void *shared = NULL;
    TRY(dnn_target_of(&plan->target, p->stream));
    TRY(cuda_share(&shared, p, &kind, &plan->asked));
    plan->convolution = shared;
    plan->solved = plan->convolution->solved;
    p->workspace_bytes = plan->convolution->graph.workspace_bytes;
    return TRGA_OK;
}

static bool suits_own_kernel(const conv_problem *c, const gpu *g) {
    return c->result == CONV_WEIGHT && c->groups == 1 && c->dtypes[CONV_WEIGHT] == TRGA_F32 &&
           c->dtypes[CONV_X] == c->dtypes[CONV_Y] && has_tensor_cores(g, c->dtypes[CONV_X]);
}

static image_axis axis_of(const conv_problem *c, int axis, int64_t in, int64_t out) {
    return (image_axis){(int)in,
                        (int)out,
                        (int)c->kernel[axis],
                        (int)c->stride[axis],
                        (int)c->padding[axis],
                        (int)c->dilation[axis]};
}

/* Blocks run in waves of two to a multiprocessor. More slices fill the last wave better, but the
 * sums of each must be written and read again, which costs as much as some steps. */
static int64_t choose_slice(int64_t pixels, int64_t tiles, const gpu *g) {
    enum { MOST_WAVES = 4, OVERHEAD = 8 * WEIGHT_STEP, LEAST = 4 * WEIGHT_STEP, MOST = 1 << 30 };
    int64_t wave = 2 * (int64_t)g->multiprocessors;
    int64_t best = 0;
    int64_t least_cost = INT64_MAX;
    for (int64_t waves = 1; waves <= MOST_WAVES; waves++) {
        int64_t slice = round_up(ceil_div(pixels, max_i64(waves * wave / tiles, 1)), WEIGHT_STEP);
        slice = min_i64(max_i64(slice, LEAST), MOST);
        int64_t cost = ceil_div(tiles * ceil_div(pixels, slice), wave) * (slice + OVERHEAD);
        if (cost < least_cost) {
            least_cost = cost;
            best = slice;
        }
    }
    return best;
}

static void plan_own_kernel(conv_plan *plan, cuda_planning *p) {
    plan->solved = conv_padded(plan->asked);
    const conv_sizes *s = &plan->solved.sizes;
    int64_t columns = plan->solved.kernel[0] * plan->solved.kernel[1] * s->in_channels;
    int rows = weight_tile_rows(s->out_channels);
    int64_t tiles = ceil_div(s->out_channels, rows) * ceil_div(columns, WEIGHT_TILE_AREA / rows);
    int64_t pixels = s->batch * s->out_height * s->out_width;
    int64_t slice = choose_slice(pixels, tiles, p->gpu);
    plan->weights = (weights_job){.in_channels = (int)s->in_channels,
                                  .out_channels = (int)s->out_channels,
                                  .down = axis_of(&plan->solved, 0, s->in_height, s->out_height),
                                  .across = axis_of(&plan->solved, 1, s->in_width, s->out_width),
                                  .pixels = pixels,
                                  .slice_pixels = slice,
                                  .tiles = (int)tiles,
                                  .slices = (int)ceil_div(pixels, slice)};
    if (plan->weights.slices > 1) {
        p->workspace_bytes =
            (size_t)(plan->weights.slices * s->out_channels * columns) * sizeof(float);
    }
}

static trga_status prepare(cuda_planning *p) {
    conv_plan *plan = p->plan;
    describe(plan, p->node);
    for (int i = 0; i < OPERANDS; i++) {
        if (shape_elements(&node_operand(p->node, i)->type.shape) == 0) {
            plan->empty = true;
            return TRGA_OK;
        }
    }
    if (suits_own_kernel(&plan->asked, p->gpu)) {
        plan_own_kernel(plan, p);
    } else {
        TRY(plan_on_cudnn(plan, p));
    }
    for (conv_role role = 0; role < CONV_ROLES; role++) {
        plan->copies[role] = (size_t)round_up((int64_t)p->workspace_bytes, COPY_ALIGNMENT);
        p->workspace_bytes = plan->copies[role] + copy_bytes(plan, role);
    }
    return TRGA_OK;
}

static void *own_address(const cuda_call *call, int operand) {
    return operand == RESULT ? call->outputs[0] : call->inputs[operand];
}

/* Copies an input to where it is read, or the result from where it was written. */
static trga_status refit(const cuda_call *call, int operand, void *const *addresses) {
    const conv_plan *plan = call->plan;
    conv_role role = plan->roles[operand];
    if (copy_bytes(plan, role) == 0) {
        return TRGA_OK;
    }
    pixel_rows own = rows_of(&plan->asked, role, own_address(call, operand));
    pixel_rows copy = rows_of(&plan->solved, role, addresses[role]);
    refit_job job = operand == RESULT ? (refit_job){own, copy} : (refit_job){copy, own};
    return cuda_launched(call, launch_refit(&job, call->stream->queue));
}

static trga_status solve(const cuda_call *call, void *const *addresses) {
    const conv_plan *plan = call->plan;
    if (plan->convolution != NULL) {
        return dnn_execute(&plan->convolution->graph, plan->target.handle, addresses,
                           call->workspace);
    }
    weights_job job = plan->weights;
    job.x = (cuda_operand){addresses[CONV_X], plan->solved.dtypes[CONV_X]};
    job.dy = (cuda_operand){addresses[CONV_Y], plan->solved.dtypes[CONV_Y]};
    job.dweight = addresses[CONV_WEIGHT];
    job.partial = call->workspace;
    return cuda_launched(call, launch_weight_gradient(&job, call->stream->queue));
}

static trga_status launch(const cuda_call *call) {
    const conv_plan *plan = call->plan;
    if (plan->empty) {
        size_t bytes = type_bytes(output_type(call->node, 0));
        return cuda_launched(call,
                             cudaMemsetAsync(call->outputs[0], 0, bytes, call->stream->queue));
    }
    void *addresses[CONV_ROLES] = {0};
    for (int i = 0; i < OPERANDS; i++) {
        conv_role role = plan->roles[i];
        addresses[role] = copy_bytes(plan, role) > 0 ? (char *)call->workspace + plan->copies[role]
                                                     : own_address(call, i);
    }
    TRY(refit(call, 0, addresses));
    TRY(refit(call, 1, addresses));
    TRY(solve(call, addresses));
    return refit(call, RESULT, addresses);
}

const cuda_kernel cuda_conv = {.ops = "conv2d conv2d_backward_input conv2d_backward_weight",
                               .plan_size = sizeof(conv_plan),
                               .prepare = prepare,
                               .launch = launch};
