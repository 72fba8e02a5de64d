/* Makes terms values of the graph: parameters, and known terms by what they are at the probes. */
#include <string.h>

#include "formats/onnx/importer.h"
#include "ops/embedding.h"
#include "ops/movement.h"

/* ---- Shapes ---- */

static trga_status parameter_shape(trga_shape *shape, const term *t) {
    TRY(onnx_tensor_shape(shape, t->parameter->stored));
    *shape = t->parameter != t ? TRGA_SHAPE(shape->dims[1], shape->dims[0]) : *shape;
    return TRGA_OK;
}

trga_status shape_at(trga_shape *shape, const term *t, int probe) {
    if (t->is_known || t->parameter != NULL) {
        *shape = t->at[probe].shape;
        return t->is_known ? TRGA_OK : parameter_shape(shape, t);
    }
    if (t->value == NULL) {
        return UNSUPPORTED("its input '%.100s' is not a tensor that triga makes", t->name);
    }
    *shape = shape_resolve(&t->value->type.shape, probe_sizes[probe]);
    return shape_check(shape, false);
}

bool fit_dim(int64_t *dim, const int64_t lengths[PROBES]) {
    int64_t units[] = {1, TRGA_BATCH, TRGA_SEQUENCE, 0};
    (void)dim_multiply(&units[3], TRGA_BATCH, TRGA_SEQUENCE);
    for (int i = 0; i < COUNT_OF(units) && lengths[0] >= 0; i++) {
        bool fits = dim_multiply(dim, units[i], lengths[0] / dim_resolve(units[i], probe_sizes[0]));
        for (int probe = 0; fits && probe < PROBES; probe++) {
            fits = dim_resolve(*dim, probe_sizes[probe]) == lengths[probe];
        }
        if (fits) {
            return true;
        }
    }
    return false;
}

trga_status fit_shape(trga_shape *shape, const trga_shape at[PROBES]) {
    *shape = at[0];
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t lengths[PROBES];
        for (int probe = 0; probe < PROBES; probe++) {
            lengths[probe] = at[probe].rank == shape->rank ? at[probe].dims[axis] : -1;
        }
        if (!fit_dim(&shape->dims[axis], lengths)) {
            return UNSUPPORTED("dimension %d of a result is neither fixed nor a multiple of the "
                               "batch or the sequence",
                               axis);
        }
    }
    return shape_check(shape, true);
}

static bool known_shape(trga_shape *shape, importer *im, const term *t) {
    trga_shape at[PROBES];
    for (int probe = 0; probe < PROBES; probe++) {
        at[probe] = t->at[probe].shape;
    }
    graph_fail(im->graph, fit_shape(shape, at));
    return im->graph->error.status == TRGA_OK;
}

/* ---- Moves that cancel ---- */

value *permuted(value *x, const int *order) {
    if (x == NULL) {
        return NULL;
    }
    const permutation *before = made_by(x, &op_permute) != NULL ? x->producer->attributes : NULL;
    permutation both = {{0}};
    bool moves = false;
    for (int axis = 0; axis < x->type.shape.rank; axis++) {
        both.from[axis] = before != NULL ? before->from[order[axis]] : order[axis];
        moves |= both.from[axis] != axis;
    }
    x = before != NULL ? x->producer->inputs[0] : x;
    return moves ? APPLY(&op_permute, &both, NULL, x) : x;
}

/* The stack of matrices that was flattened and transposed to make `x`, if `shape` restores it. */
static value *transposed_stack(const value *x, const trga_shape *shape) {
    if (made_by(x, &op_permute) == NULL || x->type.shape.rank != 3 || shape->rank != 4 ||
        made_by(x->producer->inputs[0], &op_reshape) == NULL) {
        return NULL;
    }
    const permutation *order = x->producer->attributes;
    const int64_t *dims = shape->dims;
    value *stack = x->producer->inputs[0]->producer->inputs[0];
    return order->from[0] == 0 && order->from[1] == 2 && x->type.shape.dims[1] == dims[2] &&
                   x->type.shape.dims[2] == dims[3] &&
                   shape_equal(&stack->type.shape, &TRGA_SHAPE(dims[0], dims[1], dims[3], dims[2]))
               ? stack
               : NULL;
}

