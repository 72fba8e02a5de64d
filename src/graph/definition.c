#include "graph/definition.h"

#include <string.h>

trga_status definition_create(definition **created) {
    TRY(ALLOCATE(*created, 1));
    **created = (definition){.loss = NO_VALUE,
                             .logits = NO_VALUE,
                             .labels = NO_VALUE,
                             .precision = TRGA_F32,
                             .level = TRGA_O1};
    trga_status status = graph_create(&(*created)->graph);
    if (status != TRGA_OK) {
        definition_free(*created);
        *created = NULL;
    }
    return status;
}

void definition_free(definition *d) {
    if (d != NULL) {
        graph_free(d->graph);
        memory_free(d);
    }
}

/* Copies into an arena, and remembers whether it ever could not. */
typedef struct copier {
    arena *into;
    bool failed;
} copier;

static void *copy_array(copier *c, const void *items, int64_t count, size_t size) {
    void *copy = c->failed ? NULL : arena_copy(c->into, items, (size_t)count, size);
    c->failed = copy == NULL;
    return copy;
}

static const char *copy_name(copier *c, const char *name) {
    return copy_array(c, name, (int64_t)strlen(name) + 1, 1);
}

static port *copy_ports(copier *c, const port *ports, int count) {
    port *copy = copy_array(c, ports, count, sizeof *ports);
    for (int i = 0; copy != NULL && i < count; i++) {
        copy[i].info.name = copy_name(c, ports[i].info.name);
    }
    return copy;
}

static variable *copy_variables(copier *c, const variable *variables, int count) {
    variable *copy = copy_array(c, variables, count, sizeof *variables);
    for (int i = 0; copy != NULL && i < count; i++) {
        copy[i].info.name = copy_name(c, variables[i].info.name);
        if (copy[i].data != NULL) {
            int64_t elements = shape_elements(&copy[i].info.shape);
            copy[i].data = copy_array(c, variables[i].data, elements, sizeof(float));
        }
    }
    return copy;
}

static trga_status copy_contents(definition *d, const definition *original) {
    *d = *original;
    TRY(graph_clone(&d->graph, original->graph));
    copier c = {.into = &d->graph->arena};
    d->inputs = copy_ports(&c, d->inputs, d->input_count);
    d->outputs = copy_ports(&c, d->outputs, d->output_count);
    d->parameters = copy_variables(&c, d->parameters, d->parameter_count);
    d->constants = copy_variables(&c, d->constants, d->constant_count);
    d->entropies = copy_array(&c, d->entropies, d->entropy_count, sizeof *d->entropies);
    d->norms = copy_array(&c, d->norms, d->norm_count, sizeof *d->norms);
    d->layers = copy_array(&c, d->layers, d->layer_count, sizeof *d->layers);
    if (d->layer_precisions != NULL) {
        d->layer_precisions =
            copy_array(&c, d->layer_precisions, d->layer_count, sizeof(trga_dtype));
    }
    for (int i = 0; d->layers != NULL && i < d->layer_count; i++) {
        d->layers[i].name = copy_name(&c, d->layers[i].name);
    }
    return c.failed ? TRGA_ERROR_MEMORY : TRGA_OK;
}

trga_status definition_clone(definition **clone, const definition *original) {
    TRY(ALLOCATE(*clone, 1));
    trga_status status = copy_contents(*clone, original);
    if (status != TRGA_OK) {
        definition_free(*clone);
        *clone = NULL;
    }
    return status;
}

int definition_find_parameter(const definition *d, const char *name) {
    for (int i = 0; i < d->parameter_count; i++) {
        if (strcmp(d->parameters[i].info.name, name) == 0) {
            return i;
        }
    }
    return -1;
}

bool definition_has_sequence(const definition *d) {
    for (int i = 0; i < d->input_count; i++) {
        if (port_has_sequence(&d->inputs[i])) {
            return true;
        }
    }
    return false;
}

bool definition_layer_has_precision(const definition *d, int layer) {
    return layer > 0 && d->layer_precisions != NULL &&
           d->layer_precisions[layer - 1] != TRGA_SAME_DTYPE;
}

trga_dtype definition_layer_precision(const definition *d, int layer) {
    return definition_layer_has_precision(d, layer) ? d->layer_precisions[layer - 1] : d->precision;
}

bool definition_uses(const definition *d, trga_dtype precision) {
    for (int layer = 0; layer <= d->layer_count; layer++) {
        if (definition_layer_precision(d, layer) == precision) {
            return true;
        }
    }
    return false;
}

void definition_place_variables(definition *d) {
    d->variable_bytes = 0;
    for (int i = 0; i < definition_variable_count(d); i++) {
        variable *v = definition_variable(d, i);
        bool narrow = d->level == TRGA_O3 && i < d->parameter_count && !v->info.is_statistic;
        v->storage = narrow ? definition_layer_precision(d, v->layer) : v->info.dtype;
        tensor_type type = variable_type(v);
        d->graph->values[v->value]->home.offset = d->variable_bytes;
        d->graph->values[v->value]->variable = i + 1;
        d->variable_bytes += type_aligned_bytes(&type);
    }
}
