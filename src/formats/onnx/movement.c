/* The rules of ops that make or rearrange tensors. Each works its shape out at the probes, from
 * which one in the graph gets its symbols. */
#include <math.h>
#include <string.h>

#include "formats/onnx/importer.h"
#include "ops/movement.h"

/* ---- Shapes ---- */

static trga_status misfit(const trga_shape *from, const trga_shape *to) {
    return FAIL(TRGA_ERROR_INVALID,
                "%s cannot be made %s; export the model with a dynamic batch, and run it on inputs "
                "of the size that it was made for",
                shape_text(from).chars, shape_text(to).chars);
}

/* An export for one size of batch has that number in its shapes. */
static void free_batch(trga_shape *y, const step *s, int probe) {
    const value *x = s->in[0]->value;
    if (x != NULL && !s->in[1]->varies && y->rank > 0 && x->type.shape.rank > 0 &&
        dim_has_batch(x->type.shape.dims[0]) && s->im->fixed_batch > 0 &&
        y->dims[0] == s->im->fixed_batch) {
        y->dims[0] = probe_sizes[probe].rows;
    }
}

static trga_status reshape_shape(trga_shape *y, const step *s, int probe) {
    trga_shape x;
    TRY(shape_at(&x, s->in[0], probe));
    TRY(read_list(y, s, 1, NULL, probe));
    free_batch(y, s, probe);
    int open = -1;
    for (int axis = 0; axis < y->rank; axis++) {
        if (y->dims[axis] == 0 && axis < x.rank && onnx_integer(s->node, "allowzero", 0) == 0) {
            y->dims[axis] = x.dims[axis];
        } else if (y->dims[axis] == -1 && open < 0) {
            open = axis;
            y->dims[axis] = 1;
        }
    }
    TRY(shape_check(y, false));
    if (open >= 0 && shape_elements(y) > 0) {
        y->dims[open] = shape_elements(&x) / shape_elements(y);
    }
    return shape_elements(y) == shape_elements(&x) ? TRGA_OK : misfit(&x, y);
}

static trga_status flatten_shape(trga_shape *y, const step *s, int probe) {
    trga_shape x;
    TRY(shape_at(&x, s->in[0], probe));
    int64_t given = onnx_integer(s->node, "axis", 1);
    int axis = x.rank;
    TRY(given != x.rank ? read_axis(&axis, given, x.rank) : TRGA_OK);
    *y = TRGA_SHAPE(shape_product(&x, 0, axis), shape_product(&x, axis, x.rank));
    return TRGA_OK;
}

static trga_status mark_axes(bool *marked, const trga_shape *axes, int rank) {
    if (rank > TRGA_MAX_RANK) {
        return UNSUPPORTED("its result has over %d dimensions", TRGA_MAX_RANK);
    }
    for (int i = 0; i < axes->rank; i++) {
        int axis = 0;
        TRY(read_axis(&axis, axes->dims[i], rank));
        if (marked[axis]) {
            return FAIL(TRGA_ERROR_INVALID, "it names an axis twice");
        }
        marked[axis] = true;
    }
    return TRGA_OK;
}

static trga_status squeeze_shape(trga_shape *y, const step *s, int probe) {
    trga_shape x;
    trga_shape axes;
    bool marked[TRGA_MAX_RANK] = {false};
    TRY(shape_at(&x, s->in[0], probe));
    TRY(read_list(&axes, s, 1, NULL, probe));
    TRY(mark_axes(marked, &axes, x.rank));
    *y = x;
    for (int axis = x.rank - 1; axis >= 0; axis--) {
        *y = (axes.rank < 0 ? x.dims[axis] == 1 : marked[axis]) ? shape_without(y, axis) : *y;
    }
    return shape_elements(y) == shape_elements(&x) ? TRGA_OK : misfit(&x, y);
}

static trga_status unsqueeze_shape(trga_shape *y, const step *s, int probe) {
    trga_shape axes;
    bool marked[TRGA_MAX_RANK] = {false};
    TRY(shape_at(y, s->in[0], probe));
    TRY(read_list(&axes, s, 1, NULL, probe));
    int rank = y->rank + axes.rank;
    TRY(mark_axes(marked, &axes, rank));
    for (int axis = 0; axis < rank; axis++) {
        *y = marked[axis] ? shape_with(y, axis, 1) : *y;
    }
    return TRGA_OK;
}

