/* What a model's processes compare before they work together. Each check fails in all of them with
 * the first difference, and does nothing for a model that is in one process. */
#ifndef TRIGA_TRAIN_AGREEMENT_H
#define TRIGA_TRAIN_AGREEMENT_H

#include "runtime/model.h"
#include "triga/data.h"

trga_status agree_on_count(const trga_model *model, const char *name, int64_t count);

/* Its graph, precision, placement and seed. */
trga_status agree_on_model(const trga_model *model);

/* Materializes them. */
trga_status agree_on_weights(trga_model *model);

/* `name` is such as "validation data". The data may be NULL. */
trga_status agree_on_data(const trga_model *model, const char *name, const trga_dataset *data);

#endif
