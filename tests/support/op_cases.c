#include "support/op_cases.h"

#include "base/numbers.h"
#include "ops/integer.h"
#include "ops/pixels.h"
#include "ops/reduce.h"

/* ---- Random shapes ---- */

static int pick(trial *t, int low, int high) {
    return (int)rng_int(&t->rng, low, high);
}

/* Often beside a multiple of a vector's width. */
static int64_t length(trial *t, int most) {
    int near = 8 * pick(t, 1, 8) + pick(t, -1, 1);
    return rng_one_in(&t->rng, 3) && near <= most ? near : pick(t, 1, most);
}

static int64_t length_or_zero(trial *t, int most) {
    return rng_one_in(&t->rng, 10) ? 0 : length(t, most);
}

/* One long dimension and some short ones, with or without the batch. */
static trga_shape some_shape(trial *t, int least_rank, bool may_be_empty) {
    trga_shape shape = {.rank = pick(t, least_rank, 5)};
    int long_axis = pick(t, 0, shape.rank > 0 ? shape.rank - 1 : 0);
    for (int axis = 0; axis < shape.rank; axis++) {
        int most = axis == long_axis ? 70 : 3;
        shape.dims[axis] =
            may_be_empty && axis == long_axis ? length_or_zero(t, most) : length(t, most);
    }
    if (shape.rank > 1 && rng_one_in(&t->rng, 2)) {
        shape.dims[0] = TRGA_BATCH;
    }
    return shape;
}

/* A shape that broadcasts to `shape`. */
static trga_shape part_of(trial *t, trga_shape shape) {
    while (shape.rank > 0 && rng_one_in(&t->rng, 3)) {
        shape = shape_without(&shape, 0);
    }
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = rng_one_in(&t->rng, 4) ? 1 : shape.dims[axis];
    }
    return shape;
}

static trga_value *operand(trial *t, trga_shape shape) {
    return trial_operand(t, shape, -1, 1);
}

/* An axis that is not the batch. */
static int plain_axis(trial *t, const trga_shape *shape) {
    return pick(t, shape->dims[0] == TRGA_BATCH, shape->rank - 1);
}

/* ---- Elementwise ---- */

static trga_value *odd_power(trga_value *x) {
    return trga_pow(x, 3);
}

static trga_value *fractional_power(trga_value *x) {
    return trga_pow(x, -0.5);
}

static trga_value *clamp_middle(trga_value *x) {
    return trga_clamp(x, -0.5, 1);
}

/* No half type holds its bounds, so its gradient reads its input. */
static trga_value *clamp_inexact(trga_value *x) {
    return trga_clamp(x, -0.2501, 0.5001);
}

static const struct unary {
    trga_value *(*function)(trga_value *);
    double low, high;
} unaries[] = {
    {trga_neg, -2, 2},  {trga_abs, -2, 2},          {trga_square, -2, 2},  {trga_exp, -4, 2},
    {trga_sin, -7, 7},  {trga_cos, -7, 7},          {trga_tanh, -12, 12},  {trga_sigmoid, -20, 20},
    {trga_relu, -2, 2}, {odd_power, -2, 2},         {clamp_middle, -2, 2}, {trga_sqrt, 0.3, 9},
    {trga_log, 0.3, 9}, {fractional_power, 0.5, 4}, {trga_gelu, -8, 8},    {trga_gelu_tanh, -8, 8},
    {trga_erf, -3, 3},  {clamp_inexact, -1, 1},
};

static trga_value *(*const binaries[])(trga_value *, trga_value *) = {
    trga_add, trga_sub, trga_mul, trga_maximum, trga_minimum, trga_div};

static trga_value *unary(trial *t) {
    const struct unary *u = &unaries[t->rng.seed % COUNT_OF(unaries)];
    return u->function(trial_operand(t, some_shape(t, 0, true), u->low, u->high));
}