static trga_status expand_shape(trga_shape *y, const step *s, int probe) {
    trga_shape x;
    TRY(shape_at(&x, s->in[0], probe));
    TRY(read_list(y, s, 1, NULL, probe));
    TRY(shape_check(y, false));
    free_batch(y, s, probe);
    return shape_broadcast(y, &x, y) ? TRGA_OK : misfit(&x, y);
}

static trga_status fold_to_shape(numbers *y, const step *s, int probe) {
    trga_shape shape;
    TRY(s->rule->shape(&shape, s, probe));
    TRY(numbers_make(y, s->im, shape));
    const numbers *x = &s->in[0]->at[probe];
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        y->data[i] = s->rule->shape == expand_shape ? number_at(x, &shape, i) : x->data[i];
    }
    return TRGA_OK;
}

static value *build_to_shape(step *s) {
    trga_shape at[PROBES];
    trga_shape shape;
    value *x = value_of(s->im, s->in[0]);
    for (int probe = 0; probe < PROBES; probe++) {
        if (!usable(x) || !step_check(s, s->rule->shape(&at[probe], s, probe))) {
            return NULL;
        }
    }
    if (!step_check(s, fit_shape(&shape, at))) {
        return NULL;
    }
    return s->rule->shape == expand_shape ? emit_expand(x, &shape) : reshaped(x, shape);
}

/* ---- Transpose ---- */

static trga_status read_order(int *order, const step *s, int rank) {
    trga_shape given;
    bool marked[TRGA_MAX_RANK] = {false};
    TRY(read_list(&given, s, s->in_count, "perm", 0));
    TRY(mark_axes(marked, &given, rank));
    if (given.rank >= 0 && given.rank != rank) {
        return FAIL(TRGA_ERROR_INVALID, "`perm` must name all %d axes", rank);
    }
    for (int axis = 0; axis < rank; axis++) {
        TRY(read_axis(&order[axis], given.rank < 0 ? rank - 1 - axis : given.dims[axis], rank));
    }
    return TRGA_OK;
}

static trga_status fold_transpose(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    int order[TRGA_MAX_RANK] = {0};
    TRY(read_order(order, s, x->shape.rank));
    strides own = type_strides(&(tensor_type){.shape = x->shape});
    strides walk = own;
    trga_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = x->shape.dims[order[axis]];
        walk.of[axis] = own.of[order[axis]];
    }
    TRY(numbers_make(y, s->im, shape));
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        y->data[i] = x->data[strides_offset(&shape, &walk, i)];
    }
    return TRGA_OK;
}

/* A weight's transpose is left for the layer that multiplies by it. */
static value *build_transpose(step *s) {
    trga_shape shape;
    int order[TRGA_MAX_RANK] = {0};
    if (!step_check(s, shape_at(&shape, s->in[0], 0)) ||
        !step_check(s, read_order(order, s, shape.rank))) {
        return NULL;
    }
    if (s->in[0]->parameter == s->in[0] && shape.rank == 2 && order[0] == 1) {
        s->out[0]->parameter = s->in[0];
        return NULL;
    }
    return permuted(value_of(s->im, s->in[0]), order);
}

/* ---- Concat and Pad ---- */

static trga_status fold_concat(numbers *y, const step *s, int probe) {
    trga_shape shape = s->in[0]->at[probe].shape;
    int axis = 0;
    TRY(read_axis(&axis, onnx_integer(s->node, "axis", 0), shape.rank));
    int64_t length = 0;
    for (int i = 0; i < s->in_count; i++) {
        const trga_shape *own = &s->in[i]->at[probe].shape;
        shape.dims[axis] = own->dims[axis];
        TRY(shape_equal(own, &shape) ? TRGA_OK : misfit(own, &shape));
        length = min_i64(length + own->dims[axis], SHAPE_MAX_ELEMENTS + 1);
    }
    shape.dims[axis] = length;
    TRY(numbers_make(y, s->im, shape));
    double *to = y->data;
    for (int64_t row = 0; to < y->data + shape_elements(&shape); row++) {
        for (int i = 0; i < s->in_count; i++) {
            const numbers *x = &s->in[i]->at[probe];
            int64_t run = shape_product(&x->shape, axis, shape.rank);
            memcpy(to, x->data + row * run, (size_t)run * sizeof *to);
            to += run;
        }
    }
    return TRGA_OK;
}