value *reshaped(value *x, trga_shape shape) {
    if (x == NULL) {
        return NULL;
    }
    value *stack = transposed_stack(x, &shape);
    if (stack != NULL) {
        return permuted(stack, (const int[TRGA_MAX_RANK]){0, 1, 3, 2});
    }
    return emit_reshape(made_by(x, &op_reshape) != NULL ? x->producer->inputs[0] : x, &shape);
}

/* ---- Parameters ---- */

static bool is_in_head(const importer *im, const char *name) {
    const char *head = im->sizes->head;
    return head != NULL && (strcmp(name, path_format("%s.weight", head).chars) == 0 ||
                            strcmp(name, path_format("%s.bias", head).chars) == 0);
}

/* Only a new head keeps the initial values that it is given here. */
static value *declare(layer *l, importer *im, const term *t, variable_role role) {
    trga_shape shape;
    graph_fail(im->graph, onnx_tensor_shape(&shape, t->stored));
    if (im->graph->error.status != TRGA_OK) {
        return NULL;
    }
    shape.dims[0] = is_in_head(im, t->name) ? im->sizes->outputs : shape.dims[0];
    double fan_in = role == ROLE_LAYER_WEIGHT ? (double)shape_product(&shape, 1, shape.rank) : 0;
    variable wanted = layer_usual(role, shape, fan_in);
    wanted.info.name = t->name;
    wanted.info.dtype = TRGA_F32;
    return l != NULL ? layer_adopt(l, &wanted) : builder_parameter(im->model, &wanted);
}

value *layer_operand(layer *l, importer *im, term *t, variable_role role) {
    return t->parameter == t ? declare(l, im, t, role) : value_of(im, t);
}

layer layer_named(importer *im, const value *x, const char *kind, const term *weight) {
    static const char ending[] = ".weight";
    char *name =
        arena_copy_string(&im->memory, weight->parameter != NULL ? weight->parameter->name : "");
    size_t length = name != NULL ? strlen(name) : 0;
    if (length > strlen(ending) && strcmp(name + length - strlen(ending), ending) == 0) {
        name[length - strlen(ending)] = '\0';
    }
    return layer_start(x, kind, name);
}

/* ---- Known terms ---- */

/* The shape of the term's [batch] or [batch, sequence] part, with 1 for what it is repeated along.
 * Returns false if it has no such part. */
static bool symbolic_part(trga_shape *part, const trga_shape *shape, int sequence_axis,
                          bool with_batch) {
    for (int axis = 0; axis < shape->rank; axis++) {
        part->dims[axis] =
            axis == sequence_axis || (axis == 0 && with_batch) ? shape->dims[axis] : 1;
    }
    part->rank = shape->rank;
    return sequence_axis >= 0 && shape->dims[sequence_axis] == TRGA_SEQUENCE &&
           (!with_batch || shape->dims[0] == TRGA_BATCH);
}

static int last_sequence_axis(const trga_shape *shape) {
    int axis = shape->rank - 1;
    while (axis >= 0 && !dim_has_sequence(shape->dims[axis])) {
        axis--;
    }
    return axis;
}

/* Whether each element is that of `source`, or with none its position, when that is given the shape
 * `part` and broadcast. With `table`, it is that entry instead. */
static bool follows(const term *t, const term *source, const trga_shape *part,
                    const double *table) {
    double positions[LONGEST_PROBE];
    for (int i = 0; i < LONGEST_PROBE; i++) {
        positions[i] = i;
    }
    for (int probe = 0; probe < PROBES; probe++) {
        const numbers *own = &t->at[probe];
        numbers spread = {shape_resolve(part, probe_sizes[probe]),
                          source != NULL ? source->at[probe].data : positions};
        for (int64_t i = 0; i < shape_elements(&own->shape); i++) {
            double entry = number_at(&spread, &own->shape, i);
            if (table != NULL ? entry > 1 || own->data[i] != table[(int)entry]
                              : own->data[i] != entry) {
                return false;
            }
        }
    }
    return !t->doubtful;
}

