/* What a run appends to as it goes: metrics.jsonl, speed.jsonl and TensorBoard's events. A step
 * allocates nothing for them, and their sizes, which checkpoints record, depend on no clock. */
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/world/world.h"
#include "formats/tensorboard.h"
#include "train/run/folder.h"

#define EVENTS_PATTERN RUN_EVENTS_START "[0-9]*" RUN_EVENTS_END

/* ---- Their files ---------------------------------------------------------------------------- */

static double calendar_seconds(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* TensorBoard reads a folder's files in the order of their names, and each only onwards. */
static file_path new_events_path(const run_folder *folder) {
    int64_t microseconds = (int64_t)(1e6 * calendar_seconds());
    return path_format("%s/" RUN_EVENTS_START "%" PRId64 ".%06" PRId64 RUN_EVENTS_END,
                       folder->path.chars, microseconds / 1000000, microseconds % 1000000);
}

trga_status logs_create(run_folder *folder) {
    const char *path = folder->path.chars;
    folder->logs[LOG_METRICS] = (journal){path_join(path, RUN_METRICS_FILE), -1, 0};
    folder->logs[LOG_SPEED] = (journal){path_join(path, RUN_SPEED_FILE), -1, 0};
    folder->logs[LOG_EVENTS] = (journal){new_events_path(folder), -1, 0};
    folder->line_size = 3 * sizeof(short_text) + (size_t)max_i64(world()->size, TRGA_MAX_DEVICES) *
                                                     (TIME_KINDS + 1) * sizeof ", 1.234e-05";
    return ALLOCATE(folder->line, folder->line_size);
}

void logs_close(run_folder *folder) {
    for (int kind = 0; kind < LOG_KINDS; kind++) {
        journal_close(&folder->logs[kind]);
    }
    memory_free(folder->line);
}

trga_status logs_clear(run_folder *folder) {
    folder_remove_idle(folder->path.chars, EVENTS_PATTERN, 0);
    return journal_cut(&folder->logs[LOG_METRICS], 0);
}

/* Logs that were edited or lost are no reason to give up a run. They keep their whole entries. */
static trga_status rewind_lines(journal *log, int64_t wanted) {
    int64_t size = 0;
    TRY(log->descriptor < 0 ? journal_open(log, false) : TRGA_OK);
    TRY(journal_whole_lines(&size, log, min_i64(wanted, log->size)));
    if (size != wanted) {
        log_line(TRGA_LOG_WARNING, "%s has changed since the checkpoint, so steps may be missing",
                 log->path.chars);
    }
    return size != log->size ? journal_cut(log, size) : TRGA_OK;
}

static trga_status note_events(const char *name, void *user) {
    run_folder *folder = user;
    if (fnmatch(EVENTS_PATTERN, name, 0) == 0) {
        folder->logs[LOG_EVENTS].path = path_join(folder->path.chars, name);
    }
    return TRGA_OK;
}

/* A file that loses steps takes a new name, so that a TensorBoard which has it open starts over. */
static trga_status rewind_events(run_folder *folder, int64_t wanted) {
    journal *log = &folder->logs[LOG_EVENTS];
    TRY(folder_list(folder->path.chars, note_events, folder));
    TRY(journal_open(log, false));
    uint64_t size = (uint64_t)wanted;
    if (log->size == wanted) {
        return TRGA_OK;
    }
    if (log->size < wanted) {
        TRY(events_whole_size(&size, log->descriptor, log->path.chars, (uint64_t)log->size));
    }
    TRY(journal_cut(log, (int64_t)size));
    file_path renamed = new_events_path(folder);
    if (rename(log->path.chars, renamed.chars) != 0) {
        return file_failure(log->path.chars, "rename");
    }
    log->path = renamed;
    return TRGA_OK;
}

trga_status logs_rewind(run_folder *folder, const int64_t sizes[LOG_KINDS]) {
    TRY(rewind_lines(&folder->logs[LOG_METRICS], sizes[LOG_METRICS]));
    TRY(rewind_lines(&folder->logs[LOG_SPEED], sizes[LOG_SPEED]));
    return rewind_events(folder, sizes[LOG_EVENTS]);
}

void run_folder_log_sizes(int64_t sizes[LOG_KINDS], const run_folder *folder) {
    for (int kind = 0; kind < LOG_KINDS; kind++) {
        sizes[kind] = folder->logs[kind].size;
    }
}

trga_status run_folder_sync_logs(const run_folder *folder) {
    for (int kind = 0; kind < LOG_KINDS; kind++) {
        TRY(journal_sync(&folder->logs[kind]));
    }
    return TRGA_OK;
}

/* ---- Their entries -------------------------------------------------------------------------- */

static short_text with_plain_point(short_text text) {
    char *point = text.chars + strspn(text.chars, "-0123456789");
    if (*point != '\0' && *point != 'e') { /* the locale's, of any length */
        const char *fraction = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return text;
}

/* JSON for a number, with digits enough to read back exactly. */
static short_text number_text(double number) {
    short_text text = {"null"};
    for (int digits = 15; isfinite(number) && digits <= 17; digits++) {
        (void)snprintf(text.chars, sizeof text.chars, "%.*g", digits, number);
        if (strtod(text.chars, NULL) == number) {
            break;
        }
    }
    return isfinite(number) ? with_plain_point(text) : text;
}

/* Always of the same width. */
static short_text rough_text(double seconds) {
    short_text text;
    (void)snprintf(text.chars, sizeof text.chars, "%.3e", seconds);
    return with_plain_point(text);
}

static void append_times(run_folder *folder, const rank_times *times) {
    static const char *const keys[TIME_KINDS] = {"compute_s", "communication_s", "data_s"};
    for (int kind = 0; kind < TIME_KINDS; kind++) {
        text_append(folder->line, folder->line_size, ", \"%s\": [", keys[kind]);
        for (int rank = 0; rank < world()->size; rank++) {
            text_append(folder->line, folder->line_size, "%s%s", rank > 0 ? ", " : "",
                        rough_text(times[rank].seconds[kind]).chars);
        }
        text_append(folder->line, folder->line_size, "]");
    }
}

static void append_ranks(run_folder *folder, const step_details *ranks) {
    if (ranks->is_async) {
        text_append(folder->line, folder->line_size,
                    ", \"staleness\": %" PRId64 ", \"max_staleness\": %" PRId64, ranks->staleness,
                    ranks->max_staleness);
    }
    double total = 0;
    for (int i = 0; i < ranks->share_count; i++) {
        total += (double)ranks->shares[i];
    }
    for (int i = 0; i < ranks->share_count; i++) {
        text_append(folder->line, folder->line_size, "%s%s%s", i > 0 ? ", " : ", \"shares\": [",
                    rough_text((double)ranks->shares[i] / total).chars,
                    i + 1 < ranks->share_count ? "" : "]");
    }
    if (ranks->times != NULL) {
        append_times(folder, ranks->times);
    }
}

static trga_status end_line(run_folder *folder, int kind) {
    text_append(folder->line, folder->line_size, "}\n");
    return journal_append(&folder->logs[kind], folder->line, strlen(folder->line));
}

static trga_status log_metrics(run_folder *folder, const trga_progress *progress,
                               const event_scalar *figures, int count, const step_details *ranks) {
    (void)snprintf(folder->line, folder->line_size, "{\"step\": %" PRId64 ", \"epoch\": %" PRId64,
                   progress->step, progress->epoch);
    for (int i = 0; i < count; i++) {
        text_append(folder->line, folder->line_size, ", \"%s\": %s", figures[i].tag,
                    number_text(figures[i].value).chars);
    }
    if (ranks != NULL) {
        append_ranks(folder, ranks);
    }
    return end_line(folder, LOG_METRICS);
}

static trga_status log_speed(run_folder *folder, int64_t step, double samples_per_s) {
    (void)snprintf(folder->line, folder->line_size, "{\"step\": %" PRId64 ", \"samples_per_s\": %s",
                   step, rough_text(samples_per_s).chars);
    return end_line(folder, LOG_SPEED);
}

static trga_status log_event(run_folder *folder, int64_t step, const event_scalar *figures,
                             int count) {
    journal *log = &folder->logs[LOG_EVENTS];
    double now = calendar_seconds();
    if (log->size == 0) {
        event_record version = events_version(now);
        TRY(journal_append(log, version.bytes, version.size));
    }
    event_record record = events_scalars(now, step, figures, count);
    return journal_append(log, record.bytes, record.size);
}

trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress,
                                const step_details *more) {
    event_scalar figures[MOST_EVENT_SCALARS] = {
        {"loss", progress->loss}, {"lr", progress->lr}, {"grad_norm", progress->grad_norm}};
    int count = 3;
    if (progress->loss_scale > 1) {
        figures[count++] = (event_scalar){"loss_scale", progress->loss_scale};
    }
    TRY(log_metrics(folder, progress, figures, count, more));
    if (more != NULL && more->samples > 0) {
        double rate = (double)more->samples / fmax(more->seconds, 1e-9);
        figures[count++] = (event_scalar){"samples_per_s", rate};
        TRY(log_speed(folder, progress->step, rate));
    }
    return log_event(folder, progress->step, figures, count);
}

/* Only a classifier has the last two. */
trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress) {
    const event_scalar figures[] = {{"val_loss", progress->val_loss},
                                    {"val_accuracy", progress->val_accuracy},
                                    {"val_macro_f1", progress->val_macro_f1}};
    TRY(log_metrics(folder, progress, figures, COUNT_OF(figures), NULL));
    return log_event(folder, progress->step, figures,
                     isnan(progress->val_accuracy) ? 1 : COUNT_OF(figures));
}
