/* A run holds a lock on its metrics.jsonl, so there is no lock file to outlive it. */
#include "train/run_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/world/world.h"
#include "formats/model_file.h"
#include "formats/tokenizer_files.h"
#include "models/hub_files.h"
#include "train/checkpoint/shelf.h"

#define CONFIG_KEY "triga"

enum { LARGEST_CONFIG = 16 << 20 };

struct run_folder {
    file_path path, model, replaced_model, config, metrics, checkpoints;
    bool only_a_lock; /* metrics.jsonl was made to be locked, and no run has begun */
    int metrics_descriptor;
    off_t metrics_size; /* up to the end of the last whole line */
    char *line;         /* room for the longest */
    size_t line_size;
};

/* ---- Opening -------------------------------------------------------------------------------- */

/* NULL unless the file is a run's. */
static json_t *read_run_config(const char *path) {
    json_t *config = NULL;
    if (json_read_object(&config, path, LARGEST_CONFIG) != TRGA_OK ||
        json_object_get(config, CONFIG_KEY) == NULL) {
        json_decref(config);
        return NULL;
    }
    return config;
}

static bool is_run_config(const char *path) {
    json_t *config = read_run_config(path);
    bool is_ours = config != NULL;
    json_decref(config);
    return is_ours;
}

static trga_status refuse_run(const run_folder *folder) {
    return FAIL(TRGA_ERROR_INVALID,
                "%s already holds a run; choose another folder, go on with --resume, or replace it "
                "with --overwrite",
                folder->path.chars);
}

static trga_status check_contents(const run_folder *folder, bool may_hold_a_run) {
    bool has_config = path_exists(folder->config.chars);
    bool has_metrics = path_exists(folder->metrics.chars);
    if (has_config && !has_metrics && !is_run_config(folder->config.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is not a run's, and a run would overwrite it; choose another folder",
                    folder->config.chars);
    }
    int64_t step = 0;
    TRY(shelf_find(&step, folder->checkpoints.chars, INT64_MAX));
    if (!may_hold_a_run &&
        (has_config || has_metrics || step > 0 || path_exists(folder->model.chars))) {
        return refuse_run(folder);
    }
    if (path_is_folder(folder->model.chars)) {
        return FAIL(TRGA_ERROR_INVALID, "%s is a folder; move it, or choose another folder",
                    folder->model.chars);
    }
    return TRGA_OK;
}

static trga_status lock_metrics(run_folder *folder, bool may_exist) {
    bool existed = path_exists(folder->metrics.chars);
    TRY(folder_make(folder->path.chars));
    int flags = O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    folder->metrics_descriptor =
        open(folder->metrics.chars, flags | (may_exist ? 0 : O_EXCL), 0666);
    if (folder->metrics_descriptor < 0) {
        return errno == EEXIST ? refuse_run(folder) : file_failure(folder->metrics.chars, "write");
    }
    if (!file_try_lock(folder->metrics_descriptor)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is in use by another run; wait for it, or choose another folder",
                    folder->path.chars);
    }
    folder->metrics_size = lseek(folder->metrics_descriptor, 0, SEEK_END);
    folder->only_a_lock = !existed && folder->metrics_size == 0;
    return TRGA_OK;
}

static trga_status cut_metrics(run_folder *folder, off_t size) {
    if (ftruncate(folder->metrics_descriptor, size) != 0) {
        return file_failure(folder->metrics.chars, "write");
    }
    folder->metrics_size = size;
    return TRGA_OK;
}

/* Those of a run's model. Any others were put there by someone, and stay. */
static trga_status remove_tokenizer_files(const run_folder *folder) {
    static const char *const names[] = {TOKENIZER_FILE, TOKENIZER_CONFIG_FILE};
    trga_weights *old = NULL;
    bool has_them = trga_weights_open(&old, folder->model.chars) == TRGA_OK &&
                    trga_weights_metadata(old, MODEL_KEY_VERSION) != NULL &&
                    trga_weights_metadata(old, METADATA_TOKENIZER) != NULL;
    trga_weights_free(old);
    for (int i = 0; has_them && i < COUNT_OF(names); i++) {
        file_path path = path_join(folder->path.chars, names[i]);
        if (unlink(path.chars) != 0 && errno != ENOENT) {
            return file_failure(path.chars, "remove");
        }
    }
    return TRGA_OK;
}

/* The old model loses its name before anything describes the new run, and its bytes only once the
 * new model is whole. */
static trga_status retire_old_run(run_folder *folder) {
    TRY(remove_tokenizer_files(folder));
    if (rename(folder->model.chars, folder->replaced_model.chars) != 0 && errno != ENOENT) {
        return file_failure(folder->model.chars, "set aside");
    }
    folder_sync(folder->path.chars);
    TRY(shelf_clear(folder->checkpoints.chars));
    return cut_metrics(folder, 0);
}

