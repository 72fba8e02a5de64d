/* A run's summary.json and report.html. All its processes make the first three calls together. */
#ifndef TRIGA_TRAIN_SUMMARY_H
#define TRIGA_TRAIN_SUMMARY_H

#include "train/fit.h"

/* Allocates the fit's `accounts`. */
trga_status summary_prepare(fit *f);

/* Before the steps. A folder has no report from here until the summary is final. */
trga_status summary_begin(fit *f);

/* After them: where each rank's time has gone. */
trga_status summary_gather_times(fit *f);

/* By the leading process. It leaves a summary that is final already. */
trga_status summary_end(const fit *f, const saved_error *outcome);

#endif
