/* A layer while it is being built: an op with the parameters and defaults of its namesake in
 * torch.nn. */
#ifndef TRIGA_NN_LAYER_H
#define TRIGA_NN_LAYER_H

#include "nn/builder.h"

typedef struct layer {
    graph *graph;
    trga_layer_info info;
} layer;

/* The nodes that are added until layer_finish are the layer's. */
layer layer_start(const value *x, const char *kind, const char *name);

/* Records the layer for trga_model_layer, or names it in the error that it ran into. */
value *layer_finish(layer *l, value *y);

/* Gives the layer a parameter. `wanted` has only the last part of its name. */
value *layer_add(layer *l, variable wanted);

/* The same for one that has all of its name, and its type. */
value *layer_adopt(layer *l, const variable *wanted);

/* Makes the layer a batch norm, and finishes it. The names are those of its weight, bias, running
 * mean and running variance, in full; or NULL for the usual ones. */
enum { BATCH_NORM_TENSORS = 4 };
value *layer_batch_norm(layer *l, value *x, const char *const *names, double epsilon,
                        double momentum);

/* A weight or bias that starts as PyTorch's do, within 1 / sqrt(fan_in) of zero. */
variable layer_usual(variable_role role, trga_shape shape, double fan_in);

/* The same, but with a positive `std` a weight starts from N(0, std) and a bias from 0. */
variable layer_normal(variable_role role, trga_shape shape, double fan_in, double std);

#endif