static void remove_drafts(const run_folder *folder) {
    if (!folder->only_a_lock) { /* else no run was here, and they are someone else's */
        draft_remove_abandoned(folder->path.chars, 0);
    }
    draft_remove_abandoned(folder->checkpoints.chars, 0);
}

/* The config is drafted first, so that a full disk is found while an old run is still intact. */
static trga_status write_config_text(run_folder *folder, const char *text, bool new_run) {
    file_draft draft;
    TRY(draft_begin(&draft, folder->config.chars));
    trga_status status = draft_write(&draft, text, strlen(text));
    if (status == TRGA_OK) {
        status = draft_write(&draft, "\n", 1);
    }
    if (status == TRGA_OK && new_run) {
        status = retire_old_run(folder);
    }
    return draft_end(&draft, status);
}

static trga_status write_config(run_folder *folder, const json_t *config, bool new_run) {
    char *text = NULL;
    TRY(json_print(&text, config, JSON_INDENT(2)));
    trga_status status = write_config_text(folder, text, new_run);
    memory_free(text);
    return status;
}

static trga_status advise(trga_status status) {
    if (status == TRGA_ERROR_IO) {
        error_set("%s; choose a folder that can be written", trga_error_message());
    }
    return status;
}

/* Makes a locked folder this run's. One that goes on keeps what describes its saved model. */
static trga_status take_over(run_folder *folder, const char *given, bool new_run) {
    const char *text = given != NULL ? given : "{}";
    json_t *flags = NULL;
    TRY(json_parse(&flags, JSON_OBJECT, text, strlen(text), "the run's config"));
    json_t *config = new_run ? NULL : read_run_config(folder->config.chars);
    config = config != NULL ? config : json_object();
    remove_drafts(folder);
    trga_status status = json_put(config, CONFIG_KEY, flags);
    if (status == TRGA_OK) {
        status = write_config(folder, config, new_run);
    }
    json_decref(config);
    folder->only_a_lock = folder->only_a_lock && status != TRGA_OK;
    return advise(status);
}

static trga_status claim(run_folder *folder, const char *path, bool may_hold_a_run) {
    folder->metrics_descriptor = -1;
    if (path[0] == '\0') {
        return FAIL(TRGA_ERROR_INVALID, "the run folder's name is empty; name a folder");
    }
    folder->line_size = 3 * sizeof(short_text) + (size_t)max_i64(world()->size, TRGA_MAX_DEVICES) *
                                                     (TIME_KINDS + 1) * sizeof ", 1.234e-05";
    TRY(ALLOCATE(folder->line, folder->line_size));
    folder->path = path_format("%s", path);
    folder->model = path_join(path, RUN_MODEL_FILE);
    folder->replaced_model = path_join(path, RUN_REPLACED_MODEL_FILE);
    folder->config = path_join(path, "config.json");
    folder->metrics = path_join(path, "metrics.jsonl");
    folder->checkpoints = path_join(path, "checkpoints");
    TRY(check_contents(folder, may_hold_a_run));
    return advise(lock_metrics(folder, may_hold_a_run));
}

static trga_status close_on_failure(run_folder **folder, trga_status status) {
    if (status != TRGA_OK) {
        run_folder_close(*folder);
        *folder = NULL;
    }
    return status;
}

trga_status run_folder_open(run_folder **opened, const char *path, const char *config,
                            bool overwrite) {
    TRY(ALLOCATE(*opened, 1));
    TRY(close_on_failure(opened, claim(*opened, path, overwrite)));
    return close_on_failure(opened, take_over(*opened, config, true));
}

void run_folder_close(run_folder *folder) {
    if (folder != NULL) {
        if (folder->only_a_lock) {
            (void)unlink(folder->metrics.chars);
        }
        file_close(folder->metrics_descriptor);
        memory_free(folder->line);
        memory_free(folder);
    }
}

/* ---- Resuming ------------------------------------------------------------------------------- */

trga_status run_folder_lock(run_folder **opened, const char *path) {
    TRY(ALLOCATE(*opened, 1));
    return close_on_failure(opened, claim(*opened, path, true));
}

trga_status run_folder_begin(run_folder *folder, const char *config) {
    bool is_blank = !path_exists(folder->config.chars) && folder->metrics_size == 0;
    bool holds_nothing =
        !path_exists(folder->model.chars) && (is_blank || is_run_config(folder->config.chars));
    if (!holds_nothing && !shelf_is_new(folder->checkpoints.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s holds a run but no checkpoint to resume; choose another folder, or start "
                    "again with --overwrite in place of --resume",
                    folder->path.chars);
    }
    return take_over(folder, config, true);
}

