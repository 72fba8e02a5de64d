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

#include "base/memory.h"
#include "base/text.h"
#include "formats/model_file.h"

#define CONFIG_KEY "triga"

enum { LARGEST_CONFIG = 16 << 20 };

struct run_folder {
    file_path path, model, replaced_model, config, metrics;
    int metrics_descriptor;
    off_t metrics_size; /* up to the end of the last whole line */
};

/* ---- Opening -------------------------------------------------------------------------------- */

static trga_status print_config(char **text, const char *config) {
    json_t *flags = NULL;
    TRY(json_parse(&flags, JSON_OBJECT, config, strlen(config), "the run's config"));
    json_t *whole = json_object();
    trga_status status = json_put(whole, CONFIG_KEY, flags);
    if (status == TRGA_OK) {
        status = json_print(text, whole, JSON_INDENT(2));
    }
    json_decref(whole);
    return status;
}

static bool is_run_config(const char *path) {
    char *text = NULL;
    size_t size = 0;
    json_t *config = NULL;
    bool is_ours = file_read(&text, &size, path, LARGEST_CONFIG) == TRGA_OK &&
                   json_parse(&config, JSON_OBJECT, text, size, path) == TRGA_OK &&
                   json_object_get(config, CONFIG_KEY) != NULL;
    json_decref(config);
    memory_free(text);
    return is_ours;
}

static trga_status refuse_run(const run_folder *folder) {
    return FAIL(TRGA_ERROR_INVALID,
                "%s already holds a run; choose another folder, or replace it with --overwrite",
                folder->path.chars);
}

static trga_status check_contents(const run_folder *folder, bool overwrite) {
    bool has_config = path_exists(folder->config.chars);
    bool has_metrics = path_exists(folder->metrics.chars);
    if (has_config && !has_metrics && !is_run_config(folder->config.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is not a run's, and a run would overwrite it; choose another folder",
                    folder->config.chars);
    }
    if (!overwrite && (has_config || has_metrics || path_exists(folder->model.chars))) {
        return refuse_run(folder);
    }
    if (path_is_folder(folder->model.chars)) {
        return FAIL(TRGA_ERROR_INVALID, "%s is a folder; move it, or choose another folder",
                    folder->model.chars);
    }
    return TRGA_OK;
}

static trga_status lock_metrics(run_folder *folder, bool overwrite) {
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    folder->metrics_descriptor =
        open(folder->metrics.chars, flags | (overwrite ? 0 : O_EXCL), 0666);
    if (folder->metrics_descriptor < 0) {
        return errno == EEXIST ? refuse_run(folder) : file_failure(folder->metrics.chars, "write");
    }
    if (!file_try_lock(folder->metrics_descriptor)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is in use by another run; wait for it, or choose another folder",
                    folder->path.chars);
    }
    return TRGA_OK;
}

/* The old model loses its name before anything describes the new run, and its bytes only once the
 * new model is whole. */
static trga_status retire_old_run(run_folder *folder) {
    if (rename(folder->model.chars, folder->replaced_model.chars) != 0 && errno != ENOENT) {
        return file_failure(folder->model.chars, "set aside");
    }
    folder_sync(folder->path.chars);
    return ftruncate(folder->metrics_descriptor, 0) == 0
               ? TRGA_OK
               : file_failure(folder->metrics.chars, "write");
}

/* The config is drafted first, so that a full disk is found while an old run is still intact. */
static trga_status begin_run(run_folder *folder, const char *config) {
    file_draft draft;
    TRY(draft_begin(&draft, folder->config.chars));
    trga_status status = draft_write(&draft, config, strlen(config));
    if (status == TRGA_OK) {
        status = draft_write(&draft, "\n", 1);
    }
    if (status == TRGA_OK) {
        status = retire_old_run(folder);
    }
    return draft_end(&draft, status);
}

