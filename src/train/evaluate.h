/* An evaluator: all that scoring a model on one dataset needs, made once and used many times. */
#ifndef TRIGA_TRAIN_EVALUATE_H
#define TRIGA_TRAIN_EVALUATE_H

#include "triga/train.h"

typedef struct evaluator evaluator;

trga_status evaluator_create(evaluator **created, trga_model *model, trga_dataset *data,
                             int64_t rows);
void evaluator_free(evaluator *e);

/* `recall` is NULL, or has room for every class. */
trga_status evaluator_run(trga_scores *scores, double *recall, evaluator *e);

#endif
