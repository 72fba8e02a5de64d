#include "ops/attention.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "graph/cost.h"
#include "ops/rules.h"

value *emit_attention(value *query, value *key, value *values, value *mask,
                      const attention_attributes *attributes) {
    graph *g = query->graph;
    value *offset = PIECE_FIELD(g, first_position, TRGA_I64);
    value *random = PIECE_FIELD(g, random_key, TRGA_I64);
    value *inputs[] = {
        query, key, values, mask != NULL ? mask : offset, offset, random, emit_sample_numbers(g)};
    return graph_add(g, &(node_spec){&op_attention, attributes, NULL, inputs, ATTENTION_INPUTS, 2});
}

attention_sizes attention_sizes_of(const node *n) {
    const trga_shape *query = input_shape(n, ATTENTION_QUERY);
    int64_t heads = ((const attention_attributes *)n->attributes)->heads;
    return (attention_sizes){.batch = query->dims[0],
                             .heads = heads,
                             .queries = query->dims[1],
                             .keys = input_shape(n, ATTENTION_KEY)->dims[1],
                             .head_size = query->dims[2] / heads,
                             .has_mask = input_shape(n, ATTENTION_MASK)->rank > 0};
}

/* ---- Rules ---- */

static trga_status check_shapes(const node *n) {
    const trga_shape *query = input_shape(n, ATTENTION_QUERY);
    const trga_shape *key = input_shape(n, ATTENTION_KEY);
    const trga_shape *values = input_shape(n, ATTENTION_VALUE);
    const trga_shape *mask = input_shape(n, ATTENTION_MASK);
    int64_t heads = ((const attention_attributes *)n->attributes)->heads;
    if (query->rank != 3 || key->rank != 3 || !shape_equal(key, values) ||
        query->dims[0] != input_shape(n, ATTENTION_SAMPLES)->dims[0] ||
        query->dims[0] != key->dims[0] || query->dims[2] != key->dims[2]) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the query is %s, the key %s and the value %s; each must be [batch, length, "
                    "features], and only the query's length may differ",
                    shape_text(query).chars, shape_text(key).chars, shape_text(values).chars);
    }
    if (heads < 1 || query->dims[2] < 1 || query->dims[2] % heads != 0) {
        return FAIL(TRGA_ERROR_INVALID, "the features of %s do not divide into %" PRId64 " heads",
                    shape_text(query).chars, heads);
    }
    if (mask->rank > 0 && !shape_equal(mask, &TRGA_SHAPE(key->dims[0], key->dims[1]))) {
        return FAIL(TRGA_ERROR_INVALID, "the mask is %s, but must be [batch, length] of the key %s",
                    shape_text(mask).chars, shape_text(key).chars);
    }
    return TRGA_OK;
}

static trga_status forward_infer(tensor_type *type, const node *n, int index) {
    TRY(check_shapes(n));
    for (int i = 0; i <= ATTENTION_MASK; i++) {
        TRY(require_dtype(n, i, i == ATTENTION_MASK ? TRGA_I64 : TRGA_F32));
    }
    attention_sizes s = attention_sizes_of(n);
    *type = (tensor_type){.dtype = TRGA_F32,
                          .shape = index == 0 ? *input_shape(n, ATTENTION_QUERY)
                                              : TRGA_SHAPE(s.batch, s.heads, s.queries)};
    return TRGA_OK;
}

static value *backward(const node *n, value *dy) {
    value *inputs[ATTENTION_BACKWARD_INPUTS] = {
        [ATTENTION_Y] = n->outputs[0], [ATTENTION_SHIFTS] = n->outputs[1], [ATTENTION_DY] = dy};
    memcpy(inputs, n->inputs, ATTENTION_INPUTS * sizeof(value *));
    return graph_add(dy->graph, &(node_spec){&op_attention_backward, n->attributes, NULL, inputs,
                                             ATTENTION_BACKWARD_INPUTS, 3});
}

static void drop_nothing(void *attributes) {
    ((attention_attributes *)attributes)->dropout.probability = 0;
}

