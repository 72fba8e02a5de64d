/* The whole training loop. */
#include "train/fit.h"

#include <math.h>

#include "base/system.h"
#include "base/versioned.h"
#include "data/dataset.h"
#include "runtime/company.h"
#include "runtime/recipe.h"
#include "train/agreement.h"
#include "train/checkpoints.h"
#include "train/kept_weights.h"
#include "train/pruning.h"
#include "train/steps.h"
#include "train/summary.h"
#include "train/trainer.h"
#include "train/validation.h"

/* ---- Before the first step ------------------------------------------------------------------ */

/* A copy of the weights and the optimizer's state in the process that writes it, or for a divided
 * model one whole tensor in each. */
static uint64_t checkpoint_bytes(const fit *f) {
    const definition *d = f->model->definition;
    uint64_t copy = d->variable_bytes;
    int64_t largest = 0;
    for (int i = 0; i < d->parameter_count; i++) {
        const value *x = d->graph->values[d->parameters[i].value];
        copy += x->trainable ? (uint64_t)moment_count(&f->rule.recipe) * type_bytes(&x->type) : 0;
        largest = max_i64(largest, (int64_t)type_bytes(&x->type));
    }
    return company_leads(f->model) && !partition_divides(f->model->partition) ? copy
                                                                              : (uint64_t)largest;
}

/* Batches, the best weights and a checkpoint are all on the host at once, so the trainer has to
 * leave them room. */
static uint64_t host_bytes(const fit *f) {
    uint64_t copies = (f->options.keep_best ? kept_weights_bytes(f->model) : 0) +
                      (f->options.out != NULL ? checkpoint_bytes(f) : 0);
    loader_options reading = f->batches.options;
    reading.share = fit_is_async(f) ? (row_share){0} : reading.share;
    uint64_t bytes = copies;
    for (int i = fit_is_async(f) ? team_size(f->model->team) : 1; i > 0; i--) {
        bytes = add_saturating(bytes, loader_bytes(f->batches.data, &reading));
    }
    return bytes;
}

static trga_status allocate_copies(fit *f) {
    const trga_fit_options *o = &f->options;
    TRY(council_open(&f->council, f->model));
    TRY(ALLOCATE(f->waited_otherwise, team_size(f->model->team)));
    TRY(o->keep_best ? ALLOCATE(f->best_weights, kept_weights_bytes(f->model)) : TRGA_OK);
    TRY(o->out != NULL ? summary_prepare(f) : TRGA_OK);
    return o->out != NULL ? checkpoints_create(&f->checkpoints, f) : TRGA_OK;
}

static trga_status open_folder(fit *f) {
    const trga_fit_options *o = &f->options;
    if (o->resume) {
        return checkpoints_resume(f->checkpoints);
    }
    return o->out != NULL && company_leads(f->model)
               ? run_folder_open(&f->folder, o->out, o->config, o->overwrite)
               : TRGA_OK;
}

/* All that decides which exchanges the processes will make, before they make any. */
static trga_status agree_on_course(const fit *f) {
    const trga_fit_options *o = &f->options;
    TRY(agree_on_model(f->model));
    TRY(agree_on_data(f->model, "training data", f->batches.data));
    TRY(agree_on_data(f->model, "validation data", o->validation));
    TRY(agree_on_count(f->model, "batch_size", f->rule.recipe.batch_size));
    TRY(agree_on_count(f->model, "loss_scale", (int64_t)f->rule.recipe.loss_scale));
    TRY(agree_on_count(f->model, "steps", f->rule.recipe.steps));
    TRY(agree_on_count(f->model, "millionths to prune:", (int64_t)(o->prune * 1e6)));
    TRY(agree_on_count(f->model, "log_every", o->log_every));
    TRY(agree_on_count(f->model, "run folders:", o->out != NULL));
    TRY(agree_on_count(f->model, "checkpoint_every", o->checkpoint_every));
    TRY(agree_on_count(f->model, "stop_after", o->stop_after));
    return agree_on_count(f->model, "resume", o->resume);
}

/* The folder comes after every check, so that a run that cannot start leaves no trace. */
static trga_status prepare(fit *f, trga_dataset *data, const trga_recipe *recipe) {
    trga_progress *p = &f->state.progress;
    TRY(recipe_read(&f->rule, recipe));
    TRY(batches_open(&f->batches, f->model, data, f->rule.recipe.batch_size));
    TRY(fit_resolve_options(f));
    TRY(agree_on_course(f));
    p->total_steps = f->rule.recipe.steps;
    f->batches.options.training = true;
    f->batches.options.shuffle = !f->options.no_shuffle;
    f->batches.options.batch_count = p->total_steps;
    f->rule.recipe.seq_len = batches_largest(&f->batches).length;
    f->model->host_bytes = host_bytes(f);
    TRY(trainer_create(&f->trainer, f->model, &f->rule, f->batches.bytes));
    TRY(has_company(f->model) ? run_settings_agree(f) : TRGA_OK);
    TRY(f->options.prune > 0 ? pruning_check(f->model, trainer_job(f->trainer)->stages->trained)
                             : TRGA_OK);
    TRY(agree_on_weights(f->model));
    TRY(validation_prepare(f));
    TRY(model_learn_reading(f->model, data));
    TRY(model_learn_positions(f->model, data));
    TRY(f->validator != NULL ? check_class_names(f->model, f->options.validation) : TRGA_OK);
    TRY(allocate_copies(f));
    TRY(open_folder(f));
    return steps_prepare(f);
}

/* ---- The loop ------------------------------------------------------------------------------- */

