/* cuDNN knows attention by the pattern of its operations, so their order is not free to change. */
#include "backends/cuda/cudnn/attention.h"

enum { QUERY_AXIS = 2, KEY_AXIS = 3 };

static const dnn_tensor absent;

/* ---- Layouts, as [batch, heads, rows, columns] ---- */

static dnn_layout tokens(const fused_attention *a, int64_t length) {
    int64_t features = a->heads * a->head_size;
    return (dnn_layout){{a->batch, a->heads, length, a->head_size},
                        {length * features, a->head_size, features, 1}};
}

static dnn_layout by_query(const fused_attention *a, int64_t columns) {
    return (dnn_layout){{a->batch, a->heads, a->queries, columns},
                        {a->heads * a->queries * columns, a->queries * columns, columns, 1}};
}

static dnn_layout flipped(dnn_layout l) {
    return (dnn_layout){{l.sizes[0], l.sizes[1], l.sizes[3], l.sizes[2]},
                        {l.strides[0], l.strides[1], l.strides[3], l.strides[2]}};
}

/* ---- Operations. Each takes the tensor for its result first, and returns it ---- */

static dnn_tensor floats(dnn_graph *g, dnn_layout layout) {
    return dnn_virtual(g, CUDNN_DATA_FLOAT, layout);
}

typedef struct formula {
    cudnnPointwiseMode_t mode;
    dnn_tensor x, b, condition;
    int axis;
} formula;

static dnn_tensor evaluate(dnn_graph *g, dnn_tensor y, formula f) {
    dnn_descriptor function = dnn_create(g, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    dnn_set(g, function, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &f.mode);
    dnn_set_type(g, function, CUDNN_ATTR_POINTWISE_MATH_PREC,
                 f.mode == CUDNN_POINTWISE_GEN_INDEX ? CUDNN_DATA_INT32
                 : f.mode == CUDNN_POINTWISE_CMP_GE  ? CUDNN_DATA_BOOLEAN
                                                     : CUDNN_DATA_FLOAT);
    if (f.mode == CUDNN_POINTWISE_GEN_INDEX) {
        dnn_set_integer(g, function, CUDNN_ATTR_POINTWISE_AXIS, f.axis);
    }
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, dnn_finalize(g, function));
    dnn_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, f.x.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, f.b.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, f.condition.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y.descriptor);
    dnn_add_operation(g, d);
    return y;
}

static dnn_tensor map(dnn_graph *g, cudnnPointwiseMode_t mode, dnn_tensor x, dnn_tensor b) {
    return evaluate(g, floats(g, x.layout), (formula){.mode = mode, .x = x, .b = b});
}

static dnn_tensor reduce(dnn_graph *g, dnn_tensor y, cudnnReduceTensorOp_t mode, dnn_tensor x) {
    dnn_descriptor how = dnn_create(g, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    dnn_set_type(g, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    dnn_set(g, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &mode);
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_DESC, dnn_finalize(g, how));
    dnn_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y.descriptor);
    dnn_add_operation(g, d);
    return y;
}

static dnn_tensor multiply(dnn_graph *g, dnn_tensor c, dnn_tensor a, dnn_tensor b) {
    dnn_descriptor how = dnn_create(g, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    dnn_set_type(g, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_DESC, dnn_finalize(g, how));
    dnn_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_MATMUL_CDESC, c.descriptor);
    dnn_add_operation(g, d);
    return c;
}

static dnn_tensor flip(dnn_graph *g, cudnnDataType_t type, dnn_tensor x) {
    dnn_tensor y = dnn_virtual(g, type, flipped(x.layout));
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x.descriptor);
    dnn_link(g, d, CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y.descriptor);
    dnn_add_operation(g, d);
    return y;
}

static dnn_tensor positions(dnn_graph *g, dnn_tensor x, int axis) {
    return evaluate(g, dnn_virtual(g, CUDNN_DATA_INT32, x.layout),
                    (formula){.mode = CUDNN_POINTWISE_GEN_INDEX, .x = x, .axis = axis});
}

static dnn_tensor hide_future(dnn_graph *g, dnn_tensor scores) {
    formula comparison = {.mode = CUDNN_POINTWISE_CMP_GE};
    comparison.x = positions(g, scores, QUERY_AXIS);
    comparison.b = positions(g, scores, KEY_AXIS);
    formula choice = {.mode = CUDNN_POINTWISE_BINARY_SELECT, .x = scores};
    choice.b = dnn_scalar(g, PORT_MINUS_INFINITY);
    choice.condition = evaluate(g, dnn_virtual(g, CUDNN_DATA_BOOLEAN, scores.layout), comparison);
    return evaluate(g, floats(g, scores.layout), choice);
}

/* ---- The two passes ---- */