static value *rows_of(value *table, value *ids, trga_shape part) {
    if (!usable(table) || !usable(ids)) {
        return NULL;
    }
    builder_limit_input(ids, table->type.shape.dims[0], true);
    value *rows = APPLY(&op_embedding, &(int64_t){NO_PADDING_ID}, NULL, ids, table);
    return reshaped(rows, shape_with(&part, part.rank, table->type.shape.dims[1]));
}

static value *unrecognized(importer *im, const term *t) {
    return graph_fail(im->graph,
                      UNSUPPORTED("'%.100s' is made from sizes or ids in a way that triga does not "
                                  "know: it is not an input, the positions, a mask or a constant",
                                  t->name));
}

value *look_up(importer *im, const term *ids, value *table) {
    trga_shape shape;
    trga_shape part;
    double only = 0;
    if (!usable(table) || !known_shape(&shape, im, ids) || shape.rank == TRGA_MAX_RANK) {
        return unrecognized(im, ids);
    }
    trga_shape result = shape_with(&shape, shape.rank, table->type.shape.dims[1]);
    int axis = last_sequence_axis(&shape);
    for (int i = 0; i < im->token_input_count && symbolic_part(&part, &shape, axis, true); i++) {
        if (follows(ids, im->token_inputs[i], &part, NULL)) {
            return emit_expand(rows_of(table, im->token_inputs[i]->ids, part), &result);
        }
    }
    if (symbolic_part(&part, &shape, axis, false) && follows(ids, NULL, &part, NULL)) {
        return emit_expand(rows_of(table, trga_positions(im->model), part), &result);
    }
    if (is_uniform(&only, ids) && only >= 0 && only < (double)table->type.shape.dims[0]) {
        value *row = trga_slice(table, 0, whole(only), whole(only) + 1, 1);
        return emit_expand(reshaped(row, TRGA_SHAPE(table->type.shape.dims[1])), &result);
    }
    return unrecognized(im, ids);
}

/* A function of an input of zeros and ones is a table of two rows. The probes have a 1 first, and a
 * 0 somewhere. */
static value *from_mask(importer *im, const term *t, const trga_shape *shape) {
    trga_shape part;
    double table[] = {t->at[0].data[0], t->at[0].data[0]};
    for (int64_t i = 0; table[0] == table[1] && i < shape_elements(&t->at[0].shape); i++) {
        table[0] = t->at[0].data[i];
    }
    bool fits =
        shape->rank < TRGA_MAX_RANK && symbolic_part(&part, shape, last_sequence_axis(shape), true);
    for (int i = 0; fits && i < im->token_input_count; i++) {
        if (follows(t, im->token_inputs[i], &part, table)) {
            value *both = trga_constant(im->model, TRGA_SHAPE(2, 1),
                                        (const float[]){(float)table[0], (float)table[1]});
            return emit_expand(reshaped(rows_of(both, im->token_inputs[i]->ids, part), part),
                               shape);
        }
    }
    return unrecognized(im, t);
}

static value *from_known(importer *im, const term *t) {
    trga_shape shape;
    double only = 0;
    if (!known_shape(&shape, im, t)) {
        return NULL;
    }
    if (is_uniform(&only, t)) {
        return emit_expand(emit_scalar(im->graph, only), &shape);
    }
    int64_t count = shape_elements(&t->at[0].shape);
    if (t->varies || t->doubtful) {
        return count > 0 ? from_mask(im, t, &shape) : unrecognized(im, t);
    }
    float *floats = arena_allocate(&im->memory, (size_t)count, sizeof(float));
    for (int64_t i = 0; floats != NULL && i < count; i++) {
        floats[i] = (float)t->at[0].data[i];
    }
    return floats != NULL ? trga_constant(im->model, shape, floats)
                          : graph_fail(im->graph, TRGA_ERROR_MEMORY);
}

value *value_of(importer *im, term *t) {
    if (t->value == NULL && t->parameter != NULL) {
        value *x = declare(NULL, im, t->parameter, ROLE_OTHER);
        t->value = t->parameter != t ? emit_transpose(x, 0, 1) : x;
    } else if (t->value == NULL && t->is_known) {
        t->value = from_known(im, t);
    } else if (t->value == NULL) {
        graph_fail(im->graph, UNSUPPORTED("'%.100s' is not a tensor that triga makes", t->name));
    }
    return t->value;
}
