/* Works known terms out at the probes. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "formats/onnx/importer.h"

enum { MOST_NUMBERS = 1 << 26 };

/* No two products of powers of the batch and the length are in proportion over these. */
const batch_dims probe_sizes[PROBES] = {{2, LONGEST_PROBE}, {3, 7}, {5, 4}};

trga_status numbers_make(numbers *made, importer *im, trga_shape shape) {
    TRY(shape_check(&shape, false));
    if ((im->numbers_made += shape_elements(&shape)) > MOST_NUMBERS) {
        return UNSUPPORTED("the model's constants have over %d elements", MOST_NUMBERS);
    }
    *made = (numbers){shape,
                      arena_allocate(&im->memory, (size_t)shape_elements(&shape), sizeof(double))};
    return made->data != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

trga_status numbers_read(numbers *made, importer *im, const onnx_tensor *tensor) {
    trga_shape shape;
    TRY(onnx_tensor_shape(&shape, tensor));
    TRY(numbers_make(made, im, shape));
    return onnx_tensor_read(made->data, shape_elements(&shape), tensor);
}

double number_at(const numbers *n, const trga_shape *shape, int64_t index) {
    int64_t at = 0;
    int64_t stride = 1;
    for (int back = 1; back <= n->shape.rank; back++) {
        int64_t length = shape->dims[shape->rank - back];
        int64_t own = n->shape.dims[n->shape.rank - back];
        at += own > 1 ? index % length * stride : 0;
        index /= length;
        stride *= own;
    }
    return n->data[at];
}

int64_t whole(double number) {
    const double most = 0x1p62;
    return isnan(number) ? 0 : (int64_t)fmin(fmax(number, -most), most);
}

bool is_uniform(double *number, const term *t) {
    if (!t->is_known || t->doubtful || shape_elements(&t->at[0].shape) == 0) {
        return false;
    }
    *number = t->at[0].data[0];
    for (int probe = 0; probe < (t->varies ? PROBES : 1); probe++) {
        for (int64_t i = 0, count = shape_elements(&t->at[probe].shape); i < count; i++) {
            if (t->at[probe].data[i] != *number) {
                return false;
            }
        }
    }
    return true;
}

bool is_scalar(double *number, const term *t) {
    return t != NULL && t->is_known && !t->varies && shape_elements(&t->at[0].shape) == 1 &&
           is_uniform(number, t);
}

trga_status read_list(trga_shape *list, const step *s, int index, const char *attribute,
                      int probe) {
    const term *t = operand(s, index);
    const onnx_attribute *a = attribute != NULL ? onnx_find_attribute(s->node, attribute) : NULL;
    if (t != NULL && (!t->is_known || t->doubtful)) {
        return UNSUPPORTED("its input '%.100s' must follow from the shapes alone", t->name);
    }
    int64_t count = t != NULL   ? shape_elements(&t->at[probe].shape)
                    : a != NULL ? (int64_t)a->n_ints
                                : -1;
    if (count > TRGA_MAX_RANK) {
        return UNSUPPORTED("it has a list of over %d numbers", TRGA_MAX_RANK);
    }
    *list = (trga_shape){.rank = (int)count};
    for (int i = 0; i < count; i++) {
        list->dims[i] = whole(t != NULL ? t->at[probe].data[i] : (double)a->ints[i]);
    }
    return TRGA_OK;
}

trga_status read_axis(int *axis, int64_t given, int rank) {
    if (given < -rank || given >= rank) {
        return FAIL(TRGA_ERROR_INVALID, "an axis is beyond the %d that there are", rank);
    }
    *axis = (int)(given < 0 ? given + rank : given);
    return TRGA_OK;
}

static bool reads_elements(const step *s, int input) {
    return !s->rule->reads_shape && !gives_only_a_type(s, input);
}

/* ---- What the probes cannot show ---- */

static bool shape_varies(const term *t) {
    for (int probe = 1; probe < PROBES; probe++) {
        if (!shape_equal(&t->at[probe].shape, &t->at[0].shape)) {
            return true;
        }
    }
    return false;
}

/* Whether it is fixed, and has a number at which something might change beyond the probes. */
static bool has_threshold(const term *t) {
    for (int64_t i = 0; t != NULL && !t->varies && i < shape_elements(&t->at[0].shape); i++) {
        double size = fabs(t->at[0].data[i]);
        if (size != 0 && size != 1) {
            return true;
        }
    }
    return false;
}

static bool has_any_threshold(const step *s) {
    bool found = false;
    for (int i = 0; i < s->in_count; i++) {
        found |= has_threshold(s->in[i]);
    }
    return found;
}

/* A slice to the end has a number that no size reaches. */
static bool has_bound(const term *t) {
    double only = 0;
    return !(is_scalar(&only, t) && fabs(only) >= INT32_MAX) && has_threshold(t);
}

static bool is_equal_to(const step *s, double number) {
    const term *t = step_is(s, "Equal") ? operand(s, 1) : NULL;
    double other = 0;
    return t != NULL && !t->varies && is_uniform(&other, t) && other == number;
}

static bool scales(const step *s) {
    bool is_linear = step_is(s, "Add") || step_is(s, "Sub") || step_is(s, "Mul") ||
                     step_is(s, "Neg") || step_is(s, "Range");
    return is_linear ? has_any_threshold(s)
                     : s->rule->scalar != NULL && !s->rule->compares && !s->rule->gives_truth;
}

/* Ids may be moved, and compared with 0. */
static bool works_on_ids(const step *s) {
    for (int i = 0; i < s->in_count; i++) {
        bool is_moved = i == 0 && s->rule->scalar == NULL && !step_is(s, "Where");
        if (s->in[i] != NULL && s->in[i]->has_ids && !is_moved && !step_is(s, "CastLike") &&
            !is_equal_to(s, 0)) {
            return true;
        }
    }
    return false;
}

static bool leaves_remainder(const step *s) {
    for (int probe = 0; probe < PROBES; probe++) {
        const trga_shape *shape = &s->out[0]->at[probe].shape;
        for (int64_t i = 0; i < shape_elements(shape); i++) {
            if (fmod(number_at(&s->in[0]->at[probe], shape, i),
                     number_at(&s->in[1]->at[probe], shape, i)) != 0) {
                return true;
            }
        }
    }
    return false;
}

/* Whether a corner of it shows its rule: it is uniform, counts up, or is a triangle of ones. */
static bool is_regular(const numbers *n) {
    int64_t columns = n->shape.rank > 0 ? n->shape.dims[n->shape.rank - 1] : 1;
    bool uniform = true;
    bool counts = true;
    bool triangle = true;
    for (int64_t i = 0, count = shape_elements(&n->shape); i < count; i++) {
        uniform &= n->data[i] == n->data[0];
        counts &= n->data[i] == (double)(i % columns);
        triangle &= n->data[i] == (i % columns <= i / columns % columns);
    }
    return uniform || counts || triangle;
}

static bool picks_from_constant(const step *s) {
    bool picks = step_is(s, "Slice") || strncmp(s->node->op_type, "Gather", strlen("Gather")) == 0;
    bool varies = false;
    for (int i = 1; i < s->in_count; i++) {
        varies |= s->in[i] != NULL && s->in[i]->varies;
    }
    return picks && varies && !s->in[0]->varies && !is_regular(&s->in[0]->at[0]);
}

/* Of a step with an input that varies. */
static bool is_doubtful(const step *s) {
    if (works_on_ids(s)) {
        return true;
    }
    if (s->rule->compares) { /* but an exporter looks for -1 in any shape */
        return has_any_threshold(s) ||
               (s->out[0]->is_scaled && (shape_varies(s->out[0]) || !is_equal_to(s, -1)));
    }
    if (step_is(s, "Div") && !dtype_is_float(s->out[0]->dtype)) {
        return leaves_remainder(s);
    }
    if (step_is(s, "Slice") && shape_varies(s->in[0])) {
        return has_bound(s->in[1]) || has_bound(s->in[2]) || s->out[0]->is_scaled;
    }
    if (step_is(s, "Cast") || step_is(s, "CastLike")) { /* which may round */
        return s->in[0]->is_scaled &&
               (s->out[0]->dtype == TRGA_BOOL ||
                (dtype_is_float(s->in[0]->dtype) && !dtype_is_float(s->out[0]->dtype)));
    }
    return step_is(s, "Floor") || step_is(s, "Ceil") || step_is(s, "Mod") ||
           picks_from_constant(s) ||
           (step_is(s, "Trilu") && (has_threshold(operand(s, 1)) || s->out[0]->is_scaled));
}

/* Passes on the marks of the inputs whose elements the step reads. */
static void mark_result(const step *s) {
    term *y = s->out[0];
    bool varies = false;
    for (int i = 0; i < s->in_count; i++) {
        const term *x = s->in[i];
        bool is_read = x != NULL && reads_elements(s, i);
        varies |= is_read && x->varies;
        y->is_scaled |= is_read && x->is_scaled && (i == 0 || s->rule->shape == NULL);
        y->has_ids |= is_read && x->has_ids && y->dtype != TRGA_BOOL;
        y->doubtful |= x != NULL && x->doubtful;
    }
    y->is_scaled |= varies && scales(s);
    y->doubtful |= varies && is_doubtful(s);
    y->is_scaled &= y->dtype != TRGA_BOOL;
}

/* ---- Folding ---- */

bool can_fold(const step *s) {
    bool known = s->rule->fold != NULL;
    for (int i = 0; known && i < s->in_count; i++) {
        known = s->in[i] == NULL || s->in[i]->is_known || !reads_elements(s, i);
    }
    return known;
}

static trga_dtype result_type(const step *s) {
    const onnx_attribute *given = onnx_find_attribute(s->node, "value");
    if (s->rule->gives_truth || s->rule->reads_shape) {
        return s->rule->gives_truth ? TRGA_BOOL : TRGA_I64;
    }
    if (step_is(s, "Constant") || step_is(s, "ConstantOfShape")) {
        return given != NULL && given->t != NULL ? onnx_dtype(given->t->data_type)
               : onnx_find_attribute(s->node, "value_int") != NULL ||
                       onnx_find_attribute(s->node, "value_ints") != NULL
                   ? TRGA_I64
                   : TRGA_F32;
    }
    const term *like = operand(s, step_is(s, "Where") || step_is(s, "CastLike"));
    return step_is(s, "Cast") || like == NULL ? onnx_dtype(onnx_integer(s->node, "to", 0))
                                              : like->dtype;
}

/* Halves are left as floats, as they are in the graph. */
static void round_to_type(numbers *n, trga_dtype dtype) {
    for (int64_t i = 0, count = shape_elements(&n->shape); dtype != TRGA_F64 && i < count; i++) {
        double x = n->data[i];
        n->data[i] = dtype == TRGA_BOOL ? x != 0 : dtype_is_float(dtype) ? (float)x : trunc(x);
    }
}

static bool numbers_equal(const numbers *a, const numbers *b) {
    return shape_equal(&a->shape, &b->shape) &&
           memcmp((const char *)a->data, (const char *)b->data,
                  (size_t)shape_elements(&a->shape) * sizeof(double)) == 0;
}

trga_status fold_step(step *s) {
    term *y = s->out[0];
    bool may_vary = s->rule->reads_shape;
    for (int i = 0; i < s->in_count; i++) {
        may_vary |= s->in[i] != NULL && s->in[i]->varies;
    }
    if ((y->dtype = result_type(s)) == TRGA_SAME_DTYPE) {
        return UNSUPPORTED("its result is of a type that triga lacks");
    }
    for (int probe = 0; probe < PROBES; probe++) {
        y->at[probe] = y->at[0];
        if (probe == 0 || may_vary) {
            TRY(s->rule->fold(&y->at[probe], s, probe));
            round_to_type(&y->at[probe], y->dtype);
            y->varies |= !numbers_equal(&y->at[probe], &y->at[0]);
        }
    }
    mark_result(s);
    y->is_known = true;
    return TRGA_OK;
}
