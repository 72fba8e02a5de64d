/* A run holds a lock on its metrics.jsonl, so there is no lock file to outlive it. */
#include "train/run/folder.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "formats/model_file.h"
#include "formats/tokenizer_files.h"
#include "models/hub_files.h"
#include "train/checkpoint/shelf.h"

/* What a run writes over without reading it. */
static const char *const by_products[] = {RUN_SPEED_FILE, RUN_SUMMARY_FILE, RUN_REPORT_FILE};

/* ---- Opening -------------------------------------------------------------------------------- */

/* Leaves NULL unless the file is a run's. */
static trga_status read_run_config(json_t **config, const run_folder *folder) {
    trga_status status = json_read_object(config, folder->config.chars, LARGEST_RUN_JSON);
    if (json_object_get(*config, RUN_CONFIG_KEY) == NULL) {
        json_decref(*config);
        *config = NULL;
    }
    return only_out_of_memory(status);
}

static trga_status find_run_config(bool *is_ours, const run_folder *folder) {
    json_t *config = NULL;
    TRY(read_run_config(&config, folder));
    *is_ours = config != NULL;
    json_decref(config);
    return TRGA_OK;
}

static trga_status refuse_run(const run_folder *folder) {
    return FAIL(TRGA_ERROR_INVALID,
                "%s already holds a run; choose another folder, go on with --resume, or replace it "
                "with --overwrite",
                folder->path.chars);
}

static trga_status refuse_stranger(const char *path) {
    return FAIL(TRGA_ERROR_INVALID,
                "%s is not a run's, and a run would overwrite it; choose another folder", path);
}

static trga_status check_contents(const run_folder *folder, bool may_hold_a_run) {
    bool has_config = path_exists(folder->config.chars);
    bool has_metrics = path_exists(folder->logs[LOG_METRICS].path.chars);
    bool is_ours = has_metrics;
    TRY(has_config && !has_metrics ? find_run_config(&is_ours, folder) : TRGA_OK);
    if (has_config && !is_ours) {
        return refuse_stranger(folder->config.chars);
    }
    int64_t step = 0;
    TRY(shelf_find(&step, folder->checkpoints.chars, INT64_MAX));
    bool holds_a_run = has_config || has_metrics || step > 0 || path_exists(folder->model.chars);
    if (holds_a_run && !may_hold_a_run) {
        return refuse_run(folder);
    }
    for (int i = 0; !holds_a_run && i < COUNT_OF(by_products); i++) {
        file_path path = path_join(folder->path.chars, by_products[i]);
        TRY(path_exists(path.chars) ? refuse_stranger(path.chars) : TRGA_OK);
    }
    if (path_is_folder(folder->model.chars)) {
        return FAIL(TRGA_ERROR_INVALID, "%s is a folder; move it, or choose another folder",
                    folder->model.chars);
    }
    return TRGA_OK;
}

static trga_status lock_metrics(run_folder *folder, bool may_exist) {
    journal *metrics = &folder->logs[LOG_METRICS];
    bool existed = path_exists(metrics->path.chars);
    TRY(folder_make(folder->path.chars));
    trga_status status = journal_open(metrics, !may_exist);
    if (status != TRGA_OK) {
        return errno == EEXIST ? refuse_run(folder) : status;
    }
    if (!file_try_lock(metrics->descriptor)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is in use by another run; wait for it, or choose another folder",
                    folder->path.chars);
    }
    metrics->size = lseek(metrics->descriptor, 0, SEEK_END); /* now that nobody adds to it */
    folder->only_a_lock = !existed && metrics->size == 0;
    return TRGA_OK;
}

static trga_status remove_files(const run_folder *folder, const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        file_path path = path_join(folder->path.chars, names[i]);
        if (unlink(path.chars) != 0 && errno != ENOENT) {
            return file_failure(path.chars, "remove");
        }
    }
    return TRGA_OK;
}

