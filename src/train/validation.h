/* Validation during a run: when it is due, which one was best, and how much patience is left. */
#ifndef TRIGA_TRAIN_VALIDATION_H
#define TRIGA_TRAIN_VALIDATION_H

#include "train/fit.h"

/* Makes `validator`, if the run has validation data. */
trga_status validation_prepare(fit *f);

/* Whether the latest step is to be validated, and has not been yet. */
bool validation_is_owed(const fit *f);

/* Scores the model, logs that, and keeps the weights if they are the best and that is asked for. */
trga_status validation_run(fit *f);

bool validation_out_of_patience(const fit *f);

/* With `keep_best`, gives the model the best weights, and `progress` their scores. */
trga_status validation_restore_best(fit *f);

/* After that, makes the validator's confusion matrix that of the weights which the run ends with.
 */
trga_status validation_score_kept(fit *f);

#endif
