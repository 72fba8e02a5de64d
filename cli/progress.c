/* The progress bar, and the lines that stand in for it. */
#include "progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "setup.h"

static const double BAR_INTERVAL = 0.1; /* seconds */
static const double LINE_INTERVAL = 10;
static const double VALIDATION_INTERVAL = 1; /* after the first few, as small data has hundreds */

enum { NARROWEST_BAR = 10, WIDEST_BAR = 30, FIRST_VALIDATIONS = 10 };

typedef struct line {
    char chars[256];
} line;

phrase progress_speed(const progress_display *display, const trga_progress *progress) {
    bool in_tokens = display->tokens_per_sample > 0;
    double rate = progress->samples_per_s * (in_tokens ? (double)display->tokens_per_sample : 1);
    phrase text;
    (void)snprintf(text.chars, sizeof text.chars, "%.*f %s/s", rate < 10 ? 1 : 0, rate,
                   in_tokens ? "tokens" : "samples");
    return text;
}

static phrase time_left(const progress_display *display, const trga_progress *progress) {
    double per_step =
        (seconds_now() - display->started) / (double)(progress->step - progress->resumed_from);
    double left = round(per_step * (double)(progress->total_steps - progress->step));
    phrase text;
    if (left < 3600) {
        (void)snprintf(text.chars, sizeof text.chars, "%.0f:%02.0f left", floor(left / 60),
                       fmod(left, 60));
    } else {
        (void)snprintf(text.chars, sizeof text.chars, "%.1f h left", left / 3600);
    }
    return text;
}

/* Appends `part` if the line then still fits in `width` columns. */
static void append_if_room(line *text, const char *part, int width) {
    size_t length = strlen(text->chars);
    if (length + 2 + strlen(part) <= (size_t)width) {
        (void)snprintf(text->chars + length, sizeof text->chars - length, "  %s", part);
    }
}

/* On a narrow terminal the bar goes first, then the step count, the speed and so on. */
static void draw_bar(const progress_display *display, const trga_progress *progress, int width) {
    double done = (double)progress->step / (double)progress->total_steps;
    int room = width - (int)strlen("100%");
    line figures = {""};
    char part[sizeof(phrase)];
    (void)snprintf(part, sizeof part, "loss %.4f", progress->loss);
    append_if_room(&figures, part, room);
    append_if_room(&figures, time_left(display, progress).chars, room);
    append_if_room(&figures, progress_speed(display, progress).chars, room);
    (void)snprintf(part, sizeof part, "epoch %" PRId64, progress->epoch);
    append_if_room(&figures, part, room);

    /* In steps of five cells, so that the bar keeps still as the figures change in length. */
    int cells = (room - (int)strlen(figures.chars) - (int)strlen(" []")) / 5 * 5;
    cells = cells < WIDEST_BAR ? cells : WIDEST_BAR;
    char bar[WIDEST_BAR + sizeof " []"] = "";
    if (cells >= NARROWEST_BAR) {
        (void)snprintf(bar, sizeof bar, " [%*s]", cells, "");
        memset(bar + 2, '=', (size_t)(done * cells));
    }
    char whole[2 * sizeof(line)];
    (void)snprintf(whole, sizeof whole, "%3d%%%s%s", (int)(100 * done), bar, figures.chars);
    print_status(whole);
}

void progress_start(progress_display *display, int64_t tokens_per_sample) {
    *display = (progress_display){
        .started = seconds_now(), .last_shown = -INFINITY, .tokens_per_sample = tokens_per_sample};
}

void progress_step(progress_display *display, const trga_progress *progress) {
    int width = status_width();
    double now = seconds_now();
    if (now - display->last_shown < (width > 0 ? BAR_INTERVAL : LINE_INTERVAL)) {
        return;
    }
    display->last_shown = now;
    if (width > 0) {
        draw_bar(display, progress, width);
    } else {
        print_notice("epoch %" PRId64 "  step %" PRId64 "/%" PRId64 "  loss %.4f  %s  %s",
                     progress->epoch, progress->step, progress->total_steps, progress->loss,
                     progress_speed(display, progress).chars, time_left(display, progress).chars);
    }
}

void progress_validation(progress_display *display, const trga_progress *progress,
                         const char *score) {
    double now = seconds_now();
    if (++display->validations > FIRST_VALIDATIONS && progress->step < progress->total_steps &&
        now - display->last_validation < VALIDATION_INTERVAL) {
        return;
    }
    display->last_validation = now;
    print_notice("epoch %" PRId64 "  step %" PRId64 "/%" PRId64 "  validation loss %.4f, %s",
                 progress->epoch, progress->step, progress->total_steps, progress->val_loss, score);
}