/* Those of a run's model. Any others were put there by someone, and stay. */
static trga_status remove_tokenizer_files(const run_folder *folder) {
    static const char *const names[] = {TOKENIZER_FILE, TOKENIZER_CONFIG_FILE};
    trga_weights *old = NULL;
    TRY(only_out_of_memory(trga_weights_open(&old, folder->model.chars)));
    bool has_them = old != NULL && trga_weights_metadata(old, MODEL_KEY_VERSION) != NULL &&
                    trga_weights_metadata(old, METADATA_TOKENIZER) != NULL;
    trga_weights_free(old);
    return has_them ? remove_files(folder, names, COUNT_OF(names)) : TRGA_OK;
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
    TRY(remove_files(folder, by_products, COUNT_OF(by_products)));
    return logs_clear(folder);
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
    json_t *config = NULL;
    trga_status status = new_run ? TRGA_OK : read_run_config(&config, folder);
    config = config != NULL ? config : json_object();
    remove_drafts(folder);
    status = status == TRGA_OK ? json_put(config, RUN_CONFIG_KEY, json_incref(flags)) : status;
    json_decref(flags);
    if (status == TRGA_OK) {
        status = write_config(folder, config, new_run);
    }
    json_decref(config);
    folder->only_a_lock = folder->only_a_lock && status != TRGA_OK;
    return advise(status);
}

static trga_status claim(run_folder *folder, const char *path, bool may_hold_a_run) {
    folder->path = path_format("%s", path);
    TRY(logs_create(folder));
    if (path[0] == '\0') {
        return FAIL(TRGA_ERROR_INVALID, "the run folder's name is empty; name a folder");
    }
    folder->model = path_join(path, RUN_MODEL_FILE);
    folder->replaced_model = path_join(path, RUN_REPLACED_MODEL_FILE);
    folder->config = path_join(path, RUN_CONFIG_FILE);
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
            (void)unlink(folder->logs[LOG_METRICS].path.chars);
        }
        logs_close(folder);
        memory_free(folder);
    }
}

/* ---- Resuming ------------------------------------------------------------------------------- */

trga_status run_folder_lock(run_folder **opened, const char *path) {
    TRY(ALLOCATE(*opened, 1));
    return close_on_failure(opened, claim(*opened, path, true));
}

trga_status run_folder_begin(run_folder *folder, const char *config) {
    bool is_blank = !path_exists(folder->config.chars) && folder->logs[LOG_METRICS].size == 0;
    bool is_ours = false;
    TRY(find_run_config(&is_ours, folder));
    bool holds_nothing = !path_exists(folder->model.chars) && (is_blank || is_ours);
    if (!holds_nothing && !shelf_is_new(folder->checkpoints.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s holds a run but no checkpoint to resume; choose another folder, or start "
                    "again with --overwrite in place of --resume",
                    folder->path.chars);
    }
    return take_over(folder, config, true);
}

trga_status run_folder_continue(run_folder *folder, const char *config,
                                const int64_t log_bytes[LOG_KINDS], bool finished) {
    if (finished && path_exists(folder->config.chars)) {
        remove_drafts(folder);
        folder->only_a_lock = false;
    } else {
        TRY(take_over(folder, config, false));
    }
    return logs_rewind(folder, log_bytes);
}

/* ---- Writing -------------------------------------------------------------------------------- */

/* Gives config.json the keys by which transformers knows the model, beside the run's flags. */
static trga_status describe_model(run_folder *folder, const trga_model *model) {
    json_t *config = json_object();
    trga_status status = config != NULL ? hub_files_describe(config, model) : json_out_of_memory();
    if (status == TRGA_OK && json_object_size(config) > 0) {
        json_t *old = NULL;
        status = read_run_config(&old, folder);
        json_t *flags =
            old != NULL ? json_incref(json_object_get(old, RUN_CONFIG_KEY)) : json_object();
        status = status == TRGA_OK ? json_put(config, RUN_CONFIG_KEY, json_incref(flags)) : status;
        json_decref(flags);
        status = status == TRGA_OK ? write_config(folder, config, false) : status;
        json_decref(old);
    }
    json_decref(config);
    return status;
}

trga_status run_folder_save_model(run_folder *folder, trga_model *model) {
    TRY(trga_model_save(model, folder->model.chars));
    (void)unlink(folder->replaced_model.chars);
    (void)journal_sync(&folder->logs[LOG_METRICS]);
    TRY(describe_model(folder, model));
    return hub_files_write_tokenizer(folder->path.chars, model);
}

const char *run_folder_shelf(const run_folder *folder) {
    return folder->checkpoints.chars;
}
