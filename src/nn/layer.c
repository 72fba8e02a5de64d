#include "nn/layer.h"

#include <math.h>

value *layer_finish(layer *l, value *y) {
    graph *g = l->graph;
    g->origin.inside = false;
    if (y == NULL && l->info.name[0] != '\0') {
        trga_status status = graph_status(g);
        error_prefix("layer '%s'", l->info.name);
        g->error.status = TRGA_OK;
        return graph_fail(g, status);
    }
    if (y == NULL) {
        return NULL;
    }
    l->info.output_shape = y->type.shape;
    l->info.name = arena_copy_string(&g->arena, l->info.name);
    trga_layer_info *added = l->info.name != NULL ? ARENA_APPEND(&g->arena, g->definition->layers,
                                                                 g->definition->layer_count)
                                                  : NULL;
    if (added == NULL) {
        return graph_fail(g, TRGA_ERROR_MEMORY);
    }
    *added = l->info;
    return y;
}

layer layer_start(const value *x, const char *kind, const char *name) {
    x->graph->origin = (origin){NULL, x->graph->definition->layer_count + 1, true};
    return (layer){x->graph, {.name = name != NULL ? name : "", .kind = kind}};
}

value *layer_adopt(layer *l, const variable *wanted) {
    definition *d = l->graph->definition;
    bool shared = definition_find_parameter(d, wanted->info.name) >= 0;
    variable own = *wanted;
    own.layer = d->layer_count + 1;
    value *x = builder_parameter(d, &own);
    if (usable(x) && !shared && !own.info.is_statistic) {
        l->info.parameters += shape_elements(&own.info.shape);
    }
    return x;
}

value *layer_add(layer *l, variable wanted) {
    const char *prefix = l->info.name;
    char *name = memory_format("%s%s%s", prefix, prefix[0] != '\0' ? "." : "", wanted.info.name);
    if (name == NULL) {
        return graph_fail(l->graph, TRGA_ERROR_MEMORY);
    }
    if (prefix[0] == '\0' && definition_find_parameter(l->graph->definition, name) >= 0) {
        GRAPH_FAIL(l->graph, "%s: a second layer has no name; give each its own", l->info.kind);
    }
    wanted.info.name = name;
    wanted.info.dtype = TRGA_F32;
    value *x = layer_adopt(l, &wanted);
    memory_free(name);
    return x;
}

variable layer_usual(variable_role role, trga_shape shape, double fan_in) {
    return (variable){
        .info = {.name = role == ROLE_LAYER_WEIGHT ? "weight" : "bias", .shape = shape},
        .role = role,
        .init = TRGA_INIT_UNIFORM,
        .scale = fan_in > 0 ? 1 / sqrt(fan_in) : 0};
}

variable layer_normal(variable_role role, trga_shape shape, double fan_in, double std) {
    variable wanted = layer_usual(role, shape, fan_in);
    if (std > 0) {
        variable_start_normal(&wanted, std);
    }
    return wanted;
}
