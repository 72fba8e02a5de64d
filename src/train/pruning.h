/* Pruning by magnitude, over all of a model's trained matrices and kernels together. */
#ifndef TRIGA_TRAIN_PRUNING_H
#define TRIGA_TRAIN_PRUNING_H

#include "runtime/model.h"

/* Refuses a model that has nothing to prune. `trained` goes by parameter. */
trga_status pruning_check(trga_model *model, const bool *trained);

/* Zeroes the smallest weights, until at least `fraction` of them are 0. The host holds one
 * whole tensor at a time. */
trga_status prune(trga_model *model, const bool *trained, double fraction);

#endif
