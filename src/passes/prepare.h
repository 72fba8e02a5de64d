/* The passes that make an inference program, in which all that depends on the weights alone is
 * worked out once. They are as those of passes.h. */
#ifndef TRIGA_PASSES_PREPARE_H
#define TRIGA_PASSES_PREPARE_H

#include "passes/passes.h"

/* Sets each value's `fixed`. */
void graph_mark_fixed(graph *g);

/* The node that makes `x`, if that is `operation` and nothing else reads `x`; or NULL. */
static inline node *sole_producer(const value *x, const op *operation) {
    return x->producer != NULL && x->producer->op == operation && x->use_count == 1 ? x->producer
                                                                                    : NULL;
}

/* Only then may one node do the work of both, since a stage lacks the others' weights. */
static inline bool share_stage(const partition *p, const node *a, const node *b) {
    return partition_stage(p, a->origin) == partition_stage(p, b->origin);
}

/* Whether `x` has an element for each index along `axis` of `whole`, to which it broadcasts. */
static inline bool goes_by_axis(const value *x, const value *whole, int axis) {
    const trga_shape *shape = &x->type.shape;
    int own = axis - (whole->type.shape.rank - shape->rank);
    return own >= 0 && shape->rank <= whole->type.shape.rank && !shape_has_symbols(shape, 0) &&
           shape->dims[own] == whole->type.shape.dims[axis] &&
           shape->dims[own] == shape_elements(shape);
}

/* Merges each batch norm that has fixed statistics into the convolution before it. */
trga_status pass_fold_norms(graph *g, const definition *model, const partition *p);

/* Replaces the floats that pass_quantize has put on a grid by bytes, and their ops by integer ones.
 */
trga_status pass_lower_integers(graph *g, const partition *p, packing order);

/* Has the F32 products with a fixed weight take that packed. */
trga_status pass_pack_weights(graph *g, const definition *model, packing order);

/* Moves what is fixed to `setup`, which stores its results in the `bytes` of SLOT_PREPARED. That is
 * NULL if there are none. */
trga_status pass_hoist(graph **setup, uint64_t *bytes, graph *g);

#endif
