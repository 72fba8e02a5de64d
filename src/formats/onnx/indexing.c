/* The rules of ops that pick parts of a tensor. */
#include <string.h>

#include "formats/onnx/importer.h"
#include "ops/embedding.h"
#include "ops/movement.h"

enum { MOST_PIECES = 256 };

/* ---- Slice ---- */

typedef struct bounds {
    int axis;
    int64_t start, end, step;
} bounds;

/* The `index`th of the node's `count` slices, as it gives them. */
static trga_status read_bounds(bounds *b, int *count, const step *s, int index, int rank,
                               int probe) {
    trga_shape lists[4];
    for (int i = 0; i < COUNT_OF(lists); i++) {
        TRY(read_list(&lists[i], s, 1 + i, NULL, probe));
        if (lists[i].rank >= 0 && lists[i].rank != lists[0].rank) {
            return FAIL(TRGA_ERROR_INVALID, "its lists differ in length");
        }
    }
    *count = lists[0].rank;
    *b = (bounds){0, lists[0].dims[index], lists[1].dims[index],
                  lists[3].rank > 0 ? lists[3].dims[index] : 1};
    TRY(b->step != 0 && *count > 0 ? TRGA_OK
                                   : FAIL(TRGA_ERROR_INVALID, "it has no axis, or a step of 0"));
    return read_axis(&b->axis, lists[2].rank > 0 ? lists[2].dims[index] : index, rank);
}

static int64_t clamped(int64_t index, int64_t length, int64_t least, int64_t most) {
    return min_i64(max_i64(index < 0 ? index + length : index, least), most);
}

static trga_status fold_slice(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    trga_shape shape = x->shape;
    strides walk = type_strides(&(tensor_type){.shape = shape});
    int64_t offset = 0;
    for (int i = 0, count = 1; i < count; i++) {
        bounds b;
        TRY(read_bounds(&b, &count, s, i, shape.rank, probe));
        int64_t length = shape.dims[b.axis];
        int64_t back = b.step < 0;
        int64_t start = clamped(b.start, length, 0, length - back);
        int64_t span = clamped(b.end, length, -back, length - back) - start;
        shape.dims[b.axis] = ceil_div(max_i64(back ? -span : span, 0), back ? -b.step : b.step);
        offset += start * walk.of[b.axis];
        walk.of[b.axis] *= shape.dims[b.axis] > 1 ? b.step : 1;
    }
    TRY(numbers_make(y, s->im, shape));
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        y->data[i] = x->data[offset + strides_offset(&shape, &walk, i)];
    }
    return TRGA_OK;
}

/* As many rows of a table as there are positions. */
static value *first_positions(importer *im, value *x, int axis) {
    trga_shape shape = x->type.shape;
    if (shape_has_symbols(&shape, 0) || shape_product(&shape, 0, axis) != 1) {
        return graph_fail(im->graph, UNSUPPORTED("only a table's rows can be cut to the sequence"));
    }
    value *table =
        reshaped(x, TRGA_SHAPE(shape.dims[axis], shape_product(&shape, axis + 1, shape.rank)));
    value *positions = trga_positions(im->model);
    if (positions != NULL) {
        builder_limit_input(positions, shape.dims[axis], true);
    }
    shape.dims[axis] = TRGA_SEQUENCE;
    return reshaped(APPLY(&op_embedding, &(int64_t){NO_PADDING_ID}, NULL, positions, table), shape);
}

static value *slice_axis(step *s, value *x, const bounds at[PROBES]) {
    const bounds *b = &at[0];
    int64_t ends[PROBES];
    bool fixed_start = true;
    bool fixed_end = true;
    for (int probe = 0; probe < PROBES; probe++) {
        ends[probe] = at[probe].end;
        fixed_start &=
            at[probe].start == b->start && at[probe].step == b->step && at[probe].axis == b->axis;
        fixed_end &= at[probe].end == b->end;
    }
    int64_t length = x->type.shape.dims[b->axis];
    int64_t end = 0;
    bool from_first = fixed_start && b->start == 0 && b->step == 1;
    bool fits = !fixed_end && fit_dim(&end, ends);
    bool is_fixed_batch = length == TRGA_BATCH && b->end == s->im->fixed_batch && b->end > 0;
    if (from_first && (fixed_end ? b->end >= INT32_MAX || is_fixed_batch : fits && end == length)) {
        return x;
    }
    if (from_first && fits && end == TRGA_SEQUENCE) {
        return first_positions(s->im, x, b->axis);
    }
    return fixed_start && fixed_end
               ? trga_slice(x, b->axis, b->start, b->end, b->step)
               : REFUSE_STEP(s, "its bounds must be fixed, or from 0 to the sequence's length");
}

