/* Finds attention: a product, then scales and masks, a softmax, a dropout, and a second product.
 * The masks are known terms, which are compared at the probes with those that the fused op has. */
#include <math.h>

#include "base/dtype.h"
#include "formats/onnx/importer.h"
#include "ops/elementwise.h"
#include "ops/movement.h"

/* What is added to a score so that its key is not seen. */
static const double HIDING = -1e4;

/* ---- The chain of steps between the products ---- */

/* The Where of Where(IsNaN(t), 0, t), by which a query that sees no key gets zeros; or NULL. */
static step *zeroing_of(const term *t) {
    const step *test = t->consumer;
    step *where = t->uses == 2 && step_is(test, "IsNaN") ? sole_consumer(test, "Where") : NULL;
    return where != NULL && where->in[0] == test->out[0] && where->in[2] == t ? where : NULL;
}

static step *next_link(const step *s, bool past_softmax) {
    static const char *const before[] = {"Mul", "Div", "Add", "Where", "Cast", "Softmax", NULL};
    static const char *const after[] = {"Cast", "Identity", "Dropout", "MatMul", NULL};
    step *next = past_softmax ? zeroing_of(s->out[0]) : NULL;
    for (const char *const *op_type = past_softmax ? after : before;
         next == NULL && *op_type != NULL; op_type++) {
        next = sole_consumer(s, *op_type);
    }
    return next;
}

static step *following(const step *link) {
    step *where = zeroing_of(link->out[0]);
    return where != NULL ? where : link->out[0]->consumer;
}

void postpone_attention(step *product) {
    const step *last = product;
    bool past_softmax = false;
    step *s = next_link(last, false);
    for (; s != NULL && !step_is(s, "MatMul") && !s->is_postponed; s = next_link(s, past_softmax)) {
        past_softmax |= step_is(s, "Softmax");
        last = s;
    }
    if (s == NULL || s->is_postponed || s->in[0] != last->out[0] || s->scores != NULL) {
        return;
    }
    s->scores = product;
    for (step *link = product; link != last; link = following(link)) {
        link->out[0]->consumer->is_postponed = following(link)->is_postponed = true;
    }
}

/* ---- Masks ---- */

typedef struct attention {
    importer *im;
    trga_shape scores; /* [batch, heads, queries, keys] */
    trga_attention_options options;
    const term *padding;
    bool is_masked, past_softmax;
} attention;

/* How a known term says that a key is seen. */
typedef enum sense { SEEN_IF_TRUE, SEEN_IF_FALSE, SEEN_IF_NOTHING_IS_ADDED } sense;

static bool agrees(const attention *a, const term *mask, sense how, bool causal,
                   const term *padding) {
    for (int probe = 0; probe < PROBES; probe++) {
        trga_shape shape = shape_resolve(&a->scores, probe_sizes[probe]);
        trga_shape both;
        const numbers *own = &mask->at[probe];
        if (!shape_broadcast(&both, &shape, &own->shape) || !shape_equal(&both, &shape)) {
            return false;
        }
        bool alike_in_heads = own->shape.rank < 3 || own->shape.dims[own->shape.rank - 3] == 1;
        shape.dims[1] = alike_in_heads ? 1 : shape.dims[1];
        int64_t keys = shape.dims[3];
        int64_t per_sample = shape_product(&shape, 1, 4);
        for (int64_t i = 0; i < shape.dims[0] * per_sample; i++) {
            double entry = number_at(own, &shape, i);
            bool seen =
                (!causal || i % keys <= i / keys % shape.dims[2]) &&
                (padding == NULL || padding->at[probe].data[i / per_sample * keys + i % keys] != 0);
            bool says_seen = how == SEEN_IF_TRUE ? entry != 0 : entry == 0;
            if (says_seen != seen ||
                (how == SEEN_IF_NOTHING_IS_ADDED && !seen && !(entry <= HIDING))) {
                return false;
            }
        }
    }
    return true;
}

static bool take_mask(attention *a, const term *mask, sense how) {
    enum { MOST_SCORES = 1 << 26 };
    double only = 0;
    a->is_masked = true;
    if (is_uniform(&only, mask) && (how == SEEN_IF_TRUE) == (only != 0)) {
        return true;
    }
    trga_shape largest = shape_resolve(&a->scores, (batch_dims){1, LONGEST_PROBE});
    if (!mask->is_known || mask->doubtful || shape_check(&largest, false) != TRGA_OK ||
        shape_elements(&largest) > MOST_SCORES) {
        return false;
    }
    int inputs = a->scores.dims[3] == TRGA_SEQUENCE ? a->im->token_input_count : 0;
    for (int i = 0; i < 2 * (inputs + 1); i++) {
        const term *padding = i / 2 < inputs ? a->im->token_inputs[i / 2] : NULL;
        bool causal = i % 2 == 1;
        if ((padding == NULL || a->padding == NULL || a->padding == padding) &&
            agrees(a, mask, how, causal, padding)) {
            a->options.causal |= causal;
            a->padding = padding != NULL ? padding : a->padding;
            return true;
        }
    }
    return false;
}

