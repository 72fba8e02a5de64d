/* Softmax and cross-entropy, whose classes are the last axis. */
#include <math.h>

#include "formats/stablehlo/rules.h"
#include "ops/softmax.h"
#include "triga/graph.h"

static hlo below_greatest(hlo x) {
    return hlo_sub(x, hlo_max(x, hlo_last_axis(x)));
}

static hlo lower_softmax(const site *s) {
    hlo odds = hlo_exp(below_greatest(s->x[0]));
    return hlo_div(odds, hlo_sum(odds, hlo_last_axis(odds)));
}

static hlo lower_log_softmax(const site *s) {
    hlo x = below_greatest(s->x[0]);
    return hlo_sub(x, hlo_unary("log", hlo_sum(hlo_exp(x), hlo_last_axis(x))));
}

static hlo as_column(hlo x) {
    return hlo_reshape(x, shape_with(&x.shape, x.shape.rank, 1));
}

static hlo is_class(hlo labels, int64_t classes) {
    return hlo_binary("and", hlo_is(labels, "GE", 0), hlo_is(labels, "LT", (double)classes));
}

static hlo counts(hlo labels) {
    return hlo_is(labels, "NE", TRGA_IGNORE_LABEL);
}

/* The probability that each smoothed label gives to each class; NaN if it is not one. */
static hlo wanted(const site *s) {
    double smoothing = *(const float *)s->node->attributes;
    hlo logits = s->x[0];
    hlo labels = as_column(s->x[1]);
    int64_t classes = logits.shape.dims[logits.shape.rank - 1];
    hlo hits = hlo_compare(hlo_iota(logits.writer, HLO_I32, TRGA_SHAPE(classes), 0), "EQ", labels);
    double spread = smoothing / (double)classes;
    hlo shares = hlo_where(hits, hlo_number(logits, spread + 1 - smoothing), spread);
    return hlo_where(is_class(labels, classes), shares, NAN);
}

static hlo lower_cross_entropy(const site *s) {
    hlo shares = wanted(s);
    hlo terms = hlo_mul(shares, hlo_unary("negate", lower_log_softmax(s)));
    terms = hlo_where(hlo_is(shares, "NE", 0), terms, 0); /* a logit may be minus infinity */
    hlo losses = hlo_reshape(hlo_sum(terms, hlo_last_axis(terms)), site_shape(s));
    return hlo_where(counts(s->x[1]), losses, 0);
}

static hlo lower_cross_entropy_backward(const site *s) {
    hlo excess = hlo_sub(lower_softmax(s), wanted(s));
    return hlo_where(counts(as_column(s->x[1])), hlo_mul(as_column(s->x[2]), excess), 0);
}

static hlo lower_label_weight(const site *s) {
    hlo labels = s->x[0];
    hlo plain = hlo_convert(counts(labels), HLO_F32);
    if (s->node->input_count == 1) {
        return plain;
    }
    hlo weights = hlo_reshape(hlo_look_up(as_column(s->x[1]), labels), labels.shape);
    return hlo_select(is_class(labels, s->x[1].shape.dims[0]), weights, plain);
}

const hlo_rule hlo_class_rules[] = {
    {&op_softmax, .lower = lower_softmax},
    {&op_log_softmax, .lower = lower_log_softmax},
    {&op_cross_entropy, .lower = lower_cross_entropy},
    {&op_cross_entropy_backward, .lower = lower_cross_entropy_backward},
    {&op_label_weight, .lower = lower_label_weight},
    {0},
};