static trga_value *binary(trial *t) {
    trga_shape shape = some_shape(t, 0, true);
    trga_value *a = trial_operand(t, part_of(t, shape), -2, 2);
    return binaries[t->rng.seed % COUNT_OF(binaries)](a,
                                                      trial_operand(t, part_of(t, shape), 0.5, 2));
}

/* Elementwise ops after `y`, which a back end may fuse into the op that makes it. */
static trga_value *with_epilogue(trial *t, trga_value *y) {
    trial_adopt_layers(t);
    for (int count = pick(t, 0, 3); count > 0; count--) {
        trga_shape shape = trga_value_shape(y);
        switch (pick(t, 0, 4)) {
        case 0:
            y = trga_add(operand(t, shape), y);
            break;
        case 1:
            y = binaries[pick(t, 0, 2)](y, operand(t, part_of(t, shape)));
            break;
        case 2:
            y = trga_sub(trga_scalar(t->graph, 0.25), trga_tanh(y));
            break;
        default:
            y = trga_relu(y);
        }
    }
    return y;
}

static trga_value *chain(trial *t) {
    return with_epilogue(t, with_epilogue(t, trga_square(operand(t, some_shape(t, 0, true)))));
}

static trga_value *detach(trial *t) {
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, length(t, 20)));
    return trga_mul(trga_detach(x), x);
}

/* ---- Movement ---- */

static trga_value *reshape(trial *t) {
    trga_shape shape = some_shape(t, 2, false);
    trga_value *x = trga_flatten(operand(t, shape), pick(t, 0, shape.rank - 1));
    return trga_square(trga_reshape(x, TRGA_SHAPE(-1, shape.dims[shape.rank - 1])));
}

static trga_value *transpose(trial *t) {
    trga_shape shape = some_shape(t, 2, true);
    trga_value *x = operand(t, shape);
    for (int i = 0; i < 2; i++) {
        int axis = pick(t, 0, shape.rank - 1);
        x = trga_transpose(x, axis, pick(t, -shape.rank, -1));
    }
    return x;
}

static trga_value *slice(trial *t) {
    trga_shape shape = some_shape(t, 1, true);
    int axis = plain_axis(t, &shape);
    int most = (int)shape.dims[axis] + 1;
    int start = pick(t, -most, most / 2);
    int end = pick(t, most / 2, most);
    int step = pick(t, 1, 3);
    return trga_slice(operand(t, shape), axis, start, end, step);
}

/* Parts that follow one another, with or without the last. */
static trga_value *split(trial *t) {
    int64_t part = length(t, 20);
    int parts = pick(t, 2, 4);
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, 2, parts * part + pick(t, 0, 1)));
    trga_value *y = trga_scalar(t->graph, 1);
    for (int i = 0; i < parts; i++) {
        y = trga_mul(y, trga_slice(x, 2, i * part, (i + 1) * part, 1));
    }
    return y;
}

static trga_value *concat(trial *t) {
    trga_shape shape = some_shape(t, 1, true);
    int axis = plain_axis(t, &shape);
    trga_value *parts[4];
    int count = pick(t, 1, COUNT_OF(parts));
    for (int i = 0; i < count; i++) {
        shape.dims[axis] = length_or_zero(t, 9);
        parts[i] = operand(t, shape);
    }
    return trga_concat(parts, count, axis);
}

/* ---- Reductions and losses ---- */

static trga_value *reduction(trial *t) {
    trga_value *(*const functions[])(trga_value *, int, bool) = {trga_sum, trga_mean, trga_amax,
                                                                 trga_amin};
    size_t which = t->rng.seed % COUNT_OF(functions);
    trga_shape shape = some_shape(t, 1, which == 0);
    int axis = rng_one_in(&t->rng, 4) ? TRGA_ALL_AXES : pick(t, -shape.rank, shape.rank - 1);
    bool keep = rng_one_in(&t->rng, 2);
    return functions[which](operand(t, shape), axis, keep);
}

