/* The whole training loop. */
#include "train/fit.h"

#include <math.h>

#include "base/system.h"
#include "base/versioned.h"
#include "data/dataset.h"
#include "train/checkpoints.h"
#include "train/recipe.h"
#include "train/trainer.h"
#include "train/validation.h"

/* ---- Before the first step ------------------------------------------------------------------ */

/* What the data says of itself travels with the weights, so that they can predict alone. */
static trga_status describe_data(trga_model *model, const trga_dataset *data) {
    if (trga_dataset_preprocessing(data) != NULL) {
        TRY(trga_model_set_metadata(model, "triga.preprocessing",
                                    trga_dataset_preprocessing(data)));
    }
    if (data->tokenizer != NULL) {
        TRY(trga_model_set_metadata(model, "triga.tokenizer", data->tokenizer));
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

/* Batches, the best weights and a checkpoint's snapshot are all on the host at once, so the trainer
 * has to leave them room. */
static uint64_t host_bytes(const fit *f) {
    const definition *d = f->model->definition;
    uint64_t copies =
        d->variable_bytes * (uint64_t)(f->options.keep_best + (f->options.out != NULL));
    for (int i = 0; f->options.out != NULL && i < d->parameter_count; i++) {
        const value *x = d->graph->values[d->parameters[i].value];
        copies += x->trainable ? (uint64_t)moment_count(&f->rule.recipe) * type_bytes(&x->type) : 0;
    }
    return add_saturating(loader_bytes(f->batches.data, &f->batches.options), copies);
}

static trga_status allocate_copies(fit *f) {
    const trga_fit_options *o = &f->options;
    uint64_t weights = f->model->definition->variable_bytes;
    TRY(o->keep_best ? ALLOCATE(f->best_weights, weights) : TRGA_OK);
    return o->out != NULL ? checkpoints_create(&f->checkpoints, f) : TRGA_OK;
}

static trga_status open_folder(fit *f) {
    const trga_fit_options *o = &f->options;
    if (o->resume) {
        return checkpoints_resume(f->checkpoints);
    }
    return o->out != NULL ? run_folder_open(&f->folder, o->out, o->config, o->overwrite) : TRGA_OK;
}

/* The folder comes after every check, so that a run that cannot start leaves no trace. */
static trga_status prepare(fit *f, trga_dataset *data, const trga_recipe *recipe) {
    trga_progress *p = &f->state.progress;
    TRY(recipe_read(&f->rule, recipe));
    if (partition_divides(f->model->partition) &&
        (f->options.out != NULL || f->options.keep_best)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "a divided model has no checkpoints or best weights");
    }
    TRY(batches_open(&f->batches, f->model, data, f->rule.recipe.batch_size));
    TRY(fit_resolve_options(f));
    p->total_steps = f->rule.recipe.steps;
    f->batches.options.training = true;
    f->batches.options.shuffle = !f->options.no_shuffle;
    f->batches.options.batch_count = p->total_steps;
    f->rule.recipe.seq_len = batches_largest(&f->batches).length;
    f->model->host_bytes = host_bytes(f);
    TRY(trainer_create(&f->trainer, f->model, &f->rule, f->batches.bytes));
    TRY(validation_prepare(f));
    TRY(describe_data(f->model, data));
    TRY(f->validator != NULL ? check_class_names(f->model, f->options.validation) : TRGA_OK);
    TRY(allocate_copies(f));
    TRY(open_folder(f));
    range left = {p->step, p->total_steps - p->step};
    return left.count > 0 ? batches_start(&f->batches, f->state.first_epoch, left) : TRGA_OK;
}

/* ---- The loop ------------------------------------------------------------------------------- */

static void announce(const fit *f, trga_event what) {
    if (f->options.on_event != NULL) {
        f->options.on_event(what, &f->state.progress, f->options.user);
    }
}

static void notice_interrupt(fit *f) {
    f->state.progress.interrupted |= atomic_exchange(&f->model->interrupted, false);
}

/* The loader can make any batch again, so the step that diverged can be examined. */
static trga_status diagnose(fit *f) {
    update_state state;
    feed batch = {0};
    TRY(trainer_state(&state, f->trainer));
    TRY(batches_start(&f->batches, f->state.first_epoch, (range){state.diverged_step - 1, 1}));
    TRY(batches_next(&batch, &f->batches));
    return trainer_diagnose(f->trainer, &batch);
}

/* The only place where the host waits for the steps that it has queued. */
static trga_status catch_up(fit *f) {
    trga_progress *p = &f->state.progress;
    trga_step_result result = {0};
    trga_status status = trainer_result(&result, f->trainer);
    TRY(status == TRGA_ERROR_DIVERGED ? diagnose(f) : status);
    double now = system_seconds();
    p->seconds += now - f->clock;
    f->clock = now;
    p->samples_per_s = f->samples > 0 ? (double)f->samples / p->seconds : NAN;
    p->skipped_steps = result.skipped_steps;
    p->loss = result.loss;
    p->grad_norm = result.grad_norm;
    p->lr = result.lr;
    p->loss_scale = result.loss_scale;
    return TRGA_OK;
}

/* Whether an undisturbed run logs the latest step. */
static bool is_logged(const fit *f) {
    const trga_progress *p = &f->state.progress;
    return p->step == 1 || p->step % f->options.log_every == 0 || p->step == p->total_steps;
}

static trga_status log_step(fit *f) {
    TRY(catch_up(f));
    TRY(f->folder != NULL ? run_folder_log_step(f->folder, &f->state.progress) : TRGA_OK);
    announce(f, TRGA_EVENT_STEP);
    return TRGA_OK;
}

static trga_status take_step(fit *f) {
    trga_progress *p = &f->state.progress;
    feed batch = {0};
    TRY(batches_next(&batch, &f->batches));
    f->whole = false;
    TRY(trainer_run(f->trainer, &batch));
    f->samples += batch.size.rows;
    p->epoch = p->step / batches_per_epoch(&f->batches) + 1;
    p->step++;
    TRY(is_logged(f) ? log_step(f) : TRGA_OK);
    f->whole = true;
    return TRGA_OK;
}

static trga_status validate(fit *f) {
    TRY(catch_up(f));
    TRY(validation_run(f));
    announce(f, TRGA_EVENT_VALIDATION);
    f->clock = system_seconds();
    return TRGA_OK;
}

/* Catching up finds a step that diverged, which no checkpoint may hold. */
static trga_status checkpoint(fit *f) {
    TRY(catch_up(f));
    return checkpoints_save(f->checkpoints);
}

static bool has_steps_left(const fit *f) {
    const trga_progress *p = &f->state.progress;
    int64_t last = f->options.stop_after > 0 ? f->options.stop_after : p->total_steps;
    return p->step < last && !p->interrupted && !validation_out_of_patience(f);
}

/* An interrupted run may have seconds to live, so it leaves a validation to the resumed one. */
static trga_status run_steps(fit *f) {
    TRY(validation_is_owed(f) ? validate(f) : TRGA_OK);
    while (has_steps_left(f)) {
        TRY(take_step(f));
        notice_interrupt(f);
        if (validation_is_owed(f) && !f->state.progress.interrupted) {
            TRY(validate(f));
            notice_interrupt(f);
        }
        if (f->checkpoints != NULL && checkpoints_due(f->checkpoints)) {
            TRY(checkpoint(f));
        }
    }
    return TRGA_OK;
}

/* ---- After the last step -------------------------------------------------------------------- */

/* The line of a step at which a run ends early lies past the length that the checkpoint records, so
 * a resumed run drops it. */
static trga_status conclude(fit *f) {
    if (f->checkpoints != NULL) {
        TRY(checkpoint(f));
        TRY(checkpoints_wait(f->checkpoints));
    }
    return is_logged(f) ? TRGA_OK : log_step(f);
}

/* Whatever ends a run, the weights of its last good step, or the best, are saved. */
static trga_status train(fit *f) {
    trga_progress *p = &f->state.progress;
    announce(f, TRGA_EVENT_START);
    f->clock = system_seconds();
    saved_error first = {0};
    error_save(&first, run_steps(f));
    bool early = first.status == TRGA_OK && p->step < p->total_steps;
    p->out_of_patience = early && validation_out_of_patience(f);
    p->stopped = early && !p->out_of_patience && f->options.stop_after > 0 &&
                 p->step >= f->options.stop_after;
    f->model->epochs_begun = f->state.first_epoch + p->epoch;
    if (p->step > 0) {
        error_save(&first, f->whole ? conclude(f) : TRGA_OK);
        error_save(&first, validation_restore_best(f));
        error_save(&first,
                   f->folder != NULL ? run_folder_save_model(f->folder, f->model) : TRGA_OK);
    }
    return error_restore(&first);
}

static void release(fit *f) {
    f->model->host_bytes = 0;
    checkpoints_free(f->checkpoints);
    run_folder_close(f->folder);
    memory_free(f->best_weights);
    evaluator_free(f->validator);
    trga_trainer_free(f->trainer);
    batches_close(&f->batches);
}

trga_status trga_fit(trga_progress *result, trga_model *model, trga_dataset *data,
                     const trga_recipe *recipe, const trga_fit_options *options) {
    REQUIRE(model);
    REQUIRE(data);
    REQUIRE(recipe);
    TRY(versioned_check(result));
    fit f = {.model = model,
             .state = {.progress = {.size = sizeof(trga_progress),
                                    .loss = NAN,
                                    .grad_norm = NAN,
                                    .lr = NAN,
                                    .loss_scale = NAN,
                                    .val_loss = NAN,
                                    .val_accuracy = NAN,
                                    .val_macro_f1 = NAN,
                                    .samples_per_s = NAN},
                       .first_epoch = model->epochs_begun,
                       .first_batch = model->batches_consumed,
                       .best = {.loss = NAN, .accuracy = NAN, .macro_f1 = NAN}},
             .whole = true};
    TRY(OPTIONS_READ(&f.options, options));
    trga_status status = prepare(&f, data, recipe);
    status = status == TRGA_OK ? train(&f) : status;
    release(&f);
    TRY(RESULT_WRITE(result, &f.state.progress));
    return status;
}
