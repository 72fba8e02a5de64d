/* The builder's graph, and the values that come into it and go out of it. */
#include <math.h>
#include <string.h>

#include "base/utf8.h"
#include "nn/builder.h"
#include "ops/dropout.h"
#include "ops/movement.h"

trga_status trga_graph_create(trga_graph **created) {
    REQUIRE(created);
    TRY(definition_create(created));
    (*created)->graph->definition = *created;
    return TRGA_OK;
}

void trga_graph_free(trga_graph *d) {
    definition_free(d);
}

trga_status trga_graph_status(const trga_graph *d) {
    REQUIRE(d);
    return graph_status(d->graph);
}

trga_shape trga_value_shape(const trga_value *x) {
    return x != NULL ? x->type.shape : TRGA_SCALAR;
}

bool builder_check(const value *x, trga_status status) {
    graph_fail(x->graph, status);
    return status == TRGA_OK;
}

bool builder_axis(int *axis, const value *x, const char *what) {
    int rank = x->type.shape.rank;
    if (*axis < -rank || *axis >= rank) {
        GRAPH_FAIL(x->graph, "%s: %s has no axis %d", what, shape_text(&x->type.shape).chars,
                   *axis);
        return false;
    }
    *axis += *axis < 0 ? rank : 0;
    return true;
}

static bool is_open(const definition *d) {
    return d != NULL && d->graph->error.status == TRGA_OK;
}

/* ---- Ports ---- */

static trga_status check_port(const port *others, int count, const char *name,
                              const trga_shape *shape) {
    for (int i = 0; i < count; i++) {
        if (strcmp(others[i].info.name, name) == 0) {
            return FAIL(TRGA_ERROR_INVALID, "the name is taken");
        }
    }
    TRY(shape_check(shape, true));
    int known_from = shape->rank > 1 && shape->dims[1] == TRGA_SEQUENCE ? 2 : 1;
    if (shape->rank == 0 || shape->dims[0] != TRGA_BATCH || shape_has_symbols(shape, known_from)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its shape is %s, but must have TRGA_BATCH first, and only there; "
                    "TRGA_SEQUENCE may come second",
                    shape_text(shape).chars);
    }
    return TRGA_OK;
}

static port *add_port(definition *d, port **ports, int *count, const char *kind,
                      const trga_tensor_info *info) {
    if (info->name == NULL || info->name[0] == '\0') {
        GRAPH_FAIL(d->graph, "every %s needs a name", kind);
        return NULL;
    }
    trga_status status = check_port(*ports, *count, info->name, &info->shape);
    if (status != TRGA_OK) {
        error_prefix("%s '%s'", kind, info->name);
        graph_fail(d->graph, status);
        return NULL;
    }
    const char *name = arena_copy_string(&d->graph->arena, info->name);
    port *added = name != NULL ? arena_append(&d->graph->arena, ports, count, sizeof(port)) : NULL;
    if (added == NULL) {
        graph_fail(d->graph, TRGA_ERROR_MEMORY);
        return NULL;
    }
    added->info = (trga_tensor_info){name, info->dtype, info->shape, false};
    return added;
}

static value *add_input(definition *d, const trga_tensor_info *info, bool is_target) {
    const char *kind = is_target ? "target" : "input";
    port *added = is_open(d) ? add_port(d, &d->inputs, &d->input_count, kind, info) : NULL;
    if (added == NULL) {
        return NULL;
    }
    if (info->dtype != TRGA_F32 && info->dtype != TRGA_I64) {
        return GRAPH_FAIL(d->graph,
                          "%s '%s' must be F32 or I64; a dataset's fields are converted to that",
                          kind, info->name);
    }
    value *x = graph_source(d->graph, info->name,
                            (tensor_type){.dtype = info->dtype, .shape = info->shape}, SPLIT(0),
                            (home){SLOT_FIRST_PORT + d->input_count - 1, 0});
    added->is_target = is_target;
    added->value = x != NULL ? x->id : NO_VALUE;
    return x;
}

trga_value *trga_input(trga_graph *d, const char *name, trga_dtype dtype, trga_shape shape) {
    return add_input(d, &(trga_tensor_info){name, dtype, shape, false}, false);
}

trga_value *trga_target(trga_graph *d, const char *name, trga_dtype dtype, trga_shape shape) {
    return add_input(d, &(trga_tensor_info){name, dtype, shape, false}, true);
}

void builder_limit_input(const value *x, int64_t count, bool are_ids) {
    while (x->producer != NULL &&
           (x->producer->op == &op_reshape || x->producer->op == &op_permute)) {
        x = x->producer->inputs[0];
    }
    definition *d = x->graph->definition;
    int64_t *limit = NULL;
    if (x->home.slot >= SLOT_FIRST_PORT) {
        port *input = &d->inputs[x->home.slot - SLOT_FIRST_PORT];
        input->has_ids |= are_ids;
        limit = &input->class_count;
    } else if (x->producer != NULL && x->producer->op == &op_count_up) {
        limit = &d->longest_sequence;
    }
    if (limit != NULL && (*limit == 0 || count < *limit)) {
        *limit = count;
    }
}

