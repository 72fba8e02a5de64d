#include "train/checkpoints.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"
#include "train/checkpoint/file.h"
#include "train/checkpoint/record.h"
#include "train/checkpoint/settings.h"
#include "train/checkpoint/shelf.h"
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
    return snapshot_create(&c->snapshot, trainer_job(f->trainer), f->best_weights);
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

/* ---- Saving --------------------------------------------------------------------------------- */

/* The metrics that a checkpoint counts on reach the disk before it does, and it before the one that
 * it makes needless is removed. */
static trga_status write_snapshot(const checkpoints *c) {
    const char *shelf = run_folder_shelf(c->run->folder);
    int64_t step = c->state.progress.step;
    TRY(run_folder_sync_metrics(c->run->folder));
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

bool checkpoints_due(const checkpoints *c) {
    int64_t every = c->run->options.checkpoint_every;
    return atomic_load(&c->failed) ||
           (every > 0 ? c->run->state.progress.step % every == 0
                      : system_seconds() - c->latest_time >= USUAL_SECONDS);
}

static bool scale_is_dynamic(const job *training) {
    return training->use.rule.recipe.loss_scale == TRGA_DYNAMIC_LOSS_SCALE;
}

static void note_trainer(run_state *state, const snapshot *taken) {
    update_state update;
    memcpy(&update, taken->optimizer, sizeof update);
    state->micro_batches = taken->job->use.micro_batches;
    state->dynamic_loss_scale = scale_is_dynamic(taken->job) ? (int64_t)update.loss_scale : 0;
    state->clean_steps = update.clean_steps;
    state->overflows = update.overflows;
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
    c->state.metrics_bytes = run_folder_metrics_bytes(f->folder);
    note_trainer(&c->state, &c->snapshot);
    c->latest_time = system_seconds();
    trga_status status = thread_start(&c->writer, run_writer, c);
    c->writing = status == TRGA_OK;
    if (!c->writing) {
        error_save(&c->error, status);
    }
    uint64_t bytes =
        f->model->definition->variable_bytes + c->snapshot.job->stages->optimizer_bytes;
    return c->writing && bytes >= BACKGROUND_BYTES ? TRGA_OK : checkpoints_wait(c);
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

/* The snapshot is taken first for the model's constants, which lie among its weights. */
static trga_status load(checkpoints *c, const trga_weights *file, int64_t step) {
    fit *f = c->run;
    c->state = f->state;
    TRY(record_read(&c->state, trga_weights_metadata(file, CHECKPOINT_KEY_RECORD), c->settings));
    if (c->state.progress.step != step) {
        return FAIL(TRGA_ERROR_INVALID, "it is of step %" PRId64 "; give it back its own name",
                    c->state.progress.step);
    }
    TRY(snapshot_take(&c->snapshot));
    if (f->best_weights != NULL) {
        memcpy(f->best_weights, c->snapshot.weights, f->model->definition->variable_bytes);
    }
    return checkpoint_file_read(file, c->snapshot.tensors, tensor_count(c));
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

static trga_status go_on(checkpoints *c) {
    fit *f = c->run;
    trga_progress *p = &f->state.progress;
    f->state = c->state;
    TRY(restore_micro_batches(f));
    p->resumed_from = p->step;
    p->epoch = ceil_div(p->step, batches_per_epoch(&f->batches));
    TRY(shelf_find(&c->previous_step, run_folder_shelf(f->folder), p->step));
    bool finished = p->step == p->total_steps || validation_out_of_patience(f);
    TRY(run_folder_continue(f->folder, f->options.config, f->state.metrics_bytes, finished));
    f->model->batches_consumed = f->state.first_batch + p->step;
    TRY(snapshot_apply(&c->snapshot));
    return restore_trainer(f);
}

trga_status checkpoints_resume(checkpoints *c) {
    fit *f = c->run;
    TRY(run_folder_lock(&f->folder, f->options.out));
    const char *shelf = run_folder_shelf(f->folder);
    trga_weights *file = NULL;
    int64_t step = 0;
    TRY(open_newest_good(&file, &step, shelf));
    if (file == NULL) {
        return run_folder_begin(f->folder, f->options.config);
    }
    trga_status status = load(c, file, step);
    trga_weights_free(file);
    if (status != TRGA_OK) {
        error_prefix("cannot resume from %s", shelf_path(shelf, step).chars);
        return status;
    }
    return go_on(c);
}
