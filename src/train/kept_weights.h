/* A copy on the host of what a model's ranks in this process hold of its weights. */
#ifndef TRIGA_TRAIN_KEPT_WEIGHTS_H
#define TRIGA_TRAIN_KEPT_WEIGHTS_H

#include "runtime/holdings.h"

/* It has each rank's SLOT_PARAMETERS in turn, or just one where they are all alike. */
uint64_t kept_weights_bytes(const trga_model *model);

trga_status kept_weights_take(char *kept, const trga_model *model);
trga_status kept_weights_apply(const char *kept, const trga_model *model);

holder kept_weights_holder(const char *kept);

#endif
