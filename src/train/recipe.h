/* Checks a caller's recipe. */
#ifndef TRIGA_TRAIN_RECIPE_H
#define TRIGA_TRAIN_RECIPE_H

#include "ops/optimizer.h"

trga_status recipe_read(update_rule *rule, const trga_recipe *recipe);

/* The part that depends on `steps`, which trga_fit may set after reading. */
trga_status recipe_check_length(const trga_recipe *recipe);

trga_status recipe_check_lr(double lr);

#endif
