/* A run's checkpoints: when one is due, writing it behind the steps, and going on from it.
 * docs/checkpoints.md says what they promise, and docs/formats.md specifies the file. */
#ifndef TRIGA_TRAIN_CHECKPOINTS_H
#define TRIGA_TRAIN_CHECKPOINTS_H

#include "train/fit.h"

typedef struct checkpoints checkpoints;

/* Takes the host memory of a snapshot, as much as the weights and the optimizer's state of one
 * rank, and touches no file. After a failure too, they are to be freed. */
trga_status checkpoints_create(checkpoints **created, fit *f);

/* Waits for the one that is being written. */
void checkpoints_free(checkpoints *c);

/* Opens the run's `folder`, and puts the run where the newest good checkpoint has it, or begins it
 * if there is none. A refusal changes neither the folder nor the weights. */
trga_status checkpoints_resume(checkpoints *c);

/* Whether the latest step is to have one. It is, too, once a write has failed, so that
 * checkpoints_save reports that at once. */
bool checkpoints_due(const checkpoints *c);

/* Snapshots the run, unless the newest checkpoint has it as it is, and starts writing. Waits for
 * the previous write, and returns its failure. */
trga_status checkpoints_save(checkpoints *c);

/* Returns once nothing is being written, with the failure of any write. */
trga_status checkpoints_wait(checkpoints *c);

#endif
