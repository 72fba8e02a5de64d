/* Writes the nodes of a specialized graph as StableHLO, each by its op's rule.
 *
 * Shapes are logical, so layouts play no part. A home is only a name for the latest value that was
 * stored there: the caller binds the arguments to theirs, and finds the results at theirs. */
#ifndef TRIGA_FORMATS_STABLEHLO_LOWER_H
#define TRIGA_FORMATS_STABLEHLO_LOWER_H

#include "formats/stablehlo/algebra.h"

typedef struct binding {
    home at;
    hlo latest;
} binding;

/* A dropout's mask, which its backward pass has again. */
typedef struct drawn_mask {
    uint32_t op_id;
    hlo keeps;
} drawn_mask;

/* What op_plan_update has decided. The names are those of update_state. */
typedef struct step_plan {
    hlo goes_on; /* the step is not skipped */
    hlo grad_norm, lr, gradient_scale, step_size, moment_scale;
} step_plan;

typedef struct lowering {
    hlo_writer *writer; /* whose status is also that of the arena */
    arena memory;
    binding *bindings;
    drawn_mask *masks;
    int binding_count, mask_count;
    uint64_t seed;
    hlo batch_number; /* U64, in a training step */
    hlo key[2];       /* of its dropout, once that is needed */
    step_plan plan;
} lowering;

/* The type that stands for one of the graph's. */
hlo_element lowered_element(trga_dtype dtype);

void lowering_bind(lowering *l, home at, hlo x);

/* None if nothing is bound there. */
hlo lowering_find(const lowering *l, home at);

/* Refuses a graph with ops that have no rule, and lists them. */
trga_status lower_graph(lowering *l, const graph *g);

#endif
