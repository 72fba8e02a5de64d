/* A run's progress on standard error: a bar on a terminal, and occasional lines elsewhere. */
#ifndef TRIGA_CLI_PROGRESS_H
#define TRIGA_CLI_PROGRESS_H

#include "triga/triga.h"

/* Times are those of seconds_now. */
typedef struct progress_display {
    double started, last_shown;
} progress_display;

void progress_start(progress_display *display);
void progress_step(progress_display *display, const trga_progress *progress);
void progress_validation(const trga_progress *progress);

#endif
