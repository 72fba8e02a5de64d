/* A model as the builder wrote it down: its forward graph, and which values are what.
 *
 * Values are named by id, so that the same definition describes every clone of the graph. */
#ifndef TRIGA_GRAPH_DEFINITION_H
#define TRIGA_GRAPH_DEFINITION_H

#include "base/numbers.h"
#include "graph/graph.h"
#include "triga/precision.h"

typedef struct trga_graph definition;

enum { NO_VALUE = -1 };

/* An input, target or output. */
typedef struct port {
    trga_tensor_info info;
    int value;
    bool is_target;
    int64_t class_count; /* if its elements are labels or ids, which must lie below this; else 0 */
    bool has_ids;        /* they are looked up in a table, so none may be TRGA_IGNORE_LABEL */
} port;

typedef enum variable_role { ROLE_OTHER, ROLE_LAYER_WEIGHT, ROLE_LAYER_BIAS } variable_role;

/* A parameter, a running statistic or a constant. Its value has a home in SLOT_PARAMETERS. */
typedef struct variable {
    trga_tensor_info info;
    int value;
    variable_role role;
    trga_init init;
    double scale;
    int layer;          /* 1 + the index of the layer that made it; else 0 */
    trga_dtype storage; /* the graph has a half as F32, and leaves that to the autocast pass */
    range zeros;        /* elements that start as 0 whatever `init` is */
    const float *data;  /* of a constant, row-major */
    int scaled_axis;    /* of a quantized weight, 1 + the axis that its scales go by; else 0 */
    int scales;         /* if that is stored as I8, 1 + the index of the parameter that has them */
    bool is_scale;      /* of a weight or an activation */
} variable;

/* Has a layer's weight start from N(0, std), and its bias from 0. */
static inline void variable_start_normal(variable *v, double std) {
    if (v->role != ROLE_OTHER) {
        v->init = v->role == ROLE_LAYER_WEIGHT ? TRGA_INIT_NORMAL : TRGA_INIT_CONSTANT;
        v->scale = v->role == ROLE_LAYER_WEIGHT ? std : 0;
    }
}

/* A batch norm. The graph has both kinds of its statistics, and normalizes with the batch's. */
typedef struct batch_norm {
    int weight, bias, running_mean, running_variance;
    int moments, batch_statistics, fixed_statistics;
    double momentum;
} batch_norm;

/* The options that a cross-entropy was given, which a resumed run must have too. */
typedef struct entropy_options {
    double label_smoothing;
    int class_weights; /* an index into the constants, or -1 */
} entropy_options;

typedef enum quantization {
    QUANTIZATION_NONE,
    QUANTIZATION_DYNAMIC,
    QUANTIZATION_STATIC,
    QUANTIZATION_AWARE /* static, but simulated on float weights, which can be trained */
} quantization;

struct trga_graph {
    graph *graph; /* whose arena holds the arrays below */
    port *inputs;
    port *outputs;
    variable *parameters;
    variable *constants;
    trga_layer_info *layers;
    batch_norm *norms;
    entropy_options *entropies;
    int input_count;
    int output_count;
    int parameter_count;
    int constant_count;
    int layer_count;
    int norm_count;
    int entropy_count;
    uint64_t variable_bytes; /* the size of SLOT_PARAMETERS */
    int loss;
    int logits; /* these three are of the first cross-entropy over a fixed number of classes */
    int labels;
    int64_t class_count;
    int64_t shortest_sequence, longest_sequence; /* that it can take; 0 where there is no limit */
    uint32_t random_op_count;
    bool local_statistics; /* each rank's batch norms see only its own rows */

    trga_dtype precision; /* F32, or the half type */
    trga_level level;
    bool tf32; /* for the products of layers that have no precision of their own */
    trga_dtype *layer_precisions; /* NULL, or by layer; TRGA_SAME_DTYPE where it is the model's */
    quantization quantization;
};

trga_status definition_create(definition **created);
trga_status definition_clone(definition **clone, const definition *original);
void definition_free(definition *d);

static inline bool port_has_sequence(const port *p) {
    return shape_sequence_axis(&p->info.shape) >= 0;
}

/* The parameters come first, then the constants. */
static inline int definition_variable_count(const definition *d) {
    return d->parameter_count + d->constant_count;
}

static inline variable *definition_variable(const definition *d, int index) {
    return index < d->parameter_count ? &d->parameters[index]
                                      : &d->constants[index - d->parameter_count];
}

/* How a variable lies in SLOT_PARAMETERS. */
static inline tensor_type variable_type(const variable *v) {
    return (tensor_type){v->storage, parameter_layout(&v->info.shape), v->info.shape};
}

/* Layers are numbered as in `variable`. A precision is F32 or the half type. */
bool definition_layer_has_precision(const definition *d, int layer);
trga_dtype definition_layer_precision(const definition *d, int layer);

static inline trga_dtype definition_node_precision(const definition *d, const node *n) {
    return definition_layer_precision(d, n->origin.inside ? n->origin.layers_begun : 0);
}

static inline bool definition_has_integers(const definition *d) {
    return d->quantization == QUANTIZATION_DYNAMIC || d->quantization == QUANTIZATION_STATIC;
}

/* Whether the model or any layer has this precision. */
bool definition_uses(const definition *d, trga_dtype precision);

/* Gives the variables the storage that the precision calls for, their homes on a rank that has
 * them all, and their values' `variable`. */
void definition_place_variables(definition *d);

/* Whether an input or a target has TRGA_SEQUENCE. */
bool definition_has_sequence(const definition *d);

/* The index of the parameter with this name, or -1. */
int definition_find_parameter(const definition *d, const char *name);

#endif
