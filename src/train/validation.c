#include "train/validation.h"

#include <math.h>

#include "train/checkpoints.h"
#include "train/kept_weights.h"
#include "train/upkeep.h"

/* A split, and not the first samples, which in class folders would all be of one class. */
trga_status validation_prepare(fit *f) {
    trga_dataset *all = f->options.validation;
    if (all == NULL) {
        return TRGA_OK;
    }
    trga_dataset *rest = NULL;
    trga_dataset *part = NULL;
    if (f->options.eval_samples > 0 && f->options.eval_samples < trga_dataset_size(all)) {
        double fraction = (double)f->options.eval_samples / (double)trga_dataset_size(all);
        TRY(trga_dataset_split(&rest, &part, all, fraction, f->model->seed));
    }
    trga_status status = evaluator_create(&f->validator, f->model, part != NULL ? part : all,
                                          f->rule.recipe.batch_size, f->options.out != NULL);
    trga_dataset_free(rest);
    trga_dataset_free(part);
    return status;
}

bool validation_is_owed(const fit *f) {
    const trga_progress *p = &f->state.progress;
    return f->validator != NULL && f->state.validated_step < p->step &&
           (p->step % f->options.eval_every == 0 || p->step == p->total_steps);
}

/* Higher is better. */
static double merit(const trga_scores *scores, trga_metric metric) {
    if (metric == TRGA_METRIC_LOSS) {
        return -scores->loss;
    }
    return metric == TRGA_METRIC_ACCURACY ? scores->accuracy : scores->macro_f1;
}

static bool is_best(const fit *f, const trga_scores *scores) {
    double own = merit(scores, f->options.best_metric);
    return isfinite(own) && (f->state.progress.best_step == 0 ||
                             own > merit(&f->state.best, f->options.best_metric));
}

static void show_scores(trga_progress *p, const trga_scores *scores) {
    p->val_loss = scores->loss;
    p->val_accuracy = scores->accuracy;
    p->val_macro_f1 = scores->macro_f1;
}

static trga_status keep_weights(fit *f) {
    if (f->checkpoints != NULL) { /* one that is being written has the best so far in it */
        TRY(checkpoints_wait(f->checkpoints));
    }
    return kept_weights_take(f->best_weights, f->model);
}

static trga_status score(trga_scores *scores, fit *f, int64_t step) {
    f->scored_step = 0;
    TRY(evaluator_run(scores, NULL, f->validator, NULL));
    f->scored_step = step;
    return TRGA_OK;
}

trga_status validation_run(fit *f) {
    run_state *s = &f->state;
    trga_scores scores;
    TRY(score(&scores, f, s->progress.step));
    f->whole = false;
    show_scores(&s->progress, &scores);
    s->validated_step = s->progress.step;
    bool counts = !pruning_is_under_way(f);
    s->misses += counts;
    if (counts && is_best(f, &scores)) {
        TRY(f->options.keep_best ? keep_weights(f) : TRGA_OK);
        s->progress.best_step = s->progress.step;
        s->best = scores;
        s->misses = 0;
    }
    TRY(f->folder != NULL ? run_folder_log_validation(f->folder, &s->progress) : TRGA_OK);
    f->whole = true;
    return TRGA_OK;
}

bool validation_out_of_patience(const fit *f) {
    return f->options.patience > 0 && f->state.misses >= f->options.patience;
}

trga_status validation_restore_best(fit *f) {
    if (!f->options.keep_best || f->state.progress.best_step == 0) {
        return TRGA_OK;
    }
    show_scores(&f->state.progress, &f->state.best);
    f->model->revision++;
    return kept_weights_apply(f->best_weights, f->model);
}

trga_status validation_score_kept(fit *f) {
    const trga_progress *p = &f->state.progress;
    int64_t kept = f->options.keep_best && p->best_step > 0 ? p->best_step : p->step;
    if (f->validator == NULL || evaluator_confusion(f->validator) == NULL ||
        f->scored_step == kept) {
        return TRGA_OK;
    }
    trga_scores scores;
    return score(&scores, f, kept);
}
