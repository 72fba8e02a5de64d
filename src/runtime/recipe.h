/* Checks a caller's recipe. */
#ifndef TRIGA_RUNTIME_RECIPE_H
#define TRIGA_RUNTIME_RECIPE_H

#include "ops/optimizer.h"

trga_status recipe_read(update_rule *rule, const trga_recipe *recipe);

/* Whether its rate falls to 0 over its `steps`. */
static inline bool recipe_decays(const trga_recipe *recipe) {
    return recipe->schedule == TRGA_SCHEDULE_COSINE || recipe->schedule == TRGA_SCHEDULE_LINEAR;
}

/* The part that depends on `steps`, which trga_fit may set after reading. */
trga_status recipe_check_length(const trga_recipe *recipe);

trga_status recipe_check_lr(double lr);

#endif
