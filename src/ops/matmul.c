#include "ops/matmul.h"

#include "graph/cost.h"
#include "ops/movement.h"
#include "ops/rules.h"

value *emit_matmul(value *a, bool transpose_a, value *b, bool transpose_b) {
    matmul_attributes attributes = {transpose_a, transpose_b};
    return APPLY(&op_matmul, &attributes, NULL, a, b);
}

static int64_t rows_of(const trga_shape *shape, bool transposed) {
    return shape->dims[shape->rank - (transposed ? 1 : 2)];
}

static int64_t columns_of(const trga_shape *shape, bool transposed) {
    return rows_of(shape, !transposed);
}

static bool shares_b(const node *n) {
    return input_shape(n, 1)->rank < input_shape(n, 0)->rank;
}

matmul_sizes matmul_sizes_of(const node *n) {
    const matmul_attributes *t = n->attributes;
    const trga_shape *a = input_shape(n, 0);
    int64_t batch = shape_product(a, 0, a->rank - 2);
    return (matmul_sizes){.batch = shares_b(n) ? 1 : batch,
                          .m = rows_of(a, t->transpose_a) * (shares_b(n) ? batch : 1),
                          .n = columns_of(input_shape(n, 1), t->transpose_b),
                          .k = columns_of(a, t->transpose_a)};
}

static trga_status infer(tensor_type *type, const node *n, int index) {
    const matmul_attributes *t = n->attributes;
    const trga_shape *a = input_shape(n, 0);
    const trga_shape *b = input_shape(n, 1);
    bool fits =
        b->rank >= 2 && (shares_b(n) ? b->rank == 2 && !t->transpose_a : a->rank == b->rank);
    for (int axis = 0; fits && axis < b->rank - 2; axis++) {
        fits = a->dims[axis] == b->dims[axis];
    }
    if (!fits || columns_of(a, t->transpose_a) != rows_of(b, t->transpose_b)) {
        return FAIL(TRGA_ERROR_INVALID, "cannot multiply %s by %s", shape_text(a).chars,
                    shape_text(b).chars);
    }
    *type = *input_type(n, index);
    type->shape.dims[a->rank - 2] = rows_of(a, t->transpose_a);
    type->shape.dims[a->rank - 1] = columns_of(b, t->transpose_b);
    return require_floats(n);
}

/* One matrix of all the rows. The batch goes outermost, where splitting it keeps rows whole. */
static value *stacked(value *x, int batch_axis) {
    x = emit_transpose(x, 0, batch_axis);
    if (x == NULL) {
        return NULL;
    }
    const trga_shape *shape = &x->type.shape;
    int64_t rows = 0;
    if (!shape_symbolic_product(&rows, shape, 0, shape->rank - 1)) {
        return GRAPH_FAIL(x->graph, "matmul: cannot differentiate %s, which has a symbol twice",
                          shape_text(shape).chars);
    }
    return emit_reshape(x, &TRGA_SHAPE(rows, shape->dims[shape->rank - 1]));
}

static value *gradient(const node *n, value *dy, int index) {
    const matmul_attributes *t = n->attributes;
    value *a = n->inputs[0];
    value *b = n->inputs[1];
    if (index == 0) {
        return t->transpose_a ? emit_matmul(b, t->transpose_b, dy, true)
                              : emit_matmul(dy, false, b, !t->transpose_b);
    }
    if (shares_b(n)) {
        int axis = shape_batch_axis(&a->type.shape);
        axis = axis > 0 && axis < a->type.shape.rank - 1 ? axis : 0;
        a = stacked(a, axis);
        dy = stacked(dy, axis);
    }
    return t->transpose_b ? emit_matmul(dy, true, a, t->transpose_a)
                          : emit_matmul(a, !t->transpose_a, dy, false);
}

static int label(const node *n, int operand, int axis) {
    enum { M = TRGA_MAX_RANK, N, K };
    const matmul_attributes *t = n->attributes;
    const int matrices[3][2] = {{M, K}, {K, N}, {M, N}};
    const bool transposed[3] = {t->transpose_a, t->transpose_b, false};
    int place = axis - (node_operand(n, operand)->type.shape.rank - 2);
    return place < 0 ? axis : matrices[operand][transposed[operand] ? 1 - place : place];
}

static double flops(const node *n, batch_dims size) {
    int64_t k =
        columns_of(input_shape(n, 0), ((const matmul_attributes *)n->attributes)->transpose_a);
    return 2 * shape_volume(output_shape(n, 0), size) * (double)dim_resolve(k, size);
}

static void reference(const kernel_call *call) {
    const matmul_attributes *t = call->node->attributes;
    matmul_sizes s = matmul_sizes_of(call->node);
    float *c = call->outputs[0];
    for (int64_t batch = 0; batch < s.batch; batch++) {
        const float *a = (const float *)call->inputs[0] + batch * s.m * s.k;
        const float *b = (const float *)call->inputs[1] + batch * s.k * s.n;
        for (int64_t i = 0; i < s.m; i++) {
            for (int64_t j = 0; j < s.n; j++) {
                double sum = 0;
                for (int64_t k = 0; k < s.k; k++) {
                    sum += (double)a[t->transpose_a ? k * s.m + i : i * s.k + k] *
                           b[t->transpose_b ? j * s.k + k : k * s.n + j];
                }
                *c++ = (float)sum;
            }
        }
    }
}

const op op_matmul = {.name = "matmul",
                      .attributes_size = sizeof(matmul_attributes),
                      .infer = infer,
                      .precision = PRECISION_PRODUCT,
                      .gradient = gradient,
                      .label = label,
                      .linear_in = EITHER_INPUT,
                      .flops = flops,
                      .reference = reference};
