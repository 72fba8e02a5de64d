/* A run's progress on standard error: a bar on a terminal, and occasional lines elsewhere. */
#ifndef TRIGA_CLI_PROGRESS_H
#define TRIGA_CLI_PROGRESS_H

#include "triga/triga.h"

/* Times are those of seconds_now. */
typedef struct progress_display {
    double started, last_shown, last_validation;
    int64_t validations;
    int64_t tokens_per_sample; /* 0 shows the speed in samples */
} progress_display;

typedef struct phrase {
    char chars[48];
} phrase;

void progress_start(progress_display *display, int64_t tokens_per_sample);
void progress_step(progress_display *display, const trga_progress *progress);

/* `score` is such as "accuracy 91.20%". */
void progress_validation(progress_display *display, const trga_progress *progress,
                         const char *score);

/* Such as "1200 samples/s". */
phrase progress_speed(const progress_display *display, const trga_progress *progress);

#endif