/* Whether the fused op can do what this link does to `x`. */
static bool take_link(attention *a, const step *s, const term *x) {
    double number = 0;
    if (step_is(s, "Mul") || step_is(s, "Div")) {
        bool multiplies = step_is(s, "Mul");
        bool scales =
            !a->is_masked && is_scalar(&number, multiplies ? other_operand(s, x) : s->in[1]);
        a->options.scale *= multiplies ? number : 1 / number;
        return scales;
    }
    if (step_is(s, "Add")) {
        return take_mask(a, other_operand(s, x), SEEN_IF_NOTHING_IS_ADDED);
    }
    if (step_is(s, "Where") && a->past_softmax) {
        return is_scalar(&number, s->in[1]) && number == 0;
    }
    if (step_is(s, "Where")) {
        bool keeps = s->in[1] == x;
        return is_uniform(&number, s->in[keeps ? 2 : 1]) && number <= HIDING &&
               take_mask(a, s->in[0], keeps ? SEEN_IF_TRUE : SEEN_IF_FALSE);
    }
    if (step_is(s, "Softmax")) {
        a->past_softmax = true;
        return onnx_integer(s->node, "axis", -1) == -1 || onnx_integer(s->node, "axis", -1) == 3;
    }
    if (step_is(s, "Dropout")) {
        bool is_first = a->options.dropout == 0;
        a->options.dropout = 0.5;
        return is_first && (operand(s, 1) == NULL || is_scalar(&a->options.dropout, s->in[1]));
    }
    return !step_is(s, "Cast") || dtype_is_float(onnx_dtype(onnx_integer(s->node, "to", 0)));
}

/* ---- Queries, keys and values ---- */

/* Moves a factor of `x` into the scale. */
static value *unscaled(attention *a, value *x) {
    const node *n = x->producer;
    for (int i = 0; n != NULL && (n->op == &op_mul || (n->op == &op_div && i == 0)) && i < 2; i++) {
        const node *factor = n->inputs[1 - i]->producer;
        if (factor != NULL && factor->op == &op_fill && output_shape(factor, 0)->rank == 0) {
            double number = *(const float *)factor->attributes;
            a->options.scale *= n->op == &op_mul ? number : 1 / number;
            return n->inputs[i];
        }
    }
    return x;
}

/* [batch, length, features], from axes that `order` makes [batch, length, heads, features]. */
static value *with_heads_joined(value *x, const int *order) {
    x = permuted(x, order);
    return x != NULL ? reshaped(x, TRGA_SHAPE(x->type.shape.dims[0], x->type.shape.dims[1],
                                              x->type.shape.dims[2] * x->type.shape.dims[3]))
                     : NULL;
}

static bool have_heads(const value *query, const value *key, const value *values) {
    if (query == NULL || key == NULL || values == NULL || query->type.shape.rank != 4) {
        return false;
    }
    const int64_t *q = query->type.shape.dims;
    int64_t keys = key->type.shape.dims[3];
    return q[0] == TRGA_BATCH && q[1] > 0 && q[1] <= INT32_MAX && q[3] > 0 &&
           (q[2] > 0 || q[2] == TRGA_SEQUENCE) && (keys > 0 || keys == TRGA_SEQUENCE) &&
           shape_equal(&key->type.shape, &TRGA_SHAPE(q[0], q[1], q[3], keys)) &&
           shape_equal(&values->type.shape, &TRGA_SHAPE(q[0], q[1], keys, q[3]));
}

static value *fuse(step *product) {
    static const int by_rows[TRGA_MAX_RANK] = {0, 2, 1, 3};
    static const int by_columns[TRGA_MAX_RANK] = {0, 3, 1, 2};
    const step *first = product->scores;
    value *query = first->in[0]->value;
    value *key = first->in[1]->value;
    value *values = product->in[1]->value;
    if (!have_heads(query, key, values) || first->out[0]->value == NULL) {
        return NULL;
    }
    attention a = {product->im, first->out[0]->value->type.shape,
                   .options = {.size = sizeof a.options, .scale = 1}};
    for (const step *s = first; following(s) != product; s = following(s)) {
        if (!take_link(&a, following(s), s->out[0])) {
            return NULL;
        }
    }
    const int64_t *dims = query->type.shape.dims;
    query = with_heads_joined(unscaled(&a, query), by_rows);
    key = with_heads_joined(unscaled(&a, key), by_columns);
    if (a.options.scale == 0 || !isfinite(a.options.scale)) {
        return NULL;
    }
    a.options.mask = a.padding != NULL ? a.padding->ids : NULL;
    value *y =
        trga_attention(query, key, with_heads_joined(values, by_rows), (int)dims[1], &a.options);
    return permuted(reshaped(y, TRGA_SHAPE(dims[0], dims[2], dims[1], dims[3])), by_rows);
}

value *build_attention(step *product) {
    value *fused = product->scores != NULL ? fuse(product) : NULL;
    if (product->scores == NULL || fused != NULL) {
        return fused;
    }
    for (step *s = following(product->scores); s != product; s = following(s)) {
        if (step_is(s, "Where") && zeroing_of(s->in[2]) == s) {
            s->out[0]->value = s->in[2]->value; /* a query that sees no key then gets NaN */
        } else if (step_is(s, "Where")) {
            return REFUSE_STEP(s, "its attention must have four dimensions, and a mask that is "
                                  "causal, an input's padding, or both");
        } else if (!step_check(s, step_run(s))) {
            break;
        }
    }
    return NULL;
}
