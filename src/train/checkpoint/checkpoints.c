#include "train/checkpoints.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"
#include "runtime/company.h"
#include "train/checkpoint/file.h"
#include "train/checkpoint/record.h"
#include "train/checkpoint/settings.h"
#include "train/checkpoint/shelf.h"
#include "train/kept_weights.h"
#include "train/trainer.h"
#include "train/validation.h"

enum { USUAL_SECONDS = 600 };

/* A smaller one is waited for. That takes milliseconds, in which a model so small could run many
 * steps past it, and a kill would then cost more than one interval. */
enum { BACKGROUND_BYTES = 8 << 20 };

struct checkpoints {
    fit *run;
    json_t *settings;
    double latest_time; /* of the latest snapshot, or of the start */

    /* While `writing`, the writer reads these and the run's best weights, and nothing changes
     * them. */
    snapshot snapshot;
    run_state state;       /* of the newest checkpoint; at step 0 if there is none */
    int64_t previous_step; /* of the good one before it, or 0 */

    pthread_t writer;
    bool writing;
    atomic_bool failed;
    saved_error error; /* the writer's, until it has been joined */
};

trga_status checkpoints_create(checkpoints **created, fit *f) {
    TRY(ALLOCATE(*created, 1));
    checkpoints *c = *created;
    c->run = f;
    c->latest_time = system_seconds();
    TRY(run_settings_describe(&c->settings, f));
    return snapshot_create(&c->snapshot, f->trainer, f->best_weights);
}

static void join_writer(checkpoints *c) {
    if (c->writing) {
        (void)pthread_join(c->writer, NULL);
        c->writing = false;
    }
}

void checkpoints_free(checkpoints *c) {
    if (c != NULL) {
        join_writer(c);
        snapshot_release(&c->snapshot);
        json_decref(c->settings);
        memory_free(c);
    }
}

static int tensor_count(const checkpoints *c) {
    return c->state.progress.best_step > 0 ? c->snapshot.count : c->snapshot.count_without_best;
}

/* Calls `visit` with room for each whole tensor in turn. */
static trga_status for_each_tensor(const checkpoints *c, const trga_weights *file,
                                   trga_status (*visit)(float *whole, const snapshot_tensor *tensor,
                                                        int index, const trga_weights *file)) {
    for (int i = 0; i < tensor_count(c); i++) {
        float *whole = NULL;
        TRY(ALLOCATE(whole, shape_elements(&c->snapshot.tensors[i].type.shape)));
        trga_status status = visit(whole, &c->snapshot.tensors[i], i, file);
        memory_free(whole);
        TRY(status);
    }
    return TRGA_OK;
}

/* ---- Saving --------------------------------------------------------------------------------- */

/* The metrics that a checkpoint counts on reach the disk before it does, and it before the one that
 * it makes needless is removed. */
static trga_status write_snapshot(const checkpoints *c) {
    const char *shelf = run_folder_shelf(c->run->folder);
    int64_t step = c->state.progress.step;
    TRY(run_folder_sync_logs(c->run->folder));
    TRY(folder_make(shelf));
    char *record = NULL;
    TRY(record_print(&record, &c->state, c->settings));
    trga_status status = checkpoint_file_write(shelf_path(shelf, step).chars, record,
                                               c->snapshot.tensors, tensor_count(c));
    memory_free(record);
    return status == TRGA_OK ? shelf_prune(shelf, step, c->previous_step) : status;
}

static void *run_writer(void *user) {
    checkpoints *c = user;
    trga_status status = write_snapshot(c);
    if (status != TRGA_OK) {
        error_set("%s; earlier checkpoints are whole, so put that right and use --resume",
                  trga_error_message());
        error_save(&c->error, status);
        atomic_store(&c->failed, true);
    }
    return NULL;
}

trga_status checkpoints_wait(checkpoints *c) {
    join_writer(c);
    return error_restore(&c->error);
}

bool checkpoints_wanted(const checkpoints *c) {
    return atomic_load(&c->failed) || (c->run->options.checkpoint_every == 0 &&
                                       system_seconds() - c->latest_time >= USUAL_SECONDS);
}

