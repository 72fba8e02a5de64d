/* A run's checkpoints: when one is due, writing it behind the steps, and going on from it.
 * docs/checkpoints.md says what they promise, and docs/formats.md specifies the file. */
#ifndef TRIGA_TRAIN_CHECKPOINTS_H
#define TRIGA_TRAIN_CHECKPOINTS_H

#include "train/fit.h"

typedef struct checkpoints checkpoints;

/* Fails unless all the model's processes have the settings that a checkpoint would record. */
trga_status run_settings_agree(const fit *f);

/* Takes the host memory of a snapshot, if this process is to have one, and touches no file. After a
 * failure too, they are to be freed. All the processes create, resume and save together. */
trga_status checkpoints_create(checkpoints **created, fit *f);

/* Waits for the one that is being written. */
void checkpoints_free(checkpoints *c);

/* Opens the run's `folder`, and puts the run where the newest good checkpoint has it, or begins it
 * if there is none. A refusal changes neither the folder nor the weights. */
trga_status checkpoints_resume(checkpoints *c);

/* Whether one is wanted for a reason that only this process knows: its clock, or a write that has
 * failed, so that checkpoints_save reports that at once. */
bool checkpoints_wanted(const checkpoints *c);

/* Snapshots the run, unless the newest checkpoint has it as it is, and starts writing. Waits for
 * the previous write, and returns its failure. A divided model is written at once. */
trga_status checkpoints_save(checkpoints *c);

/* Returns once nothing is being written, with the failure of any write. */
trga_status checkpoints_wait(checkpoints *c);

#endif