static trga_value *softmax(trial *t) {
    trga_shape shape = some_shape(t, 1, true);
    int axis = pick(t, -shape.rank, shape.rank - 1);
    trga_value *x = trial_operand(t, shape, -6, 6);
    return t->rng.seed % 2 == 0 ? trga_softmax(x, axis) : trga_log_softmax(x, axis);
}

static trga_value *cross_entropy(trial *t) {
    int64_t classes = length(t, 70);
    trga_shape labels =
        rng_one_in(&t->rng, 2) ? TRGA_SHAPE(TRGA_BATCH) : TRGA_SHAPE(TRGA_BATCH, length(t, 5));
    trga_value *logits = trial_operand(t, shape_with(&labels, labels.rank, classes), -6, 6);
    double smoothing = rng_one_in(&t->rng, 2) ? 0 : 0.2;
    float weights[70];
    for (int i = 0; i < COUNT_OF(weights); i++) {
        weights[i] = rng_float(&t->rng, 0.2, 3);
    }
    return trga_cross_entropy(logits, trial_labels(t, labels, classes),
                              TRGA_OPTIONS(trga_cross_entropy_options, .label_smoothing = smoothing,
                                           .class_weights = t->rng.seed % 2 == 0 ? weights : NULL));
}

static trga_value *mse(trial *t) {
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, length(t, 70));
    trga_value *prediction = operand(t, shape);
    return trga_mse(prediction, operand(t, shape));
}

/* Only evaluation uses it, so the builder has no function for it. The places go on as labels. */
static trga_value *argmax(trial *t) {
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, length(t, 70));
    trga_value *places = APPLY(&op_argmax, NULL, NULL, operand(t, shape));
    return trga_cross_entropy(operand(t, shape), places, NULL);
}

/* ---- Layers ---- */

static trga_value *matmul(trial *t) {
    int64_t m = length_or_zero(t, 40);
    int64_t k = length_or_zero(t, 70);
    int64_t n = length_or_zero(t, 70);
    trga_shape stack = {pick(t, 0, 2), {rng_one_in(&t->rng, 2) ? TRGA_BATCH : 3, 2}};
    trga_shape a = part_of(t, stack);
    trga_shape b = part_of(t, stack);
    a.dims[a.rank++] = m;
    a.dims[a.rank++] = k;
    b.dims[b.rank++] = k;
    b.dims[b.rank++] = n;
    trga_value *left = trial_operand(t, a, -0.5, 0.5);
    return with_epilogue(t, trga_matmul(left, operand(t, b)));
}

static trga_value *linear(trial *t) {
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, length(t, 70));
    trga_value *x =
        operand(t, rng_one_in(&t->rng, 2) ? shape : shape_with(&shape, 1, length(t, 9)));
    for (int layer = 0; layer < 2; layer++) {
        bool no_bias = rng_one_in(&t->rng, 3);
        x = trga_linear(x, layer == 0 ? "a" : "b", length(t, 70),
                        TRGA_OPTIONS(trga_linear_options, .no_bias = no_bias));
        x = with_epilogue(t, x);
    }
    return x;
}

/* Large enough for a window of this reach, once padded. */
static trga_value *image(trial *t, int64_t channels, const int reach[2], const int padding[2]) {
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, channels, 0, 0);
    for (int axis = 0; axis < 2; axis++) {
        shape.dims[2 + axis] = max_i64(reach[axis] - 2 * padding[axis], 1) + pick(t, 0, 6);
    }
    trga_value *x = operand(t, shape);
    return rng_one_in(&t->rng, 2) ? trga_relu(x) : x;
}

static trga_conv2d_options some_window(trial *t, int kernel[2], int reach[2]) {
    trga_conv2d_options o = TRGA_INIT(trga_conv2d_options);
    for (int axis = 0; axis < 2; axis++) {
        kernel[axis] = pick(t, 1, 4);
        o.stride[axis] = rng_one_in(&t->rng, 2) ? 1 : pick(t, 1, 3);
        o.padding[axis] = rng_one_in(&t->rng, 2) ? 0 : pick(t, 1, 3);
        o.dilation[axis] = rng_one_in(&t->rng, 4) ? 2 : 1;
        reach[axis] = o.dilation[axis] * (kernel[axis] - 1) + 1;
    }
    o.kernel_width = kernel[1];
    return o;
}