static bool scale_is_dynamic(const job *training) {
    return training->use.rule.recipe.loss_scale == TRGA_DYNAMIC_LOSS_SCALE;
}

static trga_status note_trainer(run_state *state, trga_trainer *trainer) {
    update_state update;
    TRY(trainer_state(&update, trainer));
    state->micro_batches = trainer_job(trainer)->use.micro_batches;
    state->dynamic_loss_scale =
        scale_is_dynamic(trainer_job(trainer)) ? (int64_t)update.loss_scale : 0;
    state->clean_steps = update.clean_steps;
    state->overflows = update.overflows;
    return TRGA_OK;
}

static trga_status contribute(float *whole, const snapshot_tensor *tensor, int index,
                              const trga_weights *file) {
    (void)index;
    (void)file;
    return snapshot_export(whole, tensor);
}

static trga_status start_writing(checkpoints *c) {
    const stages *plan = c->snapshot.job->stages;
    const trga_model *model = c->run->model;
    run_folder_log_sizes(c->state.log_bytes, c->run->folder);
    uint64_t bytes =
        model->definition->variable_bytes + plan->moment_bytes * (uint64_t)plan->moment_count;
    if (partition_divides(model->partition) || bytes < BACKGROUND_BYTES) {
        (void)run_writer(c);
    } else {
        trga_status status = thread_start(&c->writer, run_writer, c);
        c->writing = status == TRGA_OK;
        if (!c->writing) {
            error_save(&c->error, status);
        }
    }
    return c->writing ? TRGA_OK : error_restore(&c->error);
}

trga_status checkpoints_save(checkpoints *c) {
    const fit *f = c->run;
    TRY(checkpoints_wait(c));
    bool same_step = f->state.progress.step == c->state.progress.step;
    if (same_step && f->state.validated_step == c->state.validated_step) {
        return TRGA_OK;
    }
    TRY(snapshot_take(&c->snapshot));
    c->previous_step = same_step ? c->previous_step : c->state.progress.step;
    c->state = f->state;
    TRY(note_trainer(&c->state, f->trainer));
    trga_status status = TRGA_OK;
    if (company_leads(f->model)) {
        status = start_writing(c);
    } else if (partition_divides(f->model->partition)) {
        status = for_each_tensor(c, NULL, contribute);
    }
    c->latest_time = system_seconds();
    return status;
}

/* ---- Resuming ------------------------------------------------------------------------------- */

/* What follows the semicolon of a reader's message is advice, which does not suit a checkpoint. */
static void warn_of_damage(const char *path) {
    const char *cause = trga_error_message();
    size_t named = strncmp(cause, path, strlen(path)) == 0 ? strlen(path) : 0;
    log_line(TRGA_LOG_WARNING, "passing over a damaged checkpoint: %.*s",
             (int)(named + strcspn(cause + named, ";")), cause);
}

/* Leaves `file` NULL if the shelf has no checkpoint at all. */
static trga_status open_newest_good(trga_weights **file, int64_t *step, const char *shelf) {
    TRY(shelf_find(step, shelf, INT64_MAX));
    while (*step > 0) {
        file_path path = shelf_path(shelf, *step);
        trga_status status = checkpoint_file_open(file, path.chars);
        if (status == TRGA_OK || status == TRGA_ERROR_MEMORY) {
            return status;
        }
        warn_of_damage(path.chars);
        TRY(shelf_find(step, shelf, *step));
        if (*step == 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "every checkpoint in %s is damaged; restore one, or start again with "
                        "--overwrite in place of --resume",
                        shelf);
        }
    }
    return TRGA_OK;
}

static trga_status read_state(checkpoints *c, const trga_weights *file, int64_t step) {
    c->state = c->run->state;
    TRY(record_read(&c->state, trga_weights_metadata(file, CHECKPOINT_KEY_RECORD), c->settings));
    if (c->state.progress.step != step) {
        return FAIL(TRGA_ERROR_INVALID, "it is of step %" PRId64 "; give it back its own name",
                    c->state.progress.step);
    }
    for (int i = 0; i < tensor_count(c); i++) {
        TRY(checkpoint_file_read(NULL, file, &c->snapshot.tensors[i], i));
    }
    return TRGA_OK;
}

