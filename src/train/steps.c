#include "train/steps.h"

#include <math.h>

#include "base/system.h"
#include "runtime/company.h"
#include "train/trainer.h"
#include "train/upkeep.h"

enum { LONGEST_STRETCH = 2048 };

static trga_status start_reading(fit *f, range steps) {
    return batches_start(&f->batches, trainer_job(f->trainer), f->state.first_epoch, steps);
}

static trga_status read_the_rest(fit *f) {
    const trga_progress *p = &f->state.progress;
    range left = {p->step, p->total_steps - p->step};
    return left.count > 0 ? start_reading(f, left) : TRGA_OK;
}

/* The loader can make any batch again, so the step that diverged can be examined. */
static trga_status diagnose(fit *f) {
    update_state state;
    feed batch = {0};
    TRY(trainer_state(&state, f->trainer));
    int64_t step = f->culprit > 0 ? f->culprit : state.diverged_step;
    TRY(start_reading(f, (range){step - 1, 1}));
    TRY(batches_next(&batch, &f->batches));
    return trainer_diagnose(f->trainer, &batch, step);
}

static void show_step(fit *f, const trga_step_result *result, double now) {
    trga_progress *p = &f->state.progress;
    p->seconds += now - f->clock;
    f->clock = now;
    p->samples_per_s = f->samples > 0 ? (double)f->samples / p->seconds : NAN;
    p->skipped_steps = result->skipped_steps;
    p->loss = result->loss;
    p->grad_norm = result->grad_norm;
    p->lr = result->lr;
    p->loss_scale = result->loss_scale;
}

trga_status steps_catch_up(fit *f) {
    trga_step_result result = {0};
    trga_status status = trainer_result(&result, f->trainer);
    TRY(status == TRGA_ERROR_DIVERGED ? diagnose(f) : status);
    show_step(f, &result, system_seconds());
    return TRGA_OK;
}

bool step_is_logged(const fit *f) {
    const trga_progress *p = &f->state.progress;
    return p->step == 1 || p->step % f->options.log_every == 0 || p->step == p->total_steps;
}

static trga_status publish_step(fit *f, const rank_times *times) {
    int places = f->model->partition->size.data;
    bool has_shares = fit_is_async(f) || team_options(f->model->team)->balance;
    for (int place = 0; has_shares && !fit_is_async(f) && place < places; place++) {
        f->shares[place] = f->model->shares[place];
    }
    bool has_begun = f->samples > 0;
    step_details more = {f->samples - f->logged_samples,
                         f->state.progress.seconds - f->logged_seconds,
                         times,
                         f->shares,
                         has_shares && has_begun ? places : 0,
                         fit_is_async(f) && has_begun,
                         f->staleness,
                         f->max_staleness};
    f->logged_samples = f->samples;
    f->logged_seconds = f->state.progress.seconds;
    TRY(f->folder != NULL ? run_folder_log_step(f->folder, &f->state.progress, &more) : TRGA_OK);
    fit_announce(f, TRGA_EVENT_STEP);
    return TRGA_OK;
}

trga_status step_log(fit *f) {
    TRY(steps_catch_up(f));
    bool timed = has_company(f->model) && f->options.out != NULL && !fit_is_async(f);
    double exchanging = team_rank(f->model->team, 0)->waited - f->waited_otherwise[0];
    TRY(timed
            ? council_report(&f->council, f->state.progress.seconds, exchanging, f->batches.waited)
            : TRGA_OK);
    return publish_step(f, timed ? f->council.times : NULL);
}

static void count_step(fit *f, int64_t rows) {
    trga_progress *p = &f->state.progress;
    f->samples += rows;
    p->epoch = p->step / batches_per_epoch(&f->batches) + 1;
    p->step++;
}

static trga_status take_step(fit *f) {
    feed batch = {0};
    int64_t rebalancings = trainer_rebalancings(f->trainer);
    TRY(batches_next(&batch, &f->batches));
    f->whole = false;
    TRY(trainer_run(f->trainer, &batch));
    count_step(f, batch.size.rows);
    TRY(step_is_logged(f) ? step_log(f) : TRGA_OK);
    f->whole = true;
    bool has_other_rows = has_company(f->model) && trainer_rebalancings(f->trainer) != rebalancings;
    return has_other_rows ? read_the_rest(f) : TRGA_OK;
}

int64_t steps_last(const fit *f) {
    return f->options.stop_after > 0 ? f->options.stop_after : f->state.progress.total_steps;
}

/* Up to the next step at which all the workers must be idle. */
static int64_t free_steps(const fit *f) {
    int64_t step = f->state.progress.step;
    int64_t steps = min_i64(min_i64(steps_last(f), upkeep_next(f)) - step, LONGEST_STRETCH);
    const int64_t periods[] = {f->validator != NULL ? f->options.eval_every : 0,
                               f->options.checkpoint_every};
    for (int i = 0; i < COUNT_OF(periods); i++) {
        steps = periods[i] > 0 ? min_i64(steps, periods[i] - step % periods[i]) : steps;
    }
    return steps;
}

/* A step of an asynchronous run is an update, whichever batch it came from. */
static trga_status take_stretch(fit *f) {
    trga_progress *p = &f->state.progress;
    stretch work = {.source = &f->batches,
                    .first_epoch = f->state.first_epoch,
                    .batches = {p->step, free_steps(f)},
                    .records = f->records};
    f->whole = false;
    TRY(trainer_run_freely(f->trainer, &work));
    double each = (system_seconds() - f->clock) / (double)work.batches.count;
    for (const applied_batch *r = f->records; r < f->records + work.batches.count; r++) {
        const update_state *s = &r->state;
        if (s->diverged_step != 0) {
            f->culprit = r->batch + 1;
            return diagnose(f);
        }
        count_step(f, r->rows);
        f->shares[r->rank]++;
        f->staleness = r->staleness;
        f->max_staleness = max_i64(f->max_staleness, r->staleness);
        show_step(f,
                  &(trga_step_result){0, p->step, s->skipped, s->loss, s->grad_norm, s->lr,
                                      s->loss_scale},
                  f->clock + each);
        TRY(step_is_logged(f) ? publish_step(f, NULL) : TRGA_OK);
    }
    f->whole = true;
    return TRGA_OK;
}

trga_status steps_prepare(fit *f) {
    TRY(ALLOCATE(f->shares, f->model->partition->size.data));
    return fit_is_async(f) ? ALLOCATE(f->records, LONGEST_STRETCH) : read_the_rest(f);
}

trga_status steps_advance(fit *f) {
    TRY(upkeep_run(f));
    return fit_is_async(f) ? take_stretch(f) : take_step(f);
}
