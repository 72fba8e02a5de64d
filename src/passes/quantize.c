#include "passes/quantize.h"

#include <string.h>

#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/integer.h"
#include "ops/movement.h"
#include "ops/packed.h"

typedef struct quantizer {
    definition *model;
    graph *graph;
    int float_parameters; /* how many the model had */
    const bool *in_float;

    /* By the ids of the values that it had. */
    activation_point *points;
    value **scales;
    value **rounded;
} quantizer;

/* Takes `name`, which may be NULL. */
static value *add_scale(const quantizer *q, char *name, trga_shape shape) {
    definition *d = q->model;
    tensor_type type = {TRGA_F32, parameter_layout(&shape), shape};
    value *scale = name != NULL
                       ? graph_source(q->graph, name, type, REPLICATED, (home){SLOT_PARAMETERS, 0})
                       : graph_fail(q->graph, TRGA_ERROR_MEMORY);
    if (scale != NULL && definition_find_parameter(d, name) >= 0) {
        scale = GRAPH_FAIL(q->graph, "a scale needs the name '%s', which a parameter has", name);
    }
    if (scale != NULL) {
        d->parameters[d->parameter_count++] =
            (variable){.info = {scale->name, TRGA_F32, shape, true},
                       .value = scale->id,
                       .init = TRGA_INIT_CONSTANT,
                       .scale = 1,
                       .is_scale = true};
    }
    memory_free(name);
    return scale;
}

/* ---- Weights ---- */

static bool is_chosen(const quantizer *q, int weight) {
    return weight >= 0 && (q->in_float == NULL || !q->in_float[weight]);
}

/* A weight's scales go by the output channels of its first use. */
static void choose_weight(const quantizer *q, const node *n, int weight) {
    variable *v = &q->model->parameters[weight];
    if (v->scaled_axis > 0) {
        return;
    }
    int axis = weight_column_axis(n);
    v->scaled_axis = 1 + axis;
    if (q->model->quantization == QUANTIZATION_AWARE) {
        return;
    }
    trga_shape shape = v->info.shape;
    for (int other = 0; other < shape.rank; other++) {
        shape.dims[other] = other == axis ? shape.dims[axis] : 1;
    }
    q->scales[v->value] = add_scale(q, memory_format("%s_scale", v->info.name), shape);
    v->scales = q->model->parameter_count;
    v->info.dtype = n->inputs[1]->type.dtype = TRGA_I8;
    n->inputs[1]->trainable = false;
}

/* Made for each use, so that every stage of a pipeline has the parameter itself. */
static value *weight_on_grid(const quantizer *q, value *weight, int axis) {
    if (q->model->quantization != QUANTIZATION_AWARE) {
        return emit_binary(&op_mul, APPLY(&op_to_float, &(int){0}, NULL, weight),
                           q->scales[weight->id]);
    }
    value *rows = emit_transpose(APPLY(&op_detach, NULL, NULL, weight), 0, axis);
    value *scales = APPLY(&op_row_scales, &(int){SIGNED_ZERO}, NULL, rows);
    return emit_fake_quantize(weight, emit_transpose(scales, 0, axis), SIGNED_ZERO);
}

/* ---- Activations ---- */

static char *point_name(const quantizer *q, const activation_point *p) {
    static const char ending[] = "weight";
    const char *weight = q->model->parameters[p->weight - 1].info.name;
    int length = (int)strlen(weight) - (int)strlen(ending);
    bool is_layers = length >= 0 && strcmp(weight + length, ending) == 0;
    const char *side = p->is_output ? "output" : "input";
    char *name = is_layers ? memory_format("%.*s%s_scale", length, weight, side)
                           : memory_format("%s_%s_scale", weight, side);
    char *first = name;
    for (int use = 2; name != NULL && definition_find_parameter(q->model, name) >= 0; use++) {
        memory_free(name != first ? name : NULL);
        name = memory_format("%s_%d", first, use);
    }
    memory_free(name != first ? first : NULL);
    return name;
}