void trga_output(trga_value *x, const char *name) {
    if (usable(x)) {
        definition *d = x->graph->definition;
        port *added = add_port(d, &d->outputs, &d->output_count, "output",
                               &(trga_tensor_info){name, x->type.dtype, x->type.shape, false});
        if (added != NULL) {
            added->value = x->id;
        }
    }
}

void trga_loss(trga_value *x) {
    if (!usable(x)) {
        return;
    }
    definition *d = x->graph->definition;
    int64_t elements = 0;
    if (d->loss != NO_VALUE) {
        GRAPH_FAIL(x->graph, "the graph has a loss already; add the two, and call trga_loss once");
    } else if (!shape_symbolic_product(&elements, &x->type.shape, 0, x->type.shape.rank) ||
               elements != 1 || x->type.dtype != TRGA_F32) {
        GRAPH_FAIL(x->graph, "the loss is %s %s, but must be one F32 number; take its trga_mean",
                   trga_dtype_name(x->type.dtype), shape_text(&x->type.shape).chars);
    } else {
        x = emit_reshape(x, &TRGA_SCALAR);
        d->loss = x != NULL ? x->id : NO_VALUE;
    }
}

/* ---- Parameters and constants ---- */

static value *add_variable(definition *d, variable **variables, int *count,
                           const variable *wanted) {
    graph *g = d->graph;
    tensor_type type = {TRGA_F32, parameter_layout(&wanted->info.shape), wanted->info.shape};
    value *x = graph_source(g, wanted->info.name, type, REPLICATED,
                            (home){SLOT_PARAMETERS, d->variable_bytes});
    variable *added =
        x != NULL ? arena_append(&g->arena, variables, count, sizeof(variable)) : NULL;
    if (added == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    *added = *wanted;
    added->info.name = x->name;
    added->value = x->id;
    added->storage = TRGA_F32;
    d->variable_bytes += type_aligned_bytes(&type);
    if (d->variable_bytes > SHAPE_MAX_ELEMENTS * sizeof(float)) {
        return graph_fail(g, FAIL(TRGA_ERROR_MEMORY, "the model is too large for any memory"));
    }
    return x;
}

value *builder_parameter(definition *d, const variable *wanted) {
    const trga_tensor_info *info = &wanted->info;
    bool can_be_saved = utf8_is_valid(info->name) && strcmp(info->name, "__metadata__") != 0;
    trga_status status =
        can_be_saved
            ? shape_check(&info->shape, false)
            : FAIL(TRGA_ERROR_INVALID, "a name must be UTF-8, and not __metadata__, to be saved");
    if (status != TRGA_OK) {
        error_prefix("parameter '%s'", info->name);
        return graph_fail(d->graph, status);
    }
    int index = definition_find_parameter(d, info->name);
    if (index >= 0) {
        const variable *existing = &d->parameters[index];
        if (!shape_equal(&existing->info.shape, &info->shape)) {
            return GRAPH_FAIL(d->graph, "parameter '%s' is %s, and cannot be used again as %s",
                              info->name, shape_text(&existing->info.shape).chars,
                              shape_text(&info->shape).chars);
        }
        return d->graph->values[existing->value];
    }
    value *x = add_variable(d, &d->parameters, &d->parameter_count, wanted);
    if (x != NULL) {
        x->trainable = !info->is_statistic;
    }
    return x;
}

trga_value *trga_parameter(trga_graph *d, const char *name, trga_shape shape, trga_init init,
                           double scale) {
    if (!is_open(d)) {
        return NULL;
    }
    if (name == NULL || name[0] == '\0') {
        return GRAPH_FAIL(d->graph, "every parameter needs a name");
    }
    if ((unsigned)init > TRGA_INIT_NORMAL || !isfinite(scale)) {
        return GRAPH_FAIL(d->graph, "parameter '%s' needs a trga_init and a finite scale", name);
    }
    return builder_parameter(
        d, &(variable){.info = {name, TRGA_F32, shape, false}, .init = init, .scale = scale});
}

trga_value *trga_scalar(trga_graph *d, double number) {
    return is_open(d) ? emit_scalar(d->graph, number) : NULL;
}

trga_value *trga_constant(trga_graph *d, trga_shape shape, const float *data) {
    if (!is_open(d)) {
        return NULL;
    }
    trga_status status =
        data != NULL ? shape_check(&shape, false) : FAIL(TRGA_ERROR_INVALID, "`data` is NULL");
    if (status != TRGA_OK) {
        error_prefix("constant");
        return graph_fail(d->graph, status);
    }
    variable wanted = {.info = {"constant", TRGA_F32, shape, false}};
    wanted.data = arena_copy(&d->graph->arena, data, (size_t)shape_elements(&shape), sizeof(float));
    return wanted.data != NULL ? add_variable(d, &d->constants, &d->constant_count, &wanted)
                               : graph_fail(d->graph, TRGA_ERROR_MEMORY);
}

trga_value *trga_positions(trga_graph *d) {
    return is_open(d) ? APPLY(&op_count_up, NULL, &TRGA_SHAPE(TRGA_SEQUENCE),
                              PIECE_FIELD(d->graph, first_position, TRGA_I64))
                      : NULL;
}
