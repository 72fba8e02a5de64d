/* The ops that move elements, reduce them or multiply matrices, which StableHLO has as they are. */
#include <math.h>

#include "formats/stablehlo/rules.h"
#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/matmul.h"

static hlo lower_identity(const site *s) {
    return s->x[0];
}

static hlo lower_fill(const site *s) {
    const float *number = s->node->attributes;
    return hlo_broadcast(hlo_scalar(s->lowering->writer, HLO_F32, *number), site_shape(s));
}

static hlo lower_count_up(const site *s) {
    return hlo_add(hlo_iota(s->lowering->writer, HLO_I32, site_shape(s), 0), s->x[0]);
}

static hlo lower_reshape(const site *s) {
    return hlo_reshape(s->x[0], site_shape(s));
}

static hlo lower_expand(const site *s) {
    return hlo_broadcast(s->x[0], site_shape(s));
}

static hlo lower_permute(const site *s) {
    return hlo_transpose(s->x[0], *(const permutation *)s->node->attributes);
}

static hlo lower_slice(const site *s) {
    return hlo_slice(s->x[0], *(const slice_attributes *)s->node->attributes);
}

static hlo lower_slice_backward(const site *s) {
    const slice_attributes *slice = s->node->attributes;
    int64_t step = slice->count > 1 ? slice->step : 1;
    int64_t end = slice->start + (slice->count - 1) * step + 1;
    hlo_padding zeros = {0};
    zeros.low[slice->axis] = slice->start;
    zeros.between[slice->axis] = step - 1;
    zeros.high[slice->axis] = site_shape(s).dims[slice->axis] - end;
    return hlo_pad(s->x[0], 0, &zeros);
}

static hlo lower_concat(const site *s) {
    return hlo_concat(s->x, s->node->input_count, *(const int *)s->node->attributes);
}

static hlo lower_sum(const site *s) {
    return hlo_sum(s->x[0], *(const axis_set *)s->node->attributes);
}

static hlo lower_amax(const site *s) {
    return hlo_max(s->x[0], *(const axis_set *)s->node->attributes);
}

static hlo lower_matmul(const site *s) {
    const matmul_attributes *t = s->node->attributes;
    return hlo_matmul(s->x[0], t->transpose_a, s->x[1], t->transpose_b);
}

static hlo lower_embedding(const site *s) {
    hlo table = s->x[1];
    hlo ids = hlo_reshape(s->x[0], shape_with(&s->x[0].shape, s->x[0].shape.rank, 1));
    hlo known =
        hlo_binary("and", hlo_is(ids, "GE", 0), hlo_is(ids, "LT", (double)table.shape.dims[0]));
    return hlo_where(known, hlo_look_up(table, s->x[0]), NAN);
}

/* A scatter passes over the ids that are outside the table, so the padding id is made one. */
static hlo lower_embedding_backward(const site *s) {
    trga_shape size = site_shape(s);
    int64_t count = shape_elements(&s->x[1].shape);
    double padding_id = (double)*(const int64_t *)s->node->attributes;
    hlo ids = hlo_reshape(s->x[1], TRGA_SHAPE(count, 1));
    ids = hlo_where(hlo_is(ids, "NE", padding_id), ids, (double)size.dims[0]);
    hlo rows = hlo_reshape(s->x[0], TRGA_SHAPE(count, size.dims[1]));
    hlo zeros = hlo_broadcast(hlo_number(rows, 0), size);
    return hlo_emit((hlo_op){"scatter", HLO_INPUTS(zeros, ids, rows), .joiner = "add"}, HLO_F32,
                    size,
                    "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], "
                    "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], "
                    "index_vector_dim = 1>");
}

const hlo_rule hlo_movement_rules[] = {
    {&op_copy, .lower = lower_identity},
    {&op_detach, .lower = lower_identity},
    {&op_cast, .lower = lower_identity},
    {&op_fill, .lower = lower_fill},
    {&op_count_up, .lower = lower_count_up},
    {&op_reshape, .lower = lower_reshape},
    {&op_expand, .lower = lower_expand},
    {&op_permute, .lower = lower_permute},
    {&op_slice, .lower = lower_slice},
    {&op_slice_backward, .lower = lower_slice_backward},
    {&op_concat, .lower = lower_concat},
    {&op_sum, .lower = lower_sum},
    {&op_amax, .lower = lower_amax},
    {&op_matmul, .lower = lower_matmul},
    {&op_embedding, .lower = lower_embedding},
    {&op_embedding_backward, .lower = lower_embedding_backward},
    {0},
};