static value *rounded(const quantizer *q, value *x) {
    int zero = q->points[x->id].is_positive ? 0 : SIGNED_ZERO;
    if (q->rounded[x->id] == NULL) {
        value *scale = q->model->quantization == QUANTIZATION_DYNAMIC
                           ? APPLY(&op_row_scales, &zero, NULL, x)
                           : q->scales[x->id];
        q->rounded[x->id] = emit_fake_quantize(x, scale, zero);
    }
    return q->rounded[x->id];
}

static value *input_on_grid(const quantizer *q, const node *n, int index, bool is_product) {
    value *x = n->inputs[index];
    if (x->variable > 0 && x->variable <= q->float_parameters) {
        int axis = q->model->parameters[x->variable - 1].scaled_axis - 1;
        return axis >= 0 ? weight_on_grid(q, x, axis) : x;
    }
    const activation_point *p = &q->points[x->id];
    bool wanted = q->model->quantization == QUANTIZATION_DYNAMIC
                      ? is_product && index == 0
                      : p->is_needed && (p->for_all || (is_product && index == 0));
    return wanted ? rounded(q, x) : x;
}

/* ---- The model ---- */

static void add_scales(const quantizer *q, const definition *floats, int value_count) {
    for (const node *n = q->graph->first; n != NULL; n = n->next) {
        if (is_chosen(q, quantizable_weight(n, floats))) {
            choose_weight(q, n, quantizable_weight(n, floats));
        }
    }
    for (int id = 0; q->model->quantization != QUANTIZATION_DYNAMIC && id < value_count; id++) {
        if (q->points[id].weight > 0) {
            q->scales[id] = add_scale(q, point_name(q, &q->points[id]), TRGA_SCALAR);
        }
    }
}

static void rewrite(const quantizer *q, const definition *floats) {
    graph *g = q->graph;
    for (node *n = g->first; n != NULL && g->error.status == TRGA_OK; n = n->next) {
        bool is_product = n->op != &op_embedding && is_chosen(q, quantizable_weight(n, floats));
        g->cursor = n;
        for (int i = 0; i < n->input_count; i++) {
            value *x = input_on_grid(q, n, i, is_product);
            n->inputs[i] = x != NULL ? x : n->inputs[i];
        }
    }
    g->cursor = NULL;
}

static trga_status quantize(quantizer *q, const definition *floats, arena *scratch) {
    definition *d = q->model;
    size_t count = (size_t)q->graph->value_count;
    q->points = arena_allocate(scratch, count, sizeof *q->points);
    q->scales = arena_allocate(scratch, count, sizeof(value *));
    q->rounded = arena_allocate(scratch, count, sizeof(value *));
    if (q->points == NULL || q->scales == NULL || q->rounded == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(find_activation_points(q->points, d, q->in_float));
    size_t most = 2 * (size_t)d->parameter_count;
    for (size_t id = 0; id < count; id++) {
        most += q->points[id].weight > 0;
    }
    variable *room = arena_allocate(&q->graph->arena, most, sizeof *room);
    if (room == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    d->parameters = memcpy(room, d->parameters, (size_t)d->parameter_count * sizeof *room);
    add_scales(q, floats, (int)count);
    rewrite(q, floats);
    definition_place_variables(d);
    return graph_status(q->graph);
}

trga_status definition_quantize(definition **made, const definition *floats, quantization kind,
                                const bool *in_float) {
    TRY(definition_clone(made, floats));
    (*made)->quantization = kind;
    arena scratch = {0};
    trga_status status = quantize(&(quantizer){.model = *made,
                                               .graph = (*made)->graph,
                                               .float_parameters = floats->parameter_count,
                                               .in_float = in_float},
                                  floats, &scratch);
    arena_release(&scratch);
    if (status != TRGA_OK) {
        definition_free(*made);
        *made = NULL;
    }
    return status;
}
