/* A run's progress on standard error: a bar on a terminal, and occasional lines elsewhere. */
#ifndef TRIGA_CLI_PROGRESS_H
#define TRIGA_CLI_PROGRESS_H

#include "triga/triga.h"

/* Times are those of seconds_now. */
typedef struct progress_display {
    double started, last_shown, last_validation;
    int64_t validations;
} progress_display;

void progress_start(progress_display *display);
void progress_step(progress_display *display, const trga_progress *progress);

/* `rmse` is NaN for a classifier. */
void progress_validation(progress_display *display, const trga_progress *progress, double rmse);

#endif
