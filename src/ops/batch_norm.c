#include "ops/batch_norm.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/optimizer.h"
#include "ops/rules.h"

static int64_t channels_of(const node *n, int input) {
    return input_shape(n, input)->dims[1];
}

static int label_images(const node *n, int operand, int axis) {
    enum { IMAGES, CHANNELS };
    int rank = node_operand(n, operand)->type.shape.rank;
    if (rank == 4) {
        return axis <= CHANNELS ? axis : LABEL_WHOLE;
    }
    return axis == rank - 1 ? CHANNELS : LABEL_WHOLE;
}

/* ---- Moments and statistics ---- */

static trga_status moments_infer(tensor_type *type, const node *n, int index) {
    *type =
        (tensor_type){.dtype = TRGA_F64, .shape = TRGA_SHAPE(MOMENT_ROWS, channels_of(n, index))};
    return require_floats(n);
}

static void moments_reference(const kernel_call *call) {
    int64_t channels = channels_of(call->node, 0);
    int64_t pixels = shape_elements(input_shape(call->node, 0)) / channels;
    const float *x = call->inputs[0];
    double *moments = call->outputs[0];
    for (int64_t c = 0; c < channels; c++) {
        double sum = 0;
        double squares = 0;
        for (int64_t at = c; at < pixels * channels; at += channels) {
            sum += x[at];
            squares += (double)x[at] * x[at];
        }
        moments[MOMENT_COUNT * channels + c] = (double)pixels;
        moments[MOMENT_SUM * channels + c] = sum;
        moments[MOMENT_SQUARES * channels + c] = squares;
    }
}

const op op_channel_moments = {.name = "channel_moments",
                               .infer = moments_infer,
                               .label = label_images,
                               .per_micro_batch = true,
                               .layout = NEEDS_CHANNELS_LAST,
                               .reference = moments_reference};

static void add_moments_reference(const kernel_call *call) {
    const double *a = call->inputs[0];
    const double *b = call->inputs[1];
    for (int64_t i = 0; i < shape_elements(output_shape(call->node, 0)); i++) {
        ((double *)call->outputs[0])[i] = a[i] + b[i];
    }
}

const op op_add_moments = {.name = "add_moments",
                           .infer = infer_like_input,
                           .additive = true,
                           .reference = add_moments_reference};

static trga_status statistics_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32,
                          .shape = TRGA_SHAPE(STATISTIC_ROWS, channels_of(n, index))};
    return require_dtype(n, 0, TRGA_F64);
}

static void statistics_reference(const kernel_call *call) {
    double epsilon = *(const double *)call->node->attributes;
    int64_t channels = channels_of(call->node, 0);
    float *statistics = call->outputs[0];
    for (int64_t c = 0; c < channels; c++) {
        set_statistics(statistics, channels, c, spread_of(call->inputs[0], channels, c), epsilon);
    }
}

const op op_batch_statistics = {.name = "batch_statistics",
                                .attributes_size = sizeof(double),
                                .infer = statistics_infer,
                                .label = label_images,
                                .reference = statistics_reference};

value *emit_fixed_statistics(value *mean, value *variance, double epsilon) {
    if (mean == NULL || variance == NULL) {
        return NULL;
    }
    graph *g = mean->graph;
    trga_shape row = TRGA_SHAPE(1, mean->type.shape.dims[0]);
    value *rows[STATISTIC_ROWS];
    rows[STATISTIC_MEAN] = emit_reshape(mean, &row);
    variance = emit_binary(&op_add, emit_reshape(variance, &row), emit_scalar(g, epsilon));
    rows[STATISTIC_SCALE] = emit_unary(&op_inverse, emit_unary(&op_sqrt, variance));
    rows[STATISTIC_SHARE] = emit_fill(g, &row, 0);
    return graph_apply(&op_concat, &(int){0}, NULL, rows, STATISTIC_ROWS);
}

static trga_status track_infer(tensor_type *type, const node *n, int index) {
    return infer_like_input(type, n, 2 + index);
}

static void track_reference(const kernel_call *call) {
    const update_state *state = call->inputs[0];
    double momentum = *(const double *)call->node->attributes;
    int64_t channels = channels_of(call->node, 1);
    float *mean = call->outputs[0];
    float *variance = call->outputs[1];
    for (int64_t c = 0; !state->skip && c < channels; c++) {
        track_spread(&mean[c], &variance[c], spread_of(call->inputs[1], channels, c), momentum);
    }
}

const op op_track_statistics = {.name = "track_statistics",
                                .attributes_size = sizeof(double),
                                .infer = track_infer,
                                .reference = track_reference};

/* ---- Normalizing ---- */

enum { X, STATISTICS, WEIGHT, BIAS };

static double normalized(const float *x, const float *statistics, int64_t channels, int64_t at) {
    int64_t c = at % channels;
    return ((double)x[at] - statistics[STATISTIC_MEAN * channels + c]) *
           statistics[STATISTIC_SCALE * channels + c];
}

