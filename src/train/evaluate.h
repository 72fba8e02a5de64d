/* An evaluator: all that scoring a model on one dataset needs, made once and used many times. */
#ifndef TRIGA_TRAIN_EVALUATE_H
#define TRIGA_TRAIN_EVALUATE_H

#include "triga/train.h"

typedef struct evaluator evaluator;

enum { MOST_CONFUSED_CLASSES = 1024 };

/* It also keeps a confusion matrix if asked to, for a classifier of whole samples that has at most
 * MOST_CONFUSED_CLASSES. */
trga_status evaluator_create(evaluator **created, trga_model *model, trga_dataset *data,
                             int64_t rows, bool with_confusion);
void evaluator_free(evaluator *e);

/* `recall` is NULL, or has room for every class. `asker` is NULL, or the model whose interrupt
 * stops it. */
trga_status evaluator_run(trga_scores *scores, double *recall, evaluator *e, trga_model *asker);

/* Of the latest run: samples by actual class, and then by predicted one. NULL if it keeps none. */
const int64_t *evaluator_confusion(const evaluator *e);

/* trga_evaluate, once its arguments have been checked. */
trga_status evaluate_once(trga_scores *scores, double *recall, trga_model *model,
                          trga_dataset *data, int64_t rows, trga_model *asker);

#endif