typedef struct common {
    cudnnDataType_t half;
    dnn_layout pairs, rows, queries, keys;
    dnn_tensor query, flipped_key, y, shifts, scale, scores;
} common;

static common begin(dnn_graph *g, const fused_attention *a) {
    common c = {.half = dnn_type(a->dtype),
                .pairs = by_query(a, a->keys),
                .rows = by_query(a, 1),
                .queries = tokens(a, a->queries),
                .keys = tokens(a, a->keys)};
    c.query = dnn_stored(g, PORT_QUERY, c.half, c.queries);
    c.flipped_key = dnn_stored(g, PORT_KEY, c.half, flipped(c.keys));
    c.y = dnn_stored(g, PORT_Y, c.half, c.queries);
    c.shifts = dnn_stored(g, PORT_SHIFTS, CUDNN_DATA_FLOAT, c.rows);
    c.scale = dnn_scalar(g, PORT_SCALE);
    dnn_tensor products = multiply(g, floats(g, c.pairs), c.query, c.flipped_key);
    c.scores = map(g, CUDNN_POINTWISE_MUL, products, c.scale);
    return c;
}

static void forward(dnn_graph *g, const fused_attention *a) {
    common c = begin(g, a);
    dnn_tensor scores = a->causal ? hide_future(g, c.scores) : c.scores;
    dnn_tensor greatest = reduce(g, floats(g, c.rows), CUDNN_REDUCE_TENSOR_MAX, scores);
    dnn_tensor powers =
        map(g, CUDNN_POINTWISE_EXP, map(g, CUDNN_POINTWISE_SUB, scores, greatest), absent);
    dnn_tensor sums = reduce(g, floats(g, c.rows), CUDNN_REDUCE_TENSOR_ADD, powers);
    dnn_tensor logs = map(g, CUDNN_POINTWISE_LOG, sums, absent);
    evaluate(g, c.shifts, (formula){.mode = CUDNN_POINTWISE_ADD, .x = greatest, .b = logs});
    dnn_tensor weights = evaluate(g, dnn_virtual(g, c.half, c.pairs),
                                  (formula){.mode = CUDNN_POINTWISE_DIV, .x = powers, .b = sums});
    multiply(g, c.y, weights, dnn_stored(g, PORT_VALUE, c.half, c.keys));
}

static void sum_over_queries(dnn_graph *g, const common *c, int port, dnn_tensor factors,
                             dnn_tensor rows) {
    dnn_tensor by_key = flip(g, c->half, factors);
    multiply(g, dnn_stored(g, port, c->half, c->keys), by_key, rows);
}

/* The last product is stored straight in its half type. Were it stored as floats and then cast,
 * cuDNN would sum it with atomics, in no fixed order, and without a note to say so. */
static void backward(dnn_graph *g, const fused_attention *a) {
    common c = begin(g, a);
    dnn_tensor dy = dnn_stored(g, PORT_DY, c.half, c.queries);
    dnn_tensor terms = map(g, CUDNN_POINTWISE_MUL, dy, c.y);
    formula unscaled = {.mode = CUDNN_POINTWISE_MUL, .b = dnn_scalar(g, PORT_ONE)};
    unscaled.x = reduce(g, floats(g, c.rows), CUDNN_REDUCE_TENSOR_ADD, terms);
    dnn_tensor means = evaluate(g, dnn_stored(g, PORT_MEANS, CUDNN_DATA_FLOAT, c.rows), unscaled);

    dnn_tensor logs = map(g, CUDNN_POINTWISE_SUB, c.scores, c.shifts);
    dnn_tensor weights =
        map(g, CUDNN_POINTWISE_EXP, a->causal ? hide_future(g, logs) : logs, absent);
    sum_over_queries(g, &c, PORT_DVALUE, weights, dy);

    dnn_tensor flipped_value = dnn_stored(g, PORT_VALUE, c.half, flipped(c.keys));
    dnn_tensor dweights = multiply(g, floats(g, c.pairs), dy, flipped_value);
    dnn_tensor dscores =
        map(g, CUDNN_POINTWISE_MUL, map(g, CUDNN_POINTWISE_SUB, dweights, means), weights);
    dnn_tensor dproducts = map(g, CUDNN_POINTWISE_MUL, dscores, c.scale);
    sum_over_queries(g, &c, PORT_DKEY, dproducts, c.query);
    dnn_tensor key = flip(g, c.half, c.flipped_key);
    multiply(g, dnn_stored(g, PORT_DQUERY, c.half, c.queries), dproducts, key);
}

trga_status dnn_plan_attention(dnn_graph *g, const fused_attention *a, const dnn_target *target) {
    (a->backward ? backward : forward)(g, a);
    return dnn_plan(g, target, true, DNN_WORKSPACE);
}