static trga_value *conv2d(trial *t) {
    int kernel[2];
    int reach[2];
    trga_conv2d_options o = some_window(t, kernel, reach);
    o.groups = rng_one_in(&t->rng, 3) ? pick(t, 2, 4) : 1;
    o.no_bias = rng_one_in(&t->rng, 3);
    int64_t in = o.groups * (rng_one_in(&t->rng, 4) ? 1 : length(t, 20 / o.groups));
    int64_t out = o.groups * length(t, 36 / o.groups);
    return with_epilogue(t,
                         trga_conv2d(image(t, in, reach, o.padding), "conv", out, kernel[0], &o));
}

/* Tensor parallelism cuts the first layer by its outputs, and so the second by its groups. */
static trga_value *depthwise(trial *t) {
    int kernel[2];
    int reach[2];
    trga_conv2d_options o = some_window(t, kernel, reach);
    o.groups = 2 + (int)length(t, 34);
    int64_t channels = (int64_t)o.groups * (t->rng.seed % 5 == 3 ? 2 : 1);
    trga_value *x = trga_conv2d(image(t, 2, reach, o.padding), "expand", channels, 1, NULL);
    x = t->rng.seed % 5 == 0 ? trga_clamp(x, -1, 1) : x;
    return with_epilogue(t, trga_conv2d(x, "conv", channels, kernel[0], &o));
}

static trga_value *pool2d(trial *t) {
    trga_pool2d_options o = TRGA_INIT(trga_pool2d_options);
    int kernel[2];
    for (int axis = 0; axis < 2; axis++) {
        kernel[axis] = pick(t, 1, 4);
        o.stride[axis] = pick(t, 0, 3);
        o.padding[axis] = pick(t, 0, kernel[axis] / 2);
    }
    o.kernel_width = kernel[1];
    o.ceil_mode = rng_one_in(&t->rng, 2);
    trga_value *x = image(t, length(t, 36), kernel, o.padding);
    return with_epilogue(t, t->rng.seed % 2 == 0 ? trga_max_pool2d(x, kernel[0], &o)
                                                 : trga_avg_pool2d(x, kernel[0], &o));
}

static trga_value *adaptive_pool(trial *t) {
    trga_value *x = image(t, length(t, 9), (const int[]){1, 1}, (const int[]){0, 0});
    int height = pick(t, 1, 4);
    return trga_adaptive_avg_pool2d(x, height, pick(t, 1, 4));
}

/* Each sample has several pixels, so that the variance of even one is well above epsilon. */
static trga_value *batch_norm(trial *t) {
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, length(t, 36), 0, 0);
    shape.rank = rng_one_in(&t->rng, 4) ? 3 : 4;
    shape.dims[2] = pick(t, 6, 12);
    shape.dims[3] = pick(t, 1, 4);
    t->frozen = t->rng.seed % 4 == 3 ? "norm.weight" : NULL;
    trga_value *x = trial_operand(t, shape, -1, 3);
    trga_value *y = trga_batch_norm(x, "norm", NULL);
    y = rng_one_in(&t->rng, 3) ? trga_add(y, x) : y;
    y = rng_one_in(&t->rng, 4) ? trga_batch_norm(y, "norm", NULL) : y;
    return with_epilogue(t, y);
}

static trga_value *dropout(trial *t) {
    trga_shape shape = some_shape(t, 1, true);
    trga_value *x = operand(t, shape);
    x = trga_transpose(x, 0, rng_one_in(&t->rng, 4) ? -1 : 0);
    return trga_dropout(x, rng_one_in(&t->rng, 8) ? 1 : 0.3);
}

/* ---- Sequences ---- */

