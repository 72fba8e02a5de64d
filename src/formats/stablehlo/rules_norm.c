/* Batch norm and layer norm. */
#include "formats/stablehlo/rules.h"
#include "ops/batch_norm.h"
#include "ops/layer_norm.h"

/* ---- Batch norm ---- */

/* The graph's moments are sums in F64. One device never adds two of them, so here they are the
 * mean and the variance themselves, which F32 can hold. */
enum { ROW_COUNT, ROW_MEAN, ROW_VARIANCE };

static const axis_set pixels = 0xFU & ~(1U << 1);

static hlo by_channel(hlo vector) {
    return hlo_reshape(vector, TRGA_SHAPE(vector.shape.dims[0], 1, 1));
}

static hlo channel_row(hlo matrix, int index) {
    return by_channel(hlo_row(matrix, index));
}

static hlo lower_moments(const site *s) {
    hlo x = s->x[0];
    int64_t count = x.shape.dims[0] * shape_product(&x.shape, 2, 4);
    hlo rows[MOMENT_ROWS];
    rows[ROW_MEAN] = hlo_mean(x, pixels);
    hlo centred = hlo_sub(x, rows[ROW_MEAN]);
    rows[ROW_VARIANCE] = hlo_mean(hlo_mul(centred, centred), pixels);
    rows[ROW_COUNT] = hlo_broadcast(hlo_number(x, (double)count), rows[ROW_MEAN].shape);
    return hlo_stack(rows, MOMENT_ROWS);
}

static hlo inverse_deviation(const site *s, hlo variance) {
    return hlo_unary("rsqrt", hlo_plus(variance, *(const double *)s->node->attributes));
}

static hlo lower_statistics(const site *s) {
    hlo moments = s->x[0];
    hlo rows[STATISTIC_ROWS];
    rows[STATISTIC_MEAN] = hlo_row(moments, ROW_MEAN);
    rows[STATISTIC_SCALE] = inverse_deviation(s, hlo_row(moments, ROW_VARIANCE));
    rows[STATISTIC_SHARE] = hlo_div(hlo_number(moments, 1), hlo_row(moments, ROW_COUNT));
    return hlo_stack(rows, STATISTIC_ROWS);
}

static hlo tracked(const site *s, hlo running, hlo seen) {
    hlo change = hlo_times(hlo_sub(seen, running), *(const double *)s->node->attributes);
    return hlo_select(s->lowering->plan.goes_on, hlo_add(running, change), running);
}

static hlo lower_track(const site *s) {
    hlo moments = s->x[1];
    hlo count = hlo_row(moments, ROW_COUNT);
    hlo unbiased = hlo_mul(hlo_row(moments, ROW_VARIANCE), hlo_div(count, hlo_plus(count, -1)));
    s->y[1] = hlo_select(hlo_is(count, "GT", 1), tracked(s, s->x[3], unbiased), s->x[3]);
    return tracked(s, s->x[2], hlo_row(moments, ROW_MEAN));
}

static hlo normalized(hlo x, hlo statistics) {
    hlo centred = hlo_sub(x, channel_row(statistics, STATISTIC_MEAN));
    return hlo_mul(centred, channel_row(statistics, STATISTIC_SCALE));
}

static hlo lower_normalize(const site *s) {
    hlo unit = normalized(s->x[0], s->x[1]);
    return hlo_add(hlo_mul(unit, by_channel(s->x[2])), by_channel(s->x[3]));
}

static hlo lower_normalize_sums(const site *s) {
    hlo rows[SUM_ROWS];
    rows[SUM_OF_DY] = hlo_sum(s->x[0], pixels);
    rows[SUM_OF_DY_NORMALIZED] = hlo_sum(hlo_mul(s->x[0], normalized(s->x[1], s->x[2])), pixels);
    return hlo_stack(rows, SUM_ROWS);
}

static hlo lower_normalize_backward(const site *s) {
    hlo statistics = s->x[2];
    hlo sums = s->x[4];
    hlo shared = hlo_mul(normalized(s->x[1], statistics), channel_row(sums, SUM_OF_DY_NORMALIZED));
    shared = hlo_add(shared, channel_row(sums, SUM_OF_DY));
    hlo own = hlo_sub(s->x[0], hlo_mul(shared, channel_row(statistics, STATISTIC_SHARE)));
    return hlo_mul(own, by_channel(hlo_mul(hlo_row(statistics, STATISTIC_SCALE), s->x[3])));
}

/* ---- Layer norm ---- */

static hlo standardized(hlo *scale, const site *s, hlo x) {
    hlo centred = hlo_sub(x, hlo_mean(x, hlo_last_axis(x)));
    *scale = inverse_deviation(s, hlo_mean(hlo_mul(centred, centred), hlo_last_axis(x)));
    return hlo_mul(centred, *scale);
}

static hlo lower_layer_norm(const site *s) {
    hlo scale;
    return hlo_add(hlo_mul(standardized(&scale, s, s->x[0]), s->x[1]), s->x[2]);
}

static hlo lower_layer_norm_backward(const site *s) {
    hlo dy = s->x[0];
    hlo weight = s->x[2];
    axis_set features = hlo_last_axis(dy);
    axis_set rows = hlo_all_axes(dy) & ~features;
    hlo scale;
    hlo standard = standardized(&scale, s, s->x[1]);
    s->y[1] = hlo_reshape(hlo_sum(hlo_mul(dy, standard), rows), weight.shape);
    s->y[2] = hlo_reshape(hlo_sum(dy, rows), weight.shape);
    hlo weighed = hlo_mul(dy, weight);
    hlo slope = hlo_mean(hlo_mul(weighed, standard), features);
    hlo centred = hlo_sub(weighed, hlo_mean(weighed, features));
    return hlo_mul(hlo_sub(centred, hlo_mul(standard, slope)), scale);
}

const hlo_rule hlo_norm_rules[] = {
    {&op_channel_moments, .lower = lower_moments},
    {&op_batch_statistics, .lower = lower_statistics},
    {&op_track_statistics, .lower = lower_track},
    {&op_normalize, .lower = lower_normalize},
    {&op_normalize_sums, .lower = lower_normalize_sums},
    {&op_normalize_backward, .lower = lower_normalize_backward},
    {&op_layer_norm, .lower = lower_layer_norm},
    {&op_layer_norm_backward, .lower = lower_layer_norm_backward},
    {0},
};
