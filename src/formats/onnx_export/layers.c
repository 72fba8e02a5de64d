/* The rules of pooling, layer norm, embedding, attention and the losses. */
#include <float.h>

#include "formats/onnx_export/rules.h"
#include "ops/attention.h"
#include "ops/pool.h"

/* ---- Pooling ---- */

/* From averages over whole windows to those over the part that is inside the padded image. */
static wire *average_corrections(net *n, const node *pool) {
    const window *w = pool->attributes;
    const int64_t *from = input_shape(pool, 0)->dims;
    const int64_t *to = output_shape(pool, 0)->dims;
    float *factors = net_allocate(n, (size_t)(to[2] * to[3]), sizeof *factors);
    for (int64_t i = 0; factors != NULL && i < to[2] * to[3]; i++) {
        int64_t inside = pool_span_at(w, 0, i / to[3], from[2]).padded *
                         pool_span_at(w, 1, i % to[3], from[3]).padded;
        factors[i] = (float)(w->kernel[0] * w->kernel[1]) / (float)inside;
    }
    return net_constant(n, TRGA_F32, TRGA_SHAPE(to[2], to[3]), factors);
}

/* A window that hangs over the edge gets more padding, since runtimes and opsets disagree on what
 * ceil_mode divides by, and on when it drops the last window. */
wire *translate_pool(const translator *t, const node *n) {
    const window *w = n->attributes;
    int64_t pads[] = {w->padding[0], w->padding[1], 0, 0};
    for (int axis = 0; axis < 2; axis++) {
        int64_t covered = window_cover(w, axis, output_shape(n, 0)->dims[2 + axis]);
        pads[2 + axis] =
            max_i64(pads[axis], covered - pads[axis] - input_shape(n, 0)->dims[2 + axis]);
    }
    bool averages = n->op == &op_avg_pool2d;
    wire *y = NODE(t->net, averages ? "AveragePool" : "MaxPool", input_wire(t, n, 0));
    y = with_integers(t->net, y, "kernel_shape", w->kernel, 2);
    y = with_integers(t->net, with_integers(t->net, y, "strides", w->stride, 2), "pads", pads, 4);
    if (!averages) {
        return y;
    }
    y = with_integer(t->net, y, "count_include_pad", 1);
    bool hangs_over = pads[2] > pads[0] || pads[3] > pads[1];
    return hangs_over ? NODE(t->net, "Mul", y, average_corrections(t->net, n)) : y;
}

/* ---- Transformers ---- */

wire *translate_layer_norm(const translator *t, const node *n) {
    wire *y = NODE(t->net, "LayerNormalization", input_wire(t, n, 0), input_wire(t, n, 1),
                   input_wire(t, n, 2));
    y = with_integer(t->net, y, "axis", -1);
    return with_float(t->net, y, "epsilon", *(const double *)n->attributes);
}

wire *translate_embedding(const translator *t, const node *n) {
    const variable *table = integer_weight(t, n->inputs[1]);
    return table != NULL && table->scaled_axis == 1
               ? translate_integer_lookup(t, input_wire(t, n, 0), table)
               : NODE(t->net, "Gather", input_wire(t, n, 1), input_wire(t, n, 0));
}

/* The order is of [batch, length, heads, head size]. */
static wire *by_head(const translator *t, const node *n, int input, const int64_t *order) {
    attention_sizes sizes = attention_sizes_of(n);
    wire *shape = INTEGERS(t->net, 0, 0, sizes.heads, sizes.head_size);
    return net_transpose(t->net, NODE(t->net, "Reshape", input_wire(t, n, input), shape), order, 4);
}

/* Whether each query sees each key, to broadcast over the scores; or NULL if all do. */
static wire *visibility(const translator *t, const node *n) {
    attention_sizes sizes = attention_sizes_of(n);
    wire *seen = NULL;
    if (((const attention_attributes *)n->attributes)->causal) {
        wire *queries = translate_range(t, sizes.queries);
        queries = NODE(t->net, "Unsqueeze", queries, INTEGERS(t->net, 1));
        seen = NODE(t->net, "LessOrEqual", translate_range(t, sizes.keys), queries);
    }
    if (sizes.has_mask) {
        wire *mask = NODE(t->net, "Cast", input_wire(t, n, ATTENTION_MASK));
        mask = with_integer(t->net, mask, "to", ONNX__TENSOR_PROTO__DATA_TYPE__BOOL);
        mask = NODE(t->net, "Unsqueeze", mask, INTEGERS(t->net, 1, 2));
        seen = seen != NULL ? NODE(t->net, "And", seen, mask) : mask;
    }
    return seen;
}

wire *translate_attention(const translator *t, const node *n) {
    static const int64_t heads_first[] = {0, 2, 1, 3};
    static const int64_t keys_last[] = {0, 2, 3, 1};
    const attention_attributes *a = n->attributes;
    wire *query = by_head(t, n, ATTENTION_QUERY, heads_first);
    wire *y = NODE(t->net, "MatMul", query, by_head(t, n, ATTENTION_KEY, keys_last));
    y = NODE(t->net, "Mul", y, net_float(t->net, a->scale));
    wire *seen = visibility(t, n);
    if (seen != NULL) {
        wire *zero = net_float(t->net, 0);
        y = NODE(t->net, "Add", y, NODE(t->net, "Where", seen, zero, net_float(t->net, -FLT_MAX)));
    }
    y = NODE(t->net, "Softmax", y);
    if (attention_sizes_of(n).has_mask) { /* a query that sees no key gets zeros */
        y = NODE(t->net, "Mul", y, net_to_float(t->net, seen));
    }
    y = NODE(t->net, "MatMul", y, by_head(t, n, ATTENTION_VALUE, heads_first));
    y = net_transpose(t->net, y, heads_first, 4);
    return NODE(t->net, "Reshape", y, INTEGERS(t->net, 0, 0, output_shape(n, 0)->dims[2]));
}

/* ---- Losses, which an output may be made of ---- */

static wire *as_index(net *n, wire *labels) {
    return NODE(n, "Max", labels, net_integer(n, 0));
}

static wire *unless_ignored(net *n, wire *labels, wire *x) {
    wire *ignored = NODE(n, "Equal", labels, net_integer(n, TRGA_IGNORE_LABEL));
    return NODE(n, "Where", ignored, net_float(n, 0), x);
}

wire *translate_cross_entropy(const translator *t, const node *n) {
    double smoothing = *(const float *)n->attributes;
    wire *labels = input_wire(t, n, 1);
    wire *last = INTEGERS(t->net, -1);
    wire *logs = NODE(t->net, "LogSoftmax", input_wire(t, n, 0));
    wire *index = NODE(t->net, "Unsqueeze", as_index(t->net, labels), last);
    wire *y = with_integer(t->net, NODE(t->net, "GatherElements", logs, index), "axis", -1);
    y = NODE(t->net, "Mul", y, net_float(t->net, smoothing - 1));
    if (smoothing > 0) {
        wire *mean = translate_reduction(t->net, "ReduceMean", logs, 1U << input_shape(n, 1)->rank);
        y = NODE(t->net, "Sub", y, NODE(t->net, "Mul", mean, net_float(t->net, smoothing)));
    }
    return unless_ignored(t->net, labels, NODE(t->net, "Squeeze", y, last));
}

wire *translate_label_weight(const translator *t, const node *n) {
    wire *labels = input_wire(t, n, 0);
    wire *weights = n->input_count == 2
                        ? NODE(t->net, "Gather", input_wire(t, n, 1), as_index(t->net, labels))
                        : net_float(t->net, 1);
    return unless_ignored(t->net, labels, weights);
}