static trga_value *layer_norm(trial *t) {
    trga_shape shape = some_shape(t, 1, true);
    shape.dims[shape.rank - 1] = 3 + length(t, shape.rank < 4 ? 140 : 6);
    trga_value *x = trial_operand(t, shape, 1, 7);
    trga_value *y = trga_layer_norm(
        x, "norm",
        TRGA_OPTIONS(trga_layer_norm_options, .epsilon = rng_one_in(&t->rng, 2) ? 0.1 : 0));
    return with_epilogue(t, rng_one_in(&t->rng, 2) ? trga_add(y, x) : y);
}

static trga_value *embedding(trial *t) {
    t->length = length(t, 9);
    int64_t count = length(t, 40);
    int64_t features = length(t, 70);
    trga_value *y = trga_embedding(trial_ids(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE), count),
                                   "words", count, features, NULL);
    if (rng_one_in(&t->rng, 2)) {
        y = trga_add(
            y, trga_embedding(trga_positions(t->graph), "places", t->length + 2, features, NULL));
    }
    return with_epilogue(
        t, rng_one_in(&t->rng, 3)
               ? trga_slice(trga_reshape(y, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, -1)), 1, 0, 1, 1)
               : trga_sum(y, 1, false));
}

static trga_value *padding_row(trial *t) {
    trga_value *ids = trial_ids(t, TRGA_SHAPE(TRGA_BATCH, 5), 3);
    return with_epilogue(t, trga_embedding(ids, "words", 3, length(t, 70),
                                           TRGA_OPTIONS(trga_embedding_options, .has_padding = true,
                                                        .padding_id = 1)));
}

static trga_value *tied(trial *t) {
    t->length = length(t, 5);
    int64_t count = length(t, 40);
    trga_value *ids = trial_ids(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE), count);
    trga_value *x = trga_embedding(ids, "words", count, length(t, 20),
                                   TRGA_OPTIONS(trga_embedding_options, .init_std = 0.3));
    x = trga_linear(trga_dropout(trga_tanh(x), 0.2), "words", count,
                    TRGA_OPTIONS(trga_linear_options, .no_bias = true));
    trial_adopt_layers(t);
    return x;
}

/* Tensor parallelism cuts the table, and with it the logits and the loss. */
static trga_value *vocabulary(trial *t) {
    trga_value *logits = tied(t);
    trga_value *labels =
        trial_labels(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE), trga_value_shape(logits).dims[2]);
    return trga_cross_entropy(logits, labels,
                              TRGA_OPTIONS(trga_cross_entropy_options,
                                           .label_smoothing = rng_one_in(&t->rng, 2) ? 0 : 0.2));
}

/* It cuts a packed projection by heads; and a norm after a product has it gathered. */
static trga_value *packed_heads(trial *t) {
    t->length = length(t, 6);
    int heads = (int)rng_int(&t->rng, 2, 5);
    int64_t width = heads * length(t, 4);
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, 5));
    trga_value *packed = trga_linear(x, "packed", 3 * width, NULL);
    trga_value *y = trga_attention(
        trga_slice(packed, -1, 0, width, 1), trga_slice(packed, -1, width, 2 * width, 1),
        trga_slice(packed, -1, 2 * width, 3 * width, 1), heads,
        TRGA_OPTIONS(trga_attention_options, .causal = true, .dropout = 0.2));
    y = trga_linear(trga_add(trga_linear(y, "out", 5, NULL), x), "wide", 7, NULL);
    y = trga_softmax(rng_one_in(&t->rng, 2) ? y : trga_concat((trga_value *[]){y, packed}, 2, -1),
                     -1);
    trial_adopt_layers(t);
    return y;
}

