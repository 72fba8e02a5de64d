/* The inside of a trainer, which trga_fit drives as a caller's own loop would. */
#ifndef TRIGA_TRAIN_TRAINER_H
#define TRIGA_TRAIN_TRAINER_H

#include "train/servers/servers.h"

trga_status trainer_create(trga_trainer **created, trga_model *model, const update_rule *rule,
                           byte_input bytes);

/* Queues a step on a batch whose `rows` and `host` or `tensors` are set, and have been checked. */
trga_status trainer_run(trga_trainer *trainer, feed *batch);

/* Its counterpart for asynchronous servers. It sets `first_number` and `lr`. */
trga_status trainer_run_freely(trga_trainer *trainer, stretch *work);

/* Waits for the latest step. Fails if it or an earlier one diverged. */
trga_status trainer_result(trga_step_result *result, trga_trainer *trainer);

/* Runs the batch of the step that diverged again, which changes nothing, and fails as
 * trainer_result does but with the first operation whose result was not finite. */
trga_status trainer_diagnose(trga_trainer *trainer, feed *batch, int64_t step);

job *trainer_job(const trga_trainer *trainer);
servers *trainer_servers(const trga_trainer *trainer); /* or NULL */

/* Counts the changes of the model's shares, which come at the ends of steps. */
int64_t trainer_rebalancings(const trga_trainer *trainer);

/* One waits for the latest step. The other makes a new trainer go on from such a state, of which it
 * needs only the counts, the loss scale and the figures that it reports. */
trga_status trainer_state(update_state *state, trga_trainer *trainer);
trga_status trainer_seek(trga_trainer *trainer, const update_state *state);

/* The job that a trainer would have, and the size that it would plan for. */
trga_status trainer_describe(job_use *use, batch_dims *planned, const trga_model *model,
                             const update_rule *rule);

#endif
