/* What the files of the public builder share. */
#ifndef TRIGA_NN_BUILDER_H
#define TRIGA_NN_BUILDER_H

#include "base/versioned.h"
#include "graph/definition.h"

/* Whether building can go on from `x`. */
static inline bool usable(const value *x) {
    return x != NULL && x->graph->error.status == TRGA_OK;
}

/* Latches a failure in the graph of `x`; true for TRGA_OK. */
bool builder_check(const value *x, trga_status status);

/* Checks an axis of `x` for the function `what`, and makes it count from the start. */
bool builder_axis(int *axis, const value *x, const char *what);

value *builder_parameter(definition *d, const variable *wanted);

/* Notes that the elements of `x` must lie below `count`. If they are all of an input's, or the
 * positions, batches can then be checked before a step. */
void builder_limit_input(const value *x, int64_t count, bool are_ids);

/* A mean: `sum` over the sum of `weights`, or 0 if that is 0. Where the weights run over the batch
 * they are totalled over all of it, so that the mean is the sum of what its pieces compute. */
value *builder_weighted_mean(value *sum, value *weights);

#endif