/* Some masks hide every key that a query could see. */
static trga_value *attention(trial *t) {
    int heads = pick(t, 1, 3);
    int64_t features = heads * length(t, t->rng.seed % 4 == 0 ? 70 : 9);
    t->length = length(t, t->rng.seed % 4 == 1 ? 70 : 12);
    t->rows = t->rng.seed % 4 < 2 ? min_i64(t->rows, 2) : t->rows;
    int64_t keys = rng_one_in(&t->rng, 3) ? length(t, 20) : TRGA_SEQUENCE;
    trga_attention_options o = TRGA_INIT(trga_attention_options);
    o.causal = rng_one_in(&t->rng, 2);
    o.mask = rng_one_in(&t->rng, 2) ? trial_ids(t, TRGA_SHAPE(TRGA_BATCH, keys), 2) : NULL;
    o.dropout = rng_one_in(&t->rng, 2) ? 0.3 : 0;
    o.scale = rng_one_in(&t->rng, 3) ? 0.7 : 0;
    trga_value *query = trial_operand(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, features), -2, 2);
    trga_value *key = operand(t, TRGA_SHAPE(TRGA_BATCH, keys, features));
    trga_value *values =
        rng_one_in(&t->rng, 4) ? key : operand(t, TRGA_SHAPE(TRGA_BATCH, keys, features));
    return trga_attention(query, key, values, heads, &o);
}

static trga_value *cached_attention(trial *t) {
    int heads = pick(t, 1, 3);
    int64_t features = heads * length(t, 20);
    t->length = length(t, 30);
    t->generates = true;
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE, features));
    x = trga_add(x, trga_embedding(trga_positions(t->graph), "places", t->length, features,
                                   TRGA_OPTIONS(trga_embedding_options, .init_std = 0.3)));
    trial_adopt_layers(t);
    for (int layer = 0; layer < 2; layer++) {
        x = trga_attention(x, trga_sin(x), x, heads,
                           TRGA_OPTIONS(trga_attention_options, .causal = true, .dropout = 0.2));
    }
    return x;
}

static trga_value *pixels(trial *t) {
    pixel_scale scale = {t->rng.seed % 2 == 0 ? 3 : 1, 255, {0.4F, 0.5F, 0.6F}, {0.2F, 0.3F, 0.4F}};
    int64_t width = t->rng.seed % 4 < 2 ? 8 * length(t, 5) : length(t, 20);
    trga_shape shape = TRGA_SHAPE(TRGA_BATCH, scale.channels, length(t, 9), width);
    trga_value *x = trial_bytes(t, shape);
    x = APPLY(&op_scale_pixels, &scale, NULL, x);
    if (t->rng.seed % 3 == 0) { /* in half precision, the scaling then does the cast */
        x = trga_linear(x, "mix", 3, NULL);
        trial_adopt_layers(t);
    }
    return trga_mul(x, operand(t, TRGA_SHAPE(scale.channels, 1, 1)));
}

/* ---- INT8 ---- */

/* Its steps are finer than a half type's, so that rounding first moves a result no further. */
static trga_value *fake_quantize(trial *t) {
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, length(t, 20)));
    return emit_fake_quantize(x, trga_scalar(t->graph, 0x1p-9),
                              t->rng.seed % 2 == 0 ? 0 : SIGNED_ZERO);
}

static trga_value *int8(trial *t) {
    int64_t channels = 2 + length(t, 8);
    const trga_conv2d_options *same = TRGA_OPTIONS(trga_conv2d_options, .padding = {1, 1});
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, length(t, 3), 4, 4));
    x = trga_max_pool2d(trga_relu(trga_conv2d(x, "first", channels, 3, same)), 2, NULL);
    trga_value *sum = trga_add(trga_conv2d(x, "second", channels, 3, same), x);
    trga_value *y = trga_reshape(trga_avg_pool2d(sum, 2, NULL), TRGA_SHAPE(TRGA_BATCH, -1));
    y = trga_linear(y, "last", channels, NULL);
    trial_adopt_layers(t);
    t->quantizes = true;
    y = trga_mul(y, trga_mean(trga_mean(x, 3, false), 2, false));
    return trga_mul(trga_detach(y), operand(t, TRGA_SHAPE(channels))); /* it is for inference */
}