static value *build_slice(step *s) {
    value *x = value_of(s->im, s->in[0]);
    for (int i = 0, count = 1; usable(x) && i < count; i++) {
        bounds at[PROBES];
        for (int probe = 0; probe < PROBES; probe++) {
            if (!step_check(s, read_bounds(&at[probe], &count, s, i, x->type.shape.rank, probe))) {
                return NULL;
            }
        }
        x = slice_axis(s, x, at);
    }
    return x;
}

/* ---- Split ---- */

static trga_status piece_length(int64_t *length, const step *s, int index, int64_t total) {
    const term *given = operand(s, 1);
    if (given != NULL && (!given->is_known || given->varies || given->doubtful)) {
        return UNSUPPORTED("the lengths must be constants");
    }
    const numbers *lengths = given != NULL ? &given->at[0] : NULL;
    *length = lengths == NULL            ? (step_is(s, "Split") ? ceil_div(total, s->out_count) : 1)
              : lengths->shape.rank == 0 ? whole(lengths->data[0])
              : index < shape_elements(&lengths->shape) ? whole(lengths->data[index])
                                                        : -1;
    return *length >= 0 && index < MOST_PIECES && total >= 0
               ? TRGA_OK
               : UNSUPPORTED("it must cut a fixed length into at most %d pieces", MOST_PIECES);
}

static value *build_split(step *s) {
    int axis = 0;
    value *x = value_of(s->im, s->in[0]);
    if (!usable(x) ||
        !step_check(s, read_axis(&axis, onnx_integer(s->node, "axis", 0), x->type.shape.rank))) {
        return NULL;
    }
    term *list = s->out[0];
    bool is_list = step_is(s, "SplitToSequence");
    bool squeezes = is_list && operand(s, 1) == NULL && onnx_integer(s->node, "keepdims", 1) == 0;
    int64_t total = x->type.shape.dims[axis];
    int64_t start = 0;
    for (int i = 0; is_list ? start != total : i < s->out_count; i++) {
        int64_t length = 0;
        value **piece = is_list ? arena_append(&s->im->memory, &list->pieces, &list->piece_count,
                                               sizeof(value *))
                                : &s->out[i]->value;
        if (!step_check(s,
                        piece != NULL ? piece_length(&length, s, i, total) : TRGA_ERROR_MEMORY)) {
            return NULL;
        }
        length = min_i64(length, total - start);
        *piece = trga_slice(x, axis, start, start + length, 1);
        *piece = squeezes ? reshaped(*piece, shape_without(&x->type.shape, axis)) : *piece;
        start += length;
    }
    return list->value;
}

static trga_status read_index(int64_t *index, double given, int64_t length) {
    *index = whole(given) + (given < 0 ? length : 0);
    return *index >= 0 && *index < length
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "an index, %g, is out of range", given);
}

static value *build_sequence_at(step *s) {
    double given = 0;
    int64_t index = 0;
    if (!is_scalar(&given, s->in[1])) {
        return REFUSE_STEP(s, "the position must be a constant");
    }
    return step_check(s, read_index(&index, given, s->in[0]->piece_count)) ? s->in[0]->pieces[index]
                                                                           : NULL;
}

/* ---- Gather ---- */

/* That of `x` with `inner` in place of its axes from `first` to `end`. */
static trga_status splice(trga_shape *y, const trga_shape *x, int first, int end,
                          const trga_shape *inner) {
    if (x->rank - (end - first) + inner->rank > TRGA_MAX_RANK) {
        return UNSUPPORTED("its result has over %d dimensions", TRGA_MAX_RANK);
    }
    *y = *x;
    for (int axis = first; axis < end; axis++) {
        *y = shape_without(y, first);
    }
    for (int axis = 0; axis < inner->rank; axis++) {
        *y = shape_with(y, first + axis, inner->dims[axis]);
    }
    return TRGA_OK;
}

static trga_status fold_gather(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    const numbers *indices = &s->in[1]->at[probe];
    trga_shape shape;
    int axis = 0;
    TRY(read_axis(&axis, onnx_integer(s->node, "axis", 0), x->shape.rank));
    TRY(splice(&shape, &x->shape, axis, axis + 1, &indices->shape));
    TRY(numbers_make(y, s->im, shape));
    int64_t run = shape_product(&x->shape, axis + 1, x->shape.rank);
    int64_t picks = shape_elements(&indices->shape);
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        int64_t index = 0;
        TRY(read_index(&index, indices->data[i / run % picks], x->shape.dims[axis]));
        y->data[i] = x->data[(i / run / picks * x->shape.dims[axis] + index) * run + i % run];
    }
    return TRGA_OK;
}