/* The leading process's part, which leaves `state` at step 0 if the run is to begin. */
static trga_status find_checkpoint(trga_weights **file, checkpoints *c) {
    fit *f = c->run;
    TRY(run_folder_lock(&f->folder, f->options.out));
    const char *shelf = run_folder_shelf(f->folder);
    int64_t step = 0;
    TRY(open_newest_good(file, &step, shelf));
    if (*file == NULL) {
        return run_folder_begin(f->folder, f->options.config);
    }
    trga_status status = read_state(c, *file, step);
    if (status != TRGA_OK) {
        error_prefix("cannot resume from %s", shelf_path(shelf, step).chars);
        return status;
    }
    return shelf_find(&c->previous_step, shelf, step);
}

/* Only the leading process has the file. The others add zeros to what it reads. */
static trga_status restore_tensor(float *whole, const snapshot_tensor *tensor, int index,
                                  const trga_weights *file) {
    TRY(file != NULL ? checkpoint_file_read(whole, file, tensor, index) : TRGA_OK);
    TRY(team_sum_words(tensor->model->team, whole, shape_elements(&tensor->type.shape)));
    return snapshot_import(tensor, whole);
}

/* Batch norm sees the micro-batches, so a run keeps those that it had unless it is given others. */
static trga_status restore_micro_batches(const fit *f) {
    job *j = trainer_job(f->trainer);
    int saved = (int)f->state.micro_batches;
    if (j->micro_batches_settled || !j->stages->uses_batch_statistics || saved == 0 ||
        saved == j->use.micro_batches) {
        return TRGA_OK;
    }
    log_line(TRGA_LOG_INFO, "going on with the run's number of micro-batches, %d", saved);
    TRY(job_arrange(j, saved, j->use.recompute));
    return job_reserve(j, batches_largest(&f->batches));
}

/* The precision and the kind of loss scale may have changed; a new kind starts afresh. */
static trga_status restore_trainer(fit *f) {
    trga_progress *p = &f->state.progress;
    update_state state;
    TRY(trainer_state(&state, f->trainer));
    state.updates = p->step - p->skipped_steps;
    state.skipped = p->skipped_steps;
    state.loss = p->loss;
    state.grad_norm = p->grad_norm;
    state.lr = p->lr;
    bool dynamic = scale_is_dynamic(trainer_job(f->trainer));
    if (dynamic == (f->state.dynamic_loss_scale > 0)) {
        state.loss_scale = dynamic ? (float)f->state.dynamic_loss_scale : state.loss_scale;
        state.clean_steps = (int32_t)f->state.clean_steps;
        state.overflows = (int32_t)f->state.overflows;
    }
    p->loss_scale = state.loss_scale;
    return trainer_seek(f->trainer, &state);
}

/* The best weights are taken first for the model's constants, which lie among them. */
static trga_status go_on(checkpoints *c, const trga_weights *file) {
    fit *f = c->run;
    trga_progress *p = &f->state.progress;
    f->state = c->state;
    TRY(restore_micro_batches(f));
    p->resumed_from = p->step;
    p->epoch = ceil_div(p->step, batches_per_epoch(&f->batches));
    bool finished = p->step == p->total_steps || validation_out_of_patience(f);
    if (f->folder != NULL) {
        TRY(run_folder_continue(f->folder, f->options.config, f->state.log_bytes, finished));
    }
    f->model->batches_consumed = f->state.first_batch + p->step;
    TRY(f->best_weights != NULL ? kept_weights_take(f->best_weights, f->model) : TRGA_OK);
    TRY(for_each_tensor(c, file, restore_tensor));
    return restore_trainer(f);
}

trga_status checkpoints_resume(checkpoints *c) {
    const trga_model *model = c->run->model;
    trga_weights *file = NULL;
    trga_status status = company_leads(model) ? find_checkpoint(&file, c) : TRGA_OK;
    if (status == TRGA_OK) {
        status = company_broadcast(model, &c->state, sizeof c->state, "the newest checkpoint");
    }
    if (status == TRGA_OK && c->state.progress.step > 0) {
        status = go_on(c, file);
    }
    trga_weights_free(file);
    return status;
}