static bool carry_heads(axis_cut *cuts, const node *n, int operand) {
    attention_sizes s = attention_sizes_of(n);
    bool has_features = operand <= ATTENTION_VALUE || operand == n->input_count;
    if (!has_features || cuts[operand].axis != 2) {
        return false;
    }
    axis_cut heads = {2, 1, s.heads, s.head_size};
    cuts[ATTENTION_QUERY] = cuts[ATTENTION_KEY] = cuts[ATTENTION_VALUE] = heads;
    cuts[n->input_count] = heads;
    cuts[n->input_count + 1] = (axis_cut){1, 1, s.heads, 1};
    return true;
}

static value *own_heads(const node *n, value *const *parts, const axis_cut *cuts, cut_rank rank) {
    attention_attributes a = *(const attention_attributes *)n->attributes;
    range heads = cut_units(cuts[ATTENTION_QUERY], rank);
    a.heads = heads.count;
    a.dropout.first_element = attention_dropout_row(heads.first, 0);
    return graph_add(parts[0]->graph, &(node_spec){n->op, &a, NULL, parts, ATTENTION_INPUTS, 2});
}

/* Two products forward; backward, the scores again and four more. */
static double flops(const node *n, batch_dims size) {
    double keys = (double)dim_resolve(input_shape(n, ATTENTION_KEY)->dims[1], size);
    double seen = ((const attention_attributes *)n->attributes)->causal ? keys / 2 : keys;
    return (n->op == &op_attention ? 2 : 5) * 2 *
           shape_volume(input_shape(n, ATTENTION_QUERY), size) * seen;
}

/* ---- Reference kernels ---- */

/* One query of one head. */
typedef struct row {
    const kernel_call *call;
    attention_sizes sizes;
    int64_t sample, head, query;
} row;

static row row_at(const kernel_call *call, int64_t index) {
    attention_sizes s = attention_sizes_of(call->node);
    return (row){call, s, index / s.queries / s.heads, index / s.queries % s.heads,
                 index % s.queries};
}

static int64_t row_count(const node *n) {
    attention_sizes s = attention_sizes_of(n);
    return s.batch * s.heads * s.queries;
}

static int64_t query_offset(const row *r) {
    const attention_sizes *s = &r->sizes;
    return ((r->sample * s->queries + r->query) * s->heads + r->head) * s->head_size;
}

static int64_t key_offset(const row *r, int64_t key) {
    const attention_sizes *s = &r->sizes;
    return ((r->sample * s->keys + key) * s->heads + r->head) * s->head_size;
}

static bool sees(const row *r, int64_t key) {
    const attention_attributes *a = r->call->node->attributes;
    const int64_t *mask = r->call->inputs[ATTENTION_MASK];
    return (!a->causal || key <= r->query + *(const int64_t *)r->call->inputs[ATTENTION_OFFSET]) &&
           (!r->sizes.has_mask || mask[r->sample * r->sizes.keys + key] != 0);
}

