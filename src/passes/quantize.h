/* Quantization of a definition. The result is still a graph of floats, in which weights and
 * activations are rounded to their grids; pass_lower_integers makes integer ops of that. */
#ifndef TRIGA_PASSES_QUANTIZE_H
#define TRIGA_PASSES_QUANTIZE_H

#include "graph/definition.h"

/* Makes a new definition, with all the parameters of `floats` in their order and then the scales.
 * `in_float` is NULL, or says by parameter which weights, and their products, are to stay so. Every
 * choice of those has the same scales of activations. */
trga_status definition_quantize(definition **made, const definition *floats, quantization kind,
                                const bool *in_float);

/* ---- Where activations are quantized ---- */

typedef struct activation_point {
    int weight;       /* 1 + the index of the parameter that it is named after; 0 for no point */
    bool is_output;   /* of that weight's product */
    bool for_all;     /* its readers; otherwise just for the products */
    bool is_needed;   /* by the products that are not in float */
    bool is_positive; /* or 0; this is set for every value */
} activation_point;

/* The index of the parameter whose I8 form the node could multiply by or look up, or -1. */
int quantizable_weight(const node *n, const definition *d);

/* `points` go by value id, and are zeroed. */
trga_status find_activation_points(activation_point *points, const definition *d,
                                   const bool *in_float);

#endif