/* An interrupt or a clock is one process's, and becomes the run's here. */
static trga_status confer(fit *f) {
    motion asked = {atomic_exchange(&f->model->interrupted, false),
                    f->checkpoints != NULL && checkpoints_wanted(f->checkpoints)};
    TRY(council_meet(&asked, &f->council, f->state.progress.step));
    f->state.progress.interrupted |= asked.stop;
    f->save_wanted = asked.save;
    return TRGA_OK;
}

/* With -1 before what is no step, and 1 after it. */
static void discount_waits(fit *f, double sign) {
    for (int i = 0; i < team_size(f->model->team); i++) {
        f->waited_otherwise[i] += sign * team_rank(f->model->team, i)->waited;
    }
}

static trga_status validate(fit *f) {
    TRY(steps_catch_up(f));
    discount_waits(f, -1);
    TRY(validation_run(f));
    discount_waits(f, 1);
    fit_announce(f, TRGA_EVENT_VALIDATION);
    f->clock = system_seconds();
    return TRGA_OK;
}

/* Catching up finds a step that diverged, which no checkpoint may hold. */
static trga_status checkpoint(fit *f) {
    TRY(steps_catch_up(f));
    f->save_wanted = false;
    return checkpoints_save(f->checkpoints);
}

static bool checkpoint_is_due(const fit *f) {
    int64_t every = f->options.checkpoint_every;
    return f->save_wanted || (every > 0 && f->state.progress.step % every == 0);
}

static bool has_steps_left(const fit *f) {
    const trga_progress *p = &f->state.progress;
    return p->step < steps_last(f) && !p->interrupted && !validation_out_of_patience(f);
}

/* An interrupted run may have seconds to live, so it leaves a validation to the resumed one. */
static trga_status run_steps(fit *f) {
    TRY(validation_is_owed(f) ? validate(f) : TRGA_OK);
    while (has_steps_left(f)) {
        TRY(steps_advance(f));
        bool meets = fit_is_async(f) || council_is_due(&f->council, f->state.progress.step) ||
                     validation_is_owed(f);
        TRY(meets ? confer(f) : TRGA_OK);
        if (validation_is_owed(f) && !f->state.progress.interrupted) {
            TRY(validate(f));
            TRY(confer(f));
        }
        if (checkpoint_is_due(f)) {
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
    return step_is_logged(f) ? TRGA_OK : step_log(f);
}

static trga_status save_model(fit *f) {
    if (f->folder != NULL) {
        return run_folder_save_model(f->folder, f->model);
    }
    return f->options.out != NULL ? trga_model_save(f->model, f->options.out)
                                  : TRGA_OK; /* helps the leader */
}

/* Processes diverge together. Any other failure is one's own, and leaves them out of step. */
static bool can_go_on(const fit *f, trga_status status) {
    return !has_company(f->model) || status == TRGA_OK || status == TRGA_ERROR_DIVERGED;
}

/* Whatever ends a run, the weights of its last good step, or the best, are saved if they can be. */
static trga_status train(fit *f) {
    trga_progress *p = &f->state.progress;
    fit_announce(f, TRGA_EVENT_START);
    bool has_work = has_steps_left(f) || validation_is_owed(f);
    bool sums_up = has_work && f->options.out != NULL;
    TRY(sums_up ? summary_begin(f) : TRGA_OK);
    discount_waits(f, 1);
    f->clock = system_seconds();
    saved_error first = {0};
    error_save(&first, run_steps(f));
    servers *served = trainer_servers(f->trainer);
    error_save(&first, served != NULL ? servers_settle(served) : TRGA_OK);
    bool early = first.status == TRGA_OK && p->step < p->total_steps;
    p->out_of_patience = early && validation_out_of_patience(f);
    p->stopped = early && !p->out_of_patience && f->options.stop_after > 0 &&
                 p->step >= f->options.stop_after;
    f->model->epochs_begun = f->state.first_epoch + p->epoch;
    if (p->step > 0 && f->whole && can_go_on(f, first.status)) {
        error_save(&first, conclude(f));
    }
    if (p->step > 0 && can_go_on(f, first.status)) {
        error_save(&first, validation_restore_best(f));
        error_save(&first, save_model(f));
    }
    if (sums_up && first.status == TRGA_OK) {
        error_save(&first, summary_gather_times(f));
    }
    if (sums_up && first.status == TRGA_OK && !p->interrupted && !p->stopped) {
        error_save(&first, validation_score_kept(f));
    }
    if (f->folder != NULL) {
        error_save(&first, summary_end(f, &first));
    }
    return error_restore(&first);
}

/* A run that has diverged leaves its processes in step, and free to try another. */
static trga_status finish(const fit *f, trga_status status) {
    saved_error outcome = {0};
    error_save(&outcome, status);
    error_save(&outcome, company_settle(f->model, can_go_on(f, status) ? TRGA_OK : status,
                                        "the end of a run"));
    return error_restore(&outcome);
}

static void release(fit *f) {
    f->model->host_bytes = 0;
    checkpoints_free(f->checkpoints);
    run_folder_close(f->folder);
    council_close(&f->council);
    memory_free(f->best_weights);
    memory_free(f->waited_otherwise);
    memory_free(f->accounts);
    memory_free(f->shares);
    memory_free(f->records);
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
    trga_status status = company_settle(model, prepare(&f, data, recipe), "the start of a run");
    status = status == TRGA_OK ? finish(&f, train(&f)) : status;
    release(&f);
    TRY(RESULT_WRITE(result, &f.state.progress));
    return status;
}