/* Of the row's part of one input and the part of another at `offset`. */
static double dot(const row *r, int input, int other, int64_t offset) {
    const float *a = (const float *)r->call->inputs[input] + query_offset(r);
    const float *b = (const float *)r->call->inputs[other] + offset;
    double sum = 0;
    for (int64_t i = 0; i < r->sizes.head_size; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

static double score(const row *r, int64_t key) {
    const attention_attributes *a = r->call->node->attributes;
    return a->scale * dot(r, ATTENTION_QUERY, ATTENTION_KEY, key_offset(r, key));
}

static double kept(const row *r, int64_t key) {
    const attention_attributes *a = r->call->node->attributes;
    const int64_t *samples = r->call->inputs[ATTENTION_SAMPLES];
    return dropout_factor(&a->dropout, *(const uint64_t *)r->call->inputs[ATTENTION_RANDOM],
                          samples[r->sample], attention_dropout_row(r->head, r->query) + key);
}

static double shift_of(const row *r) {
    float greatest = -INFINITY;
    for (int64_t key = 0; key < r->sizes.keys; key++) {
        greatest = sees(r, key) ? fmaxf(greatest, (float)score(r, key)) : greatest;
    }
    double sum = 0;
    for (int64_t key = 0; key < r->sizes.keys; key++) {
        sum += sees(r, key) ? exp(score(r, key) - greatest) : 0;
    }
    return sum != 0 ? greatest + log(sum) : 0;
}

static void add_scaled(const row *r, float *to, double factor, int input, int64_t offset) {
    const float *from = (const float *)r->call->inputs[input] + offset;
    for (int64_t i = 0; i < r->sizes.head_size; i++) {
        to[i] = (float)(to[i] + factor * from[i]);
    }
}

static float *zeroed(const kernel_call *call, int output) {
    size_t count = (size_t)shape_elements(output_shape(call->node, output));
    return memset(call->outputs[output], 0, count * sizeof(float));
}

static void forward_reference(const kernel_call *call) {
    float *y = zeroed(call, 0);
    for (int64_t index = 0; index < row_count(call->node); index++) {
        row r = row_at(call, index);
        double shift = shift_of(&r);
        ((float *)call->outputs[1])[index] = (float)shift;
        for (int64_t key = 0; key < r.sizes.keys; key++) {
            if (sees(&r, key)) {
                add_scaled(&r, y + query_offset(&r), exp(score(&r, key) - shift) * kept(&r, key),
                           ATTENTION_VALUE, key_offset(&r, key));
            }
        }
    }
}

static void backward_reference(const kernel_call *call) {
    float scale = ((const attention_attributes *)call->node->attributes)->scale;
    float *dquery = zeroed(call, ATTENTION_QUERY);
    float *dkey = zeroed(call, ATTENTION_KEY);
    float *dvalue = zeroed(call, ATTENTION_VALUE);
    for (int64_t index = 0; index < row_count(call->node); index++) {
        row r = row_at(call, index);
        int64_t own = query_offset(&r);
        double shift = ((const float *)call->inputs[ATTENTION_SHIFTS])[index];
        double mean = dot(&r, ATTENTION_DY, ATTENTION_Y, own);
        for (int64_t key = 0; key < r.sizes.keys; key++) {
            if (!sees(&r, key)) {
                continue;
            }
            int64_t other = key_offset(&r, key);
            double weight = exp(score(&r, key) - shift);
            double dweight = dot(&r, ATTENTION_DY, ATTENTION_VALUE, other) * kept(&r, key);
            double dscore = weight * (dweight - mean) * scale;
            add_scaled(&r, dvalue + other, weight * kept(&r, key), ATTENTION_DY, own);
            add_scaled(&r, dquery + own, dscore, ATTENTION_KEY, other);
            add_scaled(&r, dkey + other, dscore, ATTENTION_QUERY, own);
        }
    }
}

const op op_attention = {.name = "attention",
                         .attributes_size = sizeof(attention_attributes),
                         .infer = forward_infer,
                         .precision = PRECISION_PRODUCT,
                         .float_outputs = 1U << 1,
                         .joint_gradient = backward,
                         .gradient = gradient_from_joint,
                         .label = label_batch,
                         .cut = {.carry = carry_heads, .emit = own_heads},
                         .flops = flops,
                         .for_inference = drop_nothing,
                         .reference = forward_reference};

const op op_attention_backward = {.name = "attention_backward",
                                  .attributes_size = sizeof(attention_attributes),
                                  .infer = infer_like_input,
                                  .precision = PRECISION_PRODUCT,
                                  .label = label_batch,
                                  .flops = flops,
                                  .reference = backward_reference};

/* ---- The cache ---- */

static void extend_cache_reference(const kernel_call *call) {
    const tensor_type *cache = output_type(call->node, 0);
    size_t line = (size_t)cache->shape.dims[2] * dtype_size(cache->dtype);
    size_t added = (size_t)input_shape(call->node, 1)->dims[1] * line;
    int64_t offset = *(const int64_t *)call->inputs[2];
    for (int64_t sample = 0; sample < cache->shape.dims[0]; sample++) {
        memcpy((char *)call->outputs[0] + (size_t)(sample * cache->shape.dims[1] + offset) * line,
               (const char *)call->inputs[1] + (size_t)sample * added, added);
    }
}

const op op_extend_cache = {.name = "extend_cache",
                            .infer = infer_like_input,
                            .precision = PRECISION_MOVE,
                            .label = label_batch,
                            .reference = extend_cache_reference};
