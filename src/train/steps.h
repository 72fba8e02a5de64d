/* The steps of a run: reading their batches, taking them and logging them. */
#ifndef TRIGA_TRAIN_STEPS_H
#define TRIGA_TRAIN_STEPS_H

#include "train/fit.h"

/* Once the run knows at which step it stands. */
trga_status steps_prepare(fit *f);

/* Of this call, if nothing ends it sooner. */
int64_t steps_last(const fit *f);

/* Takes a step; or asynchronously, as many as may come before the next validation or checkpoint. */
trga_status steps_advance(fit *f);

/* The only place where the host waits for the steps that it has queued. */
trga_status steps_catch_up(fit *f);

/* Whether an undisturbed run logs the latest step. */
bool step_is_logged(const fit *f);
trga_status step_log(fit *f);

#endif