/* ---- Samples that depend on each other, which takes collectives ---- */

static trga_value *across_the_batch(trial *t) {
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, length(t, 20)));
    switch (t->rng.seed % 4) {
    case 0: { /* standardized over the batch */
        trga_value *centred = trga_sub(x, trga_mean(x, 0, true));
        trga_value *variance = trga_mean(trga_square(centred), 0, true);
        return trga_div(centred, trga_sqrt(trga_add(variance, trga_scalar(t->graph, 0.5))));
    }
    case 1: { /* each sample's share of the others' attention */
        trga_value *attention = trga_softmax(trga_matmul(x, trga_transpose(x, 0, 1)), 1);
        return trga_mul(x, trga_transpose(trga_sum(attention, 0, true), 0, 1));
    }
    case 2: /* a sum over the batch beside a term that every rank has */
        return trga_add(trga_sum(x, TRGA_ALL_AXES, false), trga_square(operand(t, TRGA_SCALAR)));
    default:
        return trga_softmax(x, 0);
    }
}

/* ---- Optimizers, over a few steps ---- */

static trga_value *optimizer(trial *t) {
    const trga_recipe recipes[] = {TRGA_RECIPE_SGD, TRGA_RECIPE_SGD, TRGA_RECIPE_ADAM,
                                   TRGA_RECIPE_ADAMW};
    trga_recipe *r = &t->recipe;
    *r = recipes[t->rng.seed % COUNT_OF(recipes)];
    r->lr = 0.1;
    r->momentum = t->rng.seed % COUNT_OF(recipes) == 1 ? 0.9 : 0;
    r->nesterov = r->momentum > 0 && rng_one_in(&t->rng, 2);
    r->epsilon *= 1e6; /* so that rounding cannot flip the step of a gradient near zero */
    r->weight_decay = rng_one_in(&t->rng, 2) ? 0.1 : 0;
    r->clip_norm = rng_one_in(&t->rng, 2) ? 0.5 : 0;
    t->steps = 3;
    trga_shape shape = some_shape(t, 0, true);
    trga_value *a = operand(t, shape);
    return trga_mul(a, operand(t, part_of(t, shape)));
}

const op_case op_cases[] = {
    {"unary", unary, 4 * COUNT_OF(unaries), false},
    {"binary", binary, 6 * COUNT_OF(binaries), false},
    {"chain", chain, 20, false},
    {"detach", detach, 4, true},
    {"reshape", reshape, 12, false},
    {"transpose", transpose, 20, false},
    {"slice", slice, 20, false},
    {"split", split, 8, false},
    {"concat", concat, 20, false},
    {"reduction", reduction, 48, false},
    {"softmax", softmax, 24, false},
    {"cross_entropy", cross_entropy, 16, false},
    {"mse", mse, 4, false},
    {"argmax", argmax, 4, true},
    {"matmul", matmul, 30, false},
    {"linear", linear, 16, false},
    {"conv2d", conv2d, 40, false},
    {"depthwise", depthwise, 10, false},
    {"pool2d", pool2d, 32, false},
    {"adaptive_pool", adaptive_pool, 8, false},
    {"batch_norm", batch_norm, 20, false},
    {"dropout", dropout, 20, false},
    {"layer_norm", layer_norm, 20, false},
    {"embedding", embedding, 12, false},
    {"padding_row", padding_row, 4, true},
    {"tied", tied, 12, false},
    {"vocabulary", vocabulary, 16, false},
    {"packed_heads", packed_heads, 16, false},
    {"attention", attention, 32, false},
    {"cached_attention", cached_attention, 6, false},
    {"pixels", pixels, 8, false},
    {"fake_quantize", fake_quantize, 4, true},
    {"int8", int8, 3, true},
    {"across_the_batch", across_the_batch, 12, false},
    {"optimizer", optimizer, 24, true},
    {NULL, NULL, 0, false},
};