/* Where the batch was fixed at 1, what was repeated over it, such as a class token, is not. */
static value *over_batch(const step *s, value *x) {
    trga_shape shape = trga_value_shape(x);
    if (s->im->fixed_batch == 1 && shape.rank > 0 && shape.dims[0] == 1) {
        shape.dims[0] = TRGA_BATCH;
    }
    return emit_expand(x, &shape);
}

static value *build_concat(step *s) {
    value **parts = arena_allocate(&s->im->memory, (size_t)s->in_count, sizeof(value *));
    if (parts == NULL) {
        return graph_fail(s->im->graph, TRGA_ERROR_MEMORY);
    }
    bool has_batch = false;
    for (int i = 0; i < s->in_count; i++) {
        parts[i] = value_of(s->im, s->in[i]);
        has_batch |= trga_value_shape(parts[i]).dims[0] == TRGA_BATCH;
    }
    for (int i = 0; has_batch && i < s->in_count; i++) {
        parts[i] = over_batch(s, parts[i]);
    }
    int axis = 0;
    return step_check(s, read_axis(&axis, onnx_integer(s->node, "axis", 0),
                                   trga_value_shape(parts[0]).rank))
               ? trga_concat(parts, s->in_count, axis)
               : NULL;
}

value *padded(value *x, int axis, int64_t before, int64_t after, double filling) {
    if (!usable(x) || (before == 0 && after == 0)) {
        return x;
    }
    trga_shape shape = x->type.shape;
    if (before < 0 || after < 0 || before > INT32_MAX || after > INT32_MAX) {
        return GRAPH_FAIL(x->graph, "padding must be from 0 to %d", INT32_MAX);
    }
    value *parts[3] = {NULL};
    int count = 0;
    for (int i = 0; i < COUNT_OF(parts); i++) {
        shape.dims[axis] = i == 0 ? before : after;
        if (i == 1 || shape.dims[axis] > 0) {
            parts[count++] = i == 1 ? x : emit_fill(x->graph, &shape, filling);
        }
    }
    return trga_concat(parts, count, axis);
}

static value *build_pad(step *s) {
    trga_shape pads;
    trga_shape axes;
    double filling = 0;
    value *x = value_of(s->im, s->in[0]);
    if (!usable(x) || !step_check(s, read_list(&pads, s, 1, NULL, 0)) ||
        !step_check(s, read_list(&axes, s, 3, NULL, 0))) {
        return NULL;
    }
    int rank = x->type.shape.rank;
    int count = axes.rank >= 0 ? axes.rank : rank;
    if (pads.rank != 2 * count || s->in[1]->varies ||
        (operand(s, 2) != NULL && !is_scalar(&filling, s->in[2])) ||
        (onnx_find_attribute(s->node, "mode") != NULL &&
         !onnx_text_is(s->node, "mode", "constant"))) {
        return REFUSE_STEP(s, "triga pads only by fixed amounts, with a constant");
    }
    for (int i = 0; i < count; i++) {
        int axis = i;
        x = axes.rank < 0 || step_check(s, read_axis(&axis, axes.dims[i], rank))
                ? padded(x, axis, pads.dims[i], pads.dims[count + i], filling)
                : NULL;
    }
    return x;
}

/* ---- Sources ---- */

static trga_status fold_constant(numbers *y, const step *s, int probe) {
    (void)probe;
    const onnx_attribute *a = s->node->n_attribute == 1 ? s->node->attribute[0] : NULL;
    if (a != NULL && a->t != NULL) {
        return numbers_read(y, s->im, a->t);
    }
    if (a == NULL || strncmp(a->name, "value_", strlen("value_")) != 0 ||
        strstr(a->name, "string") != NULL) {
        return UNSUPPORTED("it must be dense, and of numbers");
    }
    bool is_list = a->name[strlen(a->name) - 1] == 's';
    size_t count = a->n_ints > 0 ? a->n_ints : a->n_floats;
    TRY(numbers_make(y, s->im, is_list ? TRGA_SHAPE((int64_t)count) : TRGA_SCALAR));
    for (size_t i = 0; is_list && i < count; i++) {
        y->data[i] = a->n_ints > 0 ? (double)a->ints[i] : a->floats[i];
    }
    if (!is_list) {
        y->data[0] = a->has_f ? a->f : (double)a->i;
    }
    return TRGA_OK;
}

