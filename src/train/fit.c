/* The whole training loop. */
#include <inttypes.h>
#include <math.h>

#include "base/system.h"
#include "base/versioned.h"
#include "data/dataset.h"
#include "train/batches.h"
#include "train/evaluate.h"
#include "train/recipe.h"
#include "train/run_folder.h"
#include "train/trainer.h"

enum { USUAL_LOG_EVERY = 10 };

typedef struct fit {
    trga_model *model;
    trga_fit_options options;
    batch_source batches;
    trga_trainer *trainer;
    evaluator *validator;
    run_folder *folder;
    trga_progress progress;
    int64_t samples;
} fit;

static trga_status find_length(int64_t *steps, const fit *f) {
    const trga_fit_options *o = &f->options;
    if (o->epochs < 0 || o->log_every < 0) {
        return FAIL(TRGA_ERROR_INVALID, "`epochs` and `log_every` must be 0 or more");
    }
    if (o->epochs > 0 && *steps > 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the length is given both in epochs and in steps; give one");
    }
    if (*steps == 0 &&
        __builtin_mul_overflow(max_i64(o->epochs, 1), batches_per_epoch(&f->batches), steps)) {
        return FAIL(TRGA_ERROR_INVALID, "%" PRId64 " epochs are too many steps to count",
                    o->epochs);
    }
    return TRGA_OK;
}

/* What the data says of itself travels with the weights, so that they can predict alone. */
static trga_status describe_data(trga_model *model, const trga_dataset *data) {
    if (dataset_preprocessing(data) != NULL) {
        TRY(trga_model_set_metadata(model, "triga.preprocessing", dataset_preprocessing(data)));
    }
    int64_t count = trga_model_class_count(model);
    if (count == 0 || trga_dataset_class_count(data) != count ||
        trga_dataset_class_name(data, 0) == NULL) {
        return TRGA_OK;
    }
    const char **names = memory_allocate((size_t)count, sizeof(char *));
    if (names == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t i = 0; i < count; i++) {
        names[i] = trga_dataset_class_name(data, i);
    }
    trga_status status = model_set_class_names(model, names);
    memory_free(names);
    return status;
}

/* The folder comes last, so that a run that cannot start leaves no trace. */
static trga_status prepare(fit *f, trga_dataset *data, const trga_recipe *recipe) {
    const trga_fit_options *o = &f->options;
    if (o->out == NULL && (o->config != NULL || o->overwrite)) {
        return FAIL(TRGA_ERROR_INVALID, "`config` and `overwrite` need a run folder in `out`");
    }
    update_rule rule;
    TRY(recipe_read(&rule, recipe));
    TRY(batches_open(&f->batches, f->model, data, rule.recipe.batch_size));
    rule.recipe.batch_size = f->batches.options.batch_size;
    TRY(find_length(&rule.recipe.steps, f));
    f->progress.total_steps = rule.recipe.steps;
    TRY(trainer_create(&f->trainer, f->model, &rule));
    if (o->validation != NULL) {
        TRY(evaluator_create(&f->validator, f->model, o->validation, rule.recipe.batch_size));
    }
    TRY(batches_start(&f->batches, f->model->epochs_begun, rule.recipe.steps, !o->no_shuffle));
    TRY(describe_data(f->model, data));
    return o->out != NULL ? run_folder_open(&f->folder, o->out, o->config, o->overwrite) : TRGA_OK;
}

static void announce(const fit *f, trga_event what) {
    if (f->options.on_event != NULL) {
        f->options.on_event(what, &f->progress, f->options.user);
    }
}

/* The only place where the host waits for the devices. */
static trga_status catch_up(fit *f, double *since) {
    trga_progress *p = &f->progress;
    trga_step_result result = {0};
    TRY(trainer_result(&result, f->trainer));
    double now = system_seconds();
    p->seconds += now - *since;
    *since = now;
    p->samples_per_s = (double)f->samples / p->seconds;
    p->skipped_steps = result.skipped_steps;
    p->loss = result.loss;
    p->grad_norm = result.grad_norm;
    p->lr = result.lr;
    return TRGA_OK;
}

static trga_status validate(fit *f) {
    trga_scores scores;
    TRY(evaluator_run(&scores, NULL, f->validator));
    f->progress.val_loss = scores.loss;
    f->progress.val_accuracy = scores.accuracy;
    if (f->folder != NULL) {
        TRY(run_folder_log_validation(f->folder, &f->progress));
    }
    announce(f, TRGA_EVENT_VALIDATION);
    return TRGA_OK;
}

static trga_status take_step(fit *f, double *since) {
    trga_progress *p = &f->progress;
    feed batch = {0};
    TRY(batches_next(&batch, &f->batches));
    TRY(trainer_run(f->trainer, &batch));
    f->samples += batch.rows;
    p->epoch = p->step / batches_per_epoch(&f->batches) + 1;
    p->step++;
    p->interrupted = atomic_exchange(&f->model->interrupted, false);

    int64_t log_every = f->options.log_every > 0 ? f->options.log_every : USUAL_LOG_EVERY;
    bool last = p->step == p->total_steps;
    bool logged = p->step == 1 || p->step % log_every == 0 || last || p->interrupted;
    bool validated = f->validator != NULL && !p->interrupted &&
                     (last || p->step % batches_per_epoch(&f->batches) == 0);
    if (logged || validated) {
        TRY(catch_up(f, since));
    }
    if (logged) {
        TRY(f->folder != NULL ? run_folder_log_step(f->folder, p) : TRGA_OK);
        announce(f, TRGA_EVENT_STEP);
    }
    if (validated) {
        TRY(validate(f));
        *since = system_seconds();
    }
    if (logged || validated) { /* one that came during the reports is for this run too */
        p->interrupted |= atomic_exchange(&f->model->interrupted, false);
    }
    return TRGA_OK;
}

/* Whatever ends a run, the weights of its last good step are saved. */
static trga_status train(fit *f) {
    announce(f, TRGA_EVENT_START);
    saved_error first = {0};
    double since = system_seconds();
    while (first.status == TRGA_OK && f->progress.step < f->progress.total_steps &&
           !f->progress.interrupted) {
        error_save(&first, take_step(f, &since));
    }
    f->model->epochs_begun += f->progress.epoch;
    if (f->folder != NULL && f->progress.step > 0) {
        error_save(&first, run_folder_save_model(f->folder, f->model));
    }
    return error_restore(&first);
}

trga_status trga_fit(trga_progress *result, trga_model *model, trga_dataset *data,
                     const trga_recipe *recipe, const trga_fit_options *options) {
    REQUIRE(model);
    REQUIRE(data);
    REQUIRE(recipe);
    TRY(versioned_check(result));
    fit f = {.model = model,
             .progress = {.size = sizeof(trga_progress),
                          .loss = NAN,
                          .grad_norm = NAN,
                          .lr = NAN,
                          .val_loss = NAN,
                          .val_accuracy = NAN,
                          .samples_per_s = NAN}};
    TRY(OPTIONS_READ(&f.options, options));
    trga_status status = prepare(&f, data, recipe);
    status = status == TRGA_OK ? train(&f) : status;
    run_folder_close(f.folder);
    evaluator_free(f.validator);
    trga_trainer_free(f.trainer);
    batches_close(&f.batches);
    TRY(RESULT_WRITE(result, &f.progress));
    return status;
}