static trga_status fold_gather_elements(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    const numbers *indices = &s->in[1]->at[probe];
    int axis = 0;
    TRY(read_axis(&axis, onnx_integer(s->node, "axis", 0), x->shape.rank));
    bool fits = indices->shape.rank == x->shape.rank;
    for (int other = 0; fits && other < x->shape.rank; other++) {
        fits = other == axis || indices->shape.dims[other] <= x->shape.dims[other];
    }
    TRY(fits ? TRGA_OK : FAIL(TRGA_ERROR_INVALID, "the indices do not fit the data"));
    TRY(numbers_make(y, s->im, indices->shape));
    strides walk = type_strides(&(tensor_type){.shape = x->shape});
    int64_t stride = walk.of[axis];
    walk.of[axis] = 0;
    for (int64_t i = 0, count = shape_elements(&y->shape); i < count; i++) {
        int64_t index = 0;
        TRY(read_index(&index, indices->data[i], x->shape.dims[axis]));
        y->data[i] = x->data[strides_offset(&y->shape, &walk, i) + index * stride];
    }
    return TRGA_OK;
}

static trga_status fold_gather_nd(numbers *y, const step *s, int probe) {
    const numbers *x = &s->in[0]->at[probe];
    const numbers *indices = &s->in[1]->at[probe];
    int last = indices->shape.rank - 1;
    if (last < 0 || indices->shape.dims[last] > x->shape.rank ||
        onnx_integer(s->node, "batch_dims", 0) != 0) {
        return UNSUPPORTED("the indices must fit the data, and `batch_dims` be 0");
    }
    int depth = (int)indices->shape.dims[last];
    trga_shape picks = shape_without(&indices->shape, last);
    trga_shape shape;
    TRY(splice(&shape, &x->shape, 0, depth, &picks));
    TRY(numbers_make(y, s->im, shape));
    int64_t run = shape_product(&x->shape, depth, x->shape.rank);
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        int64_t row = 0;
        for (int axis = 0; axis < depth; axis++) {
            int64_t index = 0;
            TRY(read_index(&index, indices->data[i / run * depth + axis], x->shape.dims[axis]));
            row = row * x->shape.dims[axis] + index;
        }
        y->data[i] = x->data[row * run + i % run];
    }
    return TRGA_OK;
}

/* One slice for each run of indices that follow one another. */
static value *pick_runs(step *s, value *x, int axis, const numbers *indices) {
    value *runs[MOST_PIECES] = {NULL};
    int count = 0;
    int64_t length = x->type.shape.dims[axis];
    int64_t total = shape_elements(&indices->shape);
    for (int64_t i = 0, run = 1; i < total; i += run) {
        int64_t first = whole(indices->data[i]);
        for (run = 1; i + run < total && indices->data[i + run] == indices->data[i] + (double)run &&
                      first + run != 0;) {
            run++;
        }
        if (count == MOST_PIECES) {
            return REFUSE_STEP(s, "its indices are over %d runs", MOST_PIECES);
        }
        if (!dim_is_symbolic(length) &&
            !step_check(
                s, read_index(&first, indices->data[i], length - (first >= 0 ? run - 1 : 0)))) {
            return NULL;
        }
        runs[count++] = trga_slice(x, axis, first, first + run, 1);
    }
    return count == 0   ? REFUSE_STEP(s, "it has no indices")
           : count == 1 ? runs[0]
                        : trga_concat(runs, count, axis);
}

static value *build_embedding(step *s) {
    importer *im = s->im;
    if (im->token_input_count == 0) {
        return REFUSE_STEP(s, "its indices must be constants, or tokens");
    }
    layer l = layer_named(im, im->token_inputs[0]->ids, "embedding", s->in[0]);
    return layer_finish(&l,
                        look_up(im, s->in[1], layer_operand(&l, im, s->in[0], ROLE_LAYER_WEIGHT)));
}

static value *build_gather(step *s) {
    const term *indices = s->in[1];
    trga_shape shape;
    int axis = 0;
    if (!step_check(s, shape_at(&shape, s->in[0], 0)) ||
        !step_check(s, read_axis(&axis, onnx_integer(s->node, "axis", 0), shape.rank))) {
        return NULL;
    }
    if (!indices->is_known || indices->doubtful ||
        (indices->varies && (axis != 0 || shape.rank != 2))) {
        return REFUSE_STEP(s, "its indices must be constants, or pick the rows of a table");
    }
    if (indices->varies) {
        return build_embedding(s);
    }
    value *x = value_of(s->im, s->in[0]);
    return usable(x) && step_check(s, splice(&shape, &x->type.shape, axis, axis + 1,
                                             &indices->at[0].shape))
               ? reshaped(pick_runs(s, x, axis, &indices->at[0]), shape)
               : NULL;
}

const rule index_rules[] = {
    {"Slice", 3, fold_slice, .build = build_slice},
    {"Split", 1, NULL, build_split, .several_outputs = true},
    {"SplitToSequence", 1, .build = build_split},
    {"SequenceAt", 2, .build = build_sequence_at},
    {"Gather", 2, fold_gather, .build = build_gather},
    {"GatherElements", 2, .fold = fold_gather_elements},
    {"GatherND", 2, .fold = fold_gather_nd},
    {0},
};