static trga_status fold_filled(numbers *y, const step *s, int probe) {
    const onnx_attribute *a = onnx_find_attribute(s->node, "value");
    numbers filling = {TRGA_SCALAR, &(double){0}};
    trga_shape shape;
    TRY(a != NULL && a->t != NULL ? numbers_read(&filling, s->im, a->t) : TRGA_OK);
    TRY(shape_elements(&filling.shape) == 1 ? TRGA_OK : misfit(&filling.shape, &TRGA_SHAPE(1)));
    TRY(read_list(&shape, s, 0, NULL, probe));
    TRY(numbers_make(y, s->im, shape));
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        y->data[i] = filling.data[0];
    }
    return TRGA_OK;
}

static trga_status fold_range(numbers *y, const step *s, int probe) {
    double given[3];
    for (int i = 0; i < COUNT_OF(given); i++) {
        const numbers *x = &s->in[i]->at[probe];
        TRY(shape_elements(&x->shape) == 1 ? TRGA_OK : misfit(&x->shape, &TRGA_SCALAR));
        given[i] = x->data[0];
    }
    int64_t count = max_i64(whole(ceil((given[1] - given[0]) / given[2])), 0);
    TRY(numbers_make(y, s->im, TRGA_SHAPE(count)));
    for (int64_t i = 0; i < count; i++) {
        y->data[i] = given[0] + (double)i * given[2];
    }
    return TRGA_OK;
}

static int64_t within_rank(int64_t index, int rank) {
    return index < 0 ? max_i64(index, -rank) + rank : min_i64(index, rank);
}

static trga_status fold_shape(numbers *y, const step *s, int probe) {
    trga_shape x;
    TRY(shape_at(&x, s->in[0], probe));
    if (step_is(s, "Size")) {
        TRY(numbers_make(y, s->im, TRGA_SCALAR));
        y->data[0] = (double)shape_elements(&x);
        return TRGA_OK;
    }
    int64_t start = within_rank(onnx_integer(s->node, "start", 0), x.rank);
    int64_t end = within_rank(onnx_integer(s->node, "end", x.rank), x.rank);
    TRY(numbers_make(y, s->im, TRGA_SHAPE(max_i64(end - start, 0))));
    for (int64_t axis = start; axis < end; axis++) {
        y->data[axis - start] = (double)x.dims[axis];
    }
    return TRGA_OK;
}

static trga_status fold_triangle(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    trga_shape diagonal;
    TRY(read_list(&diagonal, s, 1, NULL, probe));
    TRY(x->shape.rank >= 2 ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "its input is no matrix"));
    TRY(numbers_make(y, s->im, x->shape));
    const int64_t *dims = x->shape.dims + x->shape.rank - 2;
    bool upper = onnx_integer(s->node, "upper", 1) != 0;
    for (int64_t i = 0, count = shape_elements(&x->shape); i < count; i++) {
        int64_t beyond = i % dims[1] - i / dims[1] % dims[0] - diagonal.dims[0];
        y->data[i] = (upper ? beyond >= 0 : beyond <= 0) ? x->data[i] : 0;
    }
    return TRGA_OK;
}

const rule movement_rules[] = {
    {"Reshape", 2, fold_to_shape, build_to_shape, .shape = reshape_shape},
    {"Flatten", 1, fold_to_shape, build_to_shape, .shape = flatten_shape},
    {"Squeeze", 1, fold_to_shape, build_to_shape, .shape = squeeze_shape},
    {"Unsqueeze", 2, fold_to_shape, build_to_shape, .shape = unsqueeze_shape},
    {"Expand", 2, fold_to_shape, build_to_shape, .shape = expand_shape},
    {"Transpose", 1, fold_transpose, .build = build_transpose},
    {"Concat", 1, fold_concat, .build = build_concat},
    {"Pad", 2, .build = build_pad},
    {"Constant", 0, .fold = fold_constant},
    {"ConstantOfShape", 1, .fold = fold_filled},
    {"Range", 3, .fold = fold_range},
    {"Shape", 1, fold_shape, .reads_shape = true},
    {"Size", 1, fold_shape, .reads_shape = true},
    {"Trilu", 1, .fold = fold_triangle},
    {0},
};