static trga_status claim(run_folder *folder, const char *config, bool overwrite) {
    bool had_metrics = path_exists(folder->metrics.chars);
    TRY(check_contents(folder, overwrite));
    TRY(folder_make(folder->path.chars));
    TRY(lock_metrics(folder, overwrite));
    if (had_metrics) {
        draft_remove_abandoned(folder->path.chars, 0);
    }
    trga_status status = begin_run(folder, config);
    if (status != TRGA_OK && !had_metrics) {
        (void)unlink(folder->metrics.chars);
    }
    return status;
}

trga_status run_folder_open(run_folder **opened, const char *path, const char *config,
                            bool overwrite) {
    *opened = NULL;
    if (path[0] == '\0') {
        return FAIL(TRGA_ERROR_INVALID, "the run folder's name is empty; name a folder");
    }
    run_folder *folder = NULL;
    TRY(ALLOCATE(folder, 1));
    folder->path = path_format("%s", path);
    folder->model = path_join(path, RUN_MODEL_FILE);
    folder->replaced_model = path_join(path, RUN_REPLACED_MODEL_FILE);
    folder->config = path_join(path, "config.json");
    folder->metrics = path_join(path, "metrics.jsonl");
    folder->metrics_descriptor = -1;

    char *text = NULL;
    trga_status status = print_config(&text, config != NULL ? config : "{}");
    if (status == TRGA_OK) {
        status = claim(folder, text, overwrite);
    }
    memory_free(text);
    if (status == TRGA_ERROR_IO) {
        error_set("%s; choose a folder that can be written", trga_error_message());
    }
    if (status != TRGA_OK) {
        run_folder_close(folder);
        return status;
    }
    *opened = folder;
    return TRGA_OK;
}

void run_folder_close(run_folder *folder) {
    if (folder != NULL) {
        file_close(folder->metrics_descriptor);
        memory_free(folder);
    }
}

/* ---- Writing -------------------------------------------------------------------------------- */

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
    char *point = text.chars + strspn(text.chars, "-0123456789");
    if (isfinite(number) && *point != '\0' && *point != 'e') { /* the locale's, of any length */
        const char *fraction = point + strcspn(point, "0123456789");
        *point = '.';
        memmove(point + 1, fraction, strlen(fraction) + 1);
    }
    return text;
}

static trga_status append_line(run_folder *folder, const trga_progress *progress,
                               const char *members) {
    char line[2 * sizeof(short_text)] = "";
    text_append(line, sizeof line, "{\"step\": %" PRId64 ", \"epoch\": %" PRId64 ", %s}\n",
                progress->step, progress->epoch, members);
    trga_status status =
        file_write_all(folder->metrics_descriptor, folder->metrics.chars, line, strlen(line));
    if (status == TRGA_OK) {
        folder->metrics_size += (off_t)strlen(line);
    } else if (ftruncate(folder->metrics_descriptor, folder->metrics_size) != 0) {
        error_set("%s, and its last line may be cut short", trga_error_message());
    }
    return status;
}

trga_status run_folder_log_step(run_folder *folder, const trga_progress *progress) {
    short_text members = {""};
    text_append(members.chars, sizeof members.chars, "\"loss\": %s, \"lr\": %s, \"grad_norm\": %s",
                number_text(progress->loss).chars, number_text(progress->lr).chars,
                number_text(progress->grad_norm).chars);
    return append_line(folder, progress, members.chars);
}

trga_status run_folder_log_validation(run_folder *folder, const trga_progress *progress) {
    short_text members = {""};
    text_append(members.chars, sizeof members.chars, "\"val_loss\": %s, \"val_accuracy\": %s",
                number_text(progress->val_loss).chars, number_text(progress->val_accuracy).chars);
    return append_line(folder, progress, members.chars);
}

trga_status run_folder_save_model(run_folder *folder, trga_model *model) {
    TRY(trga_model_save(model, folder->model.chars));
    (void)unlink(folder->replaced_model.chars);
    (void)fsync(folder->metrics_descriptor);
    return TRGA_OK;
}
