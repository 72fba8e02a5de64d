/* What a run does to its model between steps: pruning it further, and following the ranges of an
 * aware one. Both depend only on the number of steps done, so a resumed run does the same. */
#ifndef TRIGA_TRAIN_UPKEEP_H
#define TRIGA_TRAIN_UPKEEP_H

#include "train/fit.h"

/* Does what is due before the next step. */
trga_status upkeep_run(fit *f);

/* The next number of steps done, above the present one, at which any is; or INT64_MAX. */
int64_t upkeep_next(const fit *f);

/* Whether the model has yet to be pruned as far as it is to be. */
bool pruning_is_under_way(const fit *f);

#endif
