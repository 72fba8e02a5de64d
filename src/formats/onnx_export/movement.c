/* The rules of ops that move elements, whose shapes may depend on the inputs'. */
#include "ops/movement.h"

#include "formats/onnx_export/rules.h"

/* `length` may be NULL, for 1. */
static wire *times_symbol(const translator *t, wire *length, wire *symbol, const char *name) {
    if (symbol == NULL) {
        return net_fail(t->net, FAIL(TRGA_ERROR_INVALID,
                                     "an output depends on the length of the %s, which no input "
                                     "has; make the target that has it an input",
                                     name));
    }
    return length != NULL ? NODE(t->net, "Mul", length, symbol) : symbol;
}

/* As a vector of one. */
static wire *length_of(const translator *t, int64_t dim) {
    int64_t factor = dim_resolve(dim, (batch_dims){1, 1});
    wire *length = factor != 1 || !dim_is_symbolic(dim) ? INTEGERS(t->net, factor) : NULL;
    length = dim_has_batch(dim) ? times_symbol(t, length, t->batch, "batch") : length;
    return dim_has_sequence(dim) ? times_symbol(t, length, t->sequence, "sequence") : length;
}

static wire *shape_of(const translator *t, const trga_shape *shape) {
    if (!shape_has_symbols(shape, 0)) {
        return net_integers(t->net, shape->dims, shape->rank);
    }
    wire *lengths[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        lengths[axis] = length_of(t, shape->dims[axis]);
    }
    return with_integer(t->net, net_node(t->net, "Concat", lengths, shape->rank), "axis", 0);
}

/* In Reshape's own terms, 0 keeps the input's dimension and one -1 takes the rest. */
static bool spell_without_symbols(int64_t *dims, const trga_shape *to, const trga_shape *from) {
    int open_count = 0;
    for (int axis = 0; axis < to->rank; axis++) {
        dims[axis] = to->dims[axis];
        if (dims[axis] == 0) {
            return false;
        }
        if (dim_is_symbolic(dims[axis])) {
            bool kept = axis < from->rank && from->dims[axis] == dims[axis];
            dims[axis] = kept ? 0 : -1;
            open_count += !kept;
        }
    }
    return open_count <= 1;
}

wire *translate_reshape(const translator *t, const node *n) {
    const trga_shape *to = output_shape(n, 0);
    int64_t dims[TRGA_MAX_RANK] = {0};
    if (spell_without_symbols(dims, to, input_shape(n, 0))) {
        return NODE(t->net, "Reshape", input_wire(t, n, 0), net_integers(t->net, dims, to->rank));
    }
    wire *y = NODE(t->net, "Reshape", input_wire(t, n, 0), shape_of(t, to));
    return with_integer(t->net, y, "allowzero", 1);
}

wire *translate_expand(const translator *t, const node *n) {
    return NODE(t->net, "Expand", input_wire(t, n, 0), shape_of(t, output_shape(n, 0)));
}

wire *translate_fill(const translator *t, const node *n) {
    const trga_shape *shape = output_shape(n, 0);
    wire *number = net_float(t->net, *(const float *)n->attributes);
    return shape->rank > 0 ? NODE(t->net, "Expand", number, shape_of(t, shape)) : number;
}

wire *translate_permute(const translator *t, const node *n) {
    const permutation *p = n->attributes;
    int64_t order[TRGA_MAX_RANK] = {0};
    for (int axis = 0; axis < output_shape(n, 0)->rank; axis++) {
        order[axis] = p->from[axis];
    }
    return net_transpose(t->net, input_wire(t, n, 0), order, output_shape(n, 0)->rank);
}

wire *translate_slice(const translator *t, const node *n) {
    const slice_attributes *s = n->attributes;
    const int64_t numbers[] = {s->start, s->start + s->count * s->step, s->axis, s->step};
    wire *inputs[1 + COUNT_OF(numbers)] = {input_wire(t, n, 0)};
    for (int i = 0; i < COUNT_OF(numbers); i++) {
        inputs[1 + i] = INTEGERS(t->net, numbers[i]);
    }
    return net_node(t->net, "Slice", inputs, 1 + COUNT_OF(numbers));
}

wire *translate_concat(const translator *t, const node *n) {
    wire **parts = net_allocate(t->net, (size_t)n->input_count, sizeof(wire *));
    if (parts == NULL) {
        return NULL;
    }
    for (int i = 0; i < n->input_count; i++) {
        parts[i] = input_wire(t, n, i);
    }
    wire *y = net_node(t->net, "Concat", parts, n->input_count);
    return with_integer(t->net, y, "axis", *(const int *)n->attributes);
}

wire *translate_range(const translator *t, int64_t dim) {
    wire *end = NODE(t->net, "Squeeze", length_of(t, dim));
    wire *first = net_integer(t->net, 0);
    return NODE(t->net, "Range", first, end, net_integer(t->net, 1));
}

/* Outside generation, and on one device, every count starts from 0. */
wire *translate_count_up(const translator *t, const node *n) {
    return translate_range(t, output_shape(n, 0)->dims[0]);
}