/* Metrics that were edited or lost are no reason to give up a run. They keep their whole lines. */
static trga_status rewind_metrics(run_folder *folder, off_t wanted) {
    off_t size = wanted < folder->metrics_size ? wanted : folder->metrics_size;
    for (char last = '\0'; size > 0; size--) {
        TRY(file_read_at(folder->metrics_descriptor, folder->metrics.chars, &last, 1,
                         (uint64_t)size - 1));
        if (last == '\n') {
            break;
        }
    }
    if (size != wanted) {
        log_line(TRGA_LOG_WARNING, "%s has changed since the checkpoint, so steps may be missing",
                 folder->metrics.chars);
    }
    return cut_metrics(folder, size);
}

trga_status run_folder_continue(run_folder *folder, const char *config, int64_t metrics_bytes,
                                bool finished) {
    if (finished && path_exists(folder->config.chars)) {
        remove_drafts(folder);
        folder->only_a_lock = false;
    } else {
        TRY(take_over(folder, config, false));
    }
    return rewind_metrics(folder, (off_t)metrics_bytes);
}

/* ---- Writing -------------------------------------------------------------------------------- */

static short_text with_plain_point(short_text text) {
    char *point = text.chars + strspn(text.chars, "-0123456789");
    if (*point != '\0' && *point != 'e') { /* the locale's, of any length */
        const char *fraction = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return text;
}

/* JSON for a number, with digits enough to read back exactly. Made by hand, since a step must not
 * allocate. */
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

static short_text rough_text(double seconds) {
    short_text text;
    (void)snprintf(text.chars, sizeof text.chars, "%.3e", seconds);
    return with_plain_point(text);
}

/* Every figure has the same width, so that the length of the file, which checkpoints record, does
 * not depend on a clock. */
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

static void append_ranks(run_folder *folder, const rank_figures *ranks) {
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

static trga_status append_line(run_folder *folder, const trga_progress *progress,
                               const char *members, const rank_figures *ranks) {
    char *line = folder->line;
    line[0] = '\0';
    text_append(line, folder->line_size, "{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", %s",
                progress->step, progress->epoch, members);
    if (ranks != NULL) {
        append_ranks(folder, ranks);
    }
    text_append(line, folder->line_size, "}\n");
    trga_status status =
        file_write_all(folder->metrics_descriptor, folder->metrics.chars, line, strlen(line));
    if (status == TRGA_OK) {
        folder->metrics_size += (off_t)strlen(line);
    } else if (ftruncate(folder->metrics_descriptor, folder->metrics_size) != 0) {
        error_set("%s, and its last line may be cut short", trga_error_message());
    }
    return status;
}

trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress,
                                const rank_figures *ranks) {
    short_text members = {""};
    text_append(members.chars, sizeof members.chars, "\"loss\": %s, \"lr\": %s, \"grad_norm\": %s",
                number_text(progress->loss).chars, number_text(progress->lr).chars,
                number_text(progress->grad_norm).chars);
    if (progress->loss_scale > 1) {
        text_append(members.chars, sizeof members.chars, ", \"loss_scale\": %.9g",
                    progress->loss_scale);
    }
    return append_line(folder, progress, members.chars, ranks);
}

trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress) {
    short_text members = {""};
    text_append(members.chars, sizeof members.chars,
                "\"val_loss\": %s, \"val_accuracy\": %s, \"val_macro_f1\": %s",
                number_text(progress->val_loss).chars, number_text(progress->val_accuracy).chars,
                number_text(progress->val_macro_f1).chars);
    return append_line(folder, progress, members.chars, NULL);
}

/* Gives config.json the keys by which transformers knows the model, beside the run's flags. */
static trga_status describe_model(run_folder *folder, const trga_model *model) {
    json_t *config = json_object();
    trga_status status = hub_files_describe(config, model);
    if (status == TRGA_OK && json_object_size(config) > 0) {
        json_t *old = read_run_config(folder->config.chars);
        json_t *flags = old != NULL ? json_incref(json_object_get(old, CONFIG_KEY)) : json_object();
        status = json_put(config, CONFIG_KEY, flags);
        status = status == TRGA_OK ? write_config(folder, config, false) : status;
        json_decref(old);
    }
    json_decref(config);
    return status;
}

trga_status run_folder_save_model(run_folder *folder, trga_model *model) {
    TRY(trga_model_save(model, folder->model.chars));
    (void)unlink(folder->replaced_model.chars);
    (void)fsync(folder->metrics_descriptor);
    TRY(describe_model(folder, model));
    return hub_files_write_tokenizer(folder->path.chars, model);
}

const char *run_folder_shelf(const run_folder *folder) {
    return folder->checkpoints.chars;
}

trga_status run_folder_sync_metrics(const run_folder *folder) {
    return fsync(folder->metrics_descriptor) == 0 || errno == EINVAL
               ? TRGA_OK
               : file_failure(folder->metrics.chars, "write");
}

int64_t run_folder_metrics_bytes(const run_folder *folder) {
    return folder->metrics_size;
}
