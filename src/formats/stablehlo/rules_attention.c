/* Attention, as products of [batch, heads, length, head size] and a whole matrix of scores. */
#include <math.h>

#include "formats/stablehlo/rules.h"
#include "ops/attention.h"

static const permutation heads_and_positions = {{0, 2, 1, 3}};

static hlo by_heads(const site *s, int input) {
    attention_sizes size = attention_sizes_of(s->node);
    hlo x = s->x[input];
    x = hlo_reshape(x, TRGA_SHAPE(size.batch, x.shape.dims[1], size.heads, size.head_size));
    return hlo_transpose(x, heads_and_positions);
}

static hlo joined_heads(hlo x) {
    const int64_t *size = x.shape.dims;
    return hlo_reshape(hlo_transpose(x, heads_and_positions),
                       TRGA_SHAPE(size[0], size[2], size[1] * size[3]));
}

/* Minus infinity for a key that the query does not see. */
static hlo scores_of(const site *s, hlo query, hlo key) {
    const attention_attributes *a = s->node->attributes;
    attention_sizes size = attention_sizes_of(s->node);
    hlo scores = hlo_times(hlo_matmul(query, false, key, true), a->scale);
    if (a->causal) {
        trga_shape matrix = TRGA_SHAPE(size.queries, size.keys);
        hlo queries = hlo_iota(key.writer, HLO_I32, matrix, 0);
        hlo keys = hlo_iota(key.writer, HLO_I32, matrix, 1);
        scores = hlo_where(hlo_compare(keys, "LE", queries), scores, -INFINITY);
    }
    if (size.has_mask) {
        hlo mask = hlo_reshape(s->x[ATTENTION_MASK], TRGA_SHAPE(size.batch, 1, 1, size.keys));
        scores = hlo_where(hlo_is(mask, "NE", 0), scores, -INFINITY);
    }
    return scores;
}

static hlo dropped(const site *s, hlo weights) {
    const attention_attributes *a = s->node->attributes;
    if (a->dropout.probability == 0) {
        return weights;
    }
    attention_sizes size = attention_sizes_of(s->node);
    trga_shape rows = TRGA_SHAPE(size.heads, size.queries, 1);
    hlo heads = hlo_iota(weights.writer, HLO_U64, rows, 0);
    hlo queries = hlo_iota(weights.writer, HLO_U64, rows, 1);
    hlo first_blocks = hlo_add(hlo_times(heads, (double)attention_dropout_row(1, 0) / 4),
                               hlo_times(queries, (double)attention_dropout_row(0, 1) / 4));
    hlo samples = hlo_reshape(s->x[ATTENTION_SAMPLES], TRGA_SHAPE(size.batch, 1, 1, 1));
    return hlo_mul(weights,
                   hlo_dropout_factors(s->lowering, &a->dropout, samples, first_blocks, size.keys));
}

/* Of a matrix in F32, and one of the op's inputs. */
static hlo weigh(hlo weights, bool transposed, hlo rows) {
    return joined_heads(hlo_matmul(hlo_convert(weights, rows.element), transposed, rows, false));
}

static hlo lower_attention(const site *s) {
    hlo query = by_heads(s, ATTENTION_QUERY);
    hlo scores = scores_of(s, query, by_heads(s, ATTENTION_KEY));
    hlo greatest = hlo_max(scores, hlo_last_axis(scores));
    hlo sees_any = hlo_is(greatest, "NE", -INFINITY);
    greatest = hlo_where(sees_any, greatest, 0);
    hlo odds = hlo_exp(hlo_sub(scores, greatest));
    hlo total = hlo_where(sees_any, hlo_sum(odds, hlo_last_axis(odds)), 1);
    s->y[1] = hlo_reshape(hlo_add(greatest, hlo_unary("log", total)), *output_shape(s->node, 1));
    hlo weights = dropped(s, hlo_div(odds, total));
    return weigh(weights, false, by_heads(s, ATTENTION_VALUE));
}

static hlo lower_attention_backward(const site *s) {
    const attention_attributes *a = s->node->attributes;
    hlo query = by_heads(s, ATTENTION_QUERY);
    hlo key = by_heads(s, ATTENTION_KEY);
    hlo dy = by_heads(s, ATTENTION_DY);
    hlo shifts = s->x[ATTENTION_SHIFTS];
    shifts = hlo_reshape(shifts, shape_with(&shifts.shape, shifts.shape.rank, 1));
    hlo weights = hlo_exp(hlo_sub(scores_of(s, query, key), shifts));

    hlo y = hlo_convert(by_heads(s, ATTENTION_Y), HLO_F32);
    hlo mean = hlo_sum(hlo_mul(hlo_convert(dy, HLO_F32), y), hlo_last_axis(y));
    hlo dweights = dropped(s, hlo_matmul(dy, false, by_heads(s, ATTENTION_VALUE), true));
    hlo dscores = hlo_times(hlo_mul(weights, hlo_sub(dweights, mean)), a->scale);
    s->y[ATTENTION_VALUE] = weigh(dropped(s, weights), true, dy);
    s->y[ATTENTION_KEY] = weigh(dscores, true, query);
    return weigh(dscores, false, key);
}

const hlo_rule hlo_attention_rules[] = {
    {&op_attention, .lower = lower_attention},
    {&op_attention_backward, .lower = lower_attention_backward},
    {0},
};