static void normalize_reference(const kernel_call *call) {
    int64_t channels = channels_of(call->node, X);
    const float *weight = call->inputs[WEIGHT];
    const float *bias = call->inputs[BIAS];
    float *y = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        double unit = normalized(call->inputs[X], call->inputs[STATISTICS], channels, i);
        y[i] = (float)(unit * weight[i % channels] + bias[i % channels]);
    }
}

/* The gradients of all three inputs need the same sums, which the first of them adds. */
static value *sums_for(const node *n, value *dy) {
    for (const node *other = dy->graph->last; other->phase != PHASE_FORWARD;
         other = other->previous) {
        if (other->op == &op_normalize_sums && other->inputs[0] == dy &&
            other->inputs[1] == n->inputs[X] && other->inputs[2] == n->inputs[STATISTICS]) {
            return other->outputs[0];
        }
    }
    return APPLY(&op_normalize_sums, NULL, NULL, dy, n->inputs[X], n->inputs[STATISTICS]);
}

static value *row_of(value *rows, int row, const trga_shape *shape) {
    slice_attributes slice = {.start = row, .step = 1, .count = 1};
    return emit_reshape(APPLY(&op_slice, &slice, NULL, rows), shape);
}

/* No gradient reaches the statistics: where they come from `x`, its own allows for them. */
static value *normalize_gradient(const node *n, value *dy, int index) {
    value *statistics = n->inputs[STATISTICS];
    if (index != X) {
        int row = index == BIAS ? SUM_OF_DY : SUM_OF_DY_NORMALIZED;
        return row_of(sums_for(n, dy), row, input_shape(n, index));
    }
    if (statistics->producer->op == &op_batch_statistics) {
        return APPLY(&op_normalize_backward, NULL, NULL, dy, n->inputs[X], statistics,
                     n->inputs[WEIGHT], sums_for(n, dy));
    }
    value *scale = emit_binary(&op_mul, row_of(statistics, STATISTIC_SCALE, input_shape(n, WEIGHT)),
                               n->inputs[WEIGHT]);
    return emit_binary(&op_mul, dy, emit_reshape(scale, &TRGA_SHAPE(channels_of(n, X), 1, 1)));
}

const op op_normalize = {.name = "normalize",
                         .infer = infer_like_input,
                         .precision = PRECISION_NORM,
                         .gradient = normalize_gradient,
                         .label = label_images,
                         .layout = NEEDS_CHANNELS_LAST,
                         .reference = normalize_reference};

static trga_status sums_infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = TRGA_SHAPE(SUM_ROWS, channels_of(n, index))};
    return require_floats(n);
}

static void sums_reference(const kernel_call *call) {
    int64_t channels = channels_of(call->node, 0);
    int64_t count = shape_elements(input_shape(call->node, 0));
    const float *dy = call->inputs[0];
    float *sums = call->outputs[0];
    for (int64_t c = 0; c < channels; c++) {
        double plain = 0;
        double weighted = 0;
        for (int64_t at = c; at < count; at += channels) {
            plain += dy[at];
            weighted += dy[at] * normalized(call->inputs[1], call->inputs[2], channels, at);
        }
        sums[SUM_OF_DY * channels + c] = (float)plain;
        sums[SUM_OF_DY_NORMALIZED * channels + c] = (float)weighted;
    }
}

const op op_normalize_sums = {.name = "normalize_sums",
                              .infer = sums_infer,
                              .label = label_images,
                              .linear_in = FIRST_INPUT,
                              .per_micro_batch = true,
                              .layout = NEEDS_CHANNELS_LAST,
                              .reference = sums_reference};

static void backward_reference(const kernel_call *call) {
    int64_t channels = channels_of(call->node, 0);
    const float *dy = call->inputs[0];
    const float *statistics = call->inputs[2];
    const float *weight = call->inputs[3];
    const float *sums = call->inputs[4];
    float *dx = call->outputs[0];
    for (int64_t i = 0, count = shape_elements(output_shape(call->node, 0)); i < count; i++) {
        int64_t c = i % channels;
        double unit = normalized(call->inputs[1], statistics, channels, i);
        double shared =
            sums[SUM_OF_DY * channels + c] + unit * sums[SUM_OF_DY_NORMALIZED * channels + c];
        double own = dy[i] - shared * statistics[STATISTIC_SHARE * channels + c];
        dx[i] = (float)(own * statistics[STATISTIC_SCALE * channels + c] * weight[c]);
    }
}

const op op_normalize_backward = {.name = "normalize_backward",
                                  .infer = infer_like_input,
                                  .precision = PRECISION_NORM,
                                  .label = label_images,
                                  .layout = NEEDS_CHANNELS_LAST,
                                  .in_place = true,
                                  .reference = backward_reference};
