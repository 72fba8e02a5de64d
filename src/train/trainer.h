/* The inside of a trainer, which trga_fit drives as a caller's own loop would. */
#ifndef TRIGA_TRAIN_TRAINER_H
#define TRIGA_TRAIN_TRAINER_H

#include "runtime/job.h"

trga_status trainer_create(trga_trainer **created, trga_model *model, const update_rule *rule);

/* Queues a step on a batch whose `rows` and `host` or `tensors` are set, and have been checked. */
trga_status trainer_run(trga_trainer *trainer, feed *batch);

/* Waits for the latest step. Fails if it or an earlier one diverged. */
trga_status trainer_result(trga_step_result *result, trga_trainer *trainer);

job *trainer_job(const trga_trainer *trainer);

/* Makes a new trainer go on from a step, with its figures and its count of skipped steps. */
trga_status trainer_seek(trga_trainer *trainer, const trga_progress *progress);

#endif
