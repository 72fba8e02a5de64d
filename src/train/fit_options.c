/* Checks the options of trga_fit, and fills in their defaults. */
#include <inttypes.h>

#include "train/fit.h"

enum { USUAL_LOG_EVERY = 10 };

static trga_status check_each(const trga_fit_options *o) {
    const char *folder = o->out == NULL ? "a run folder in `out`" : NULL;
    const char *validation = o->validation == NULL ? "`validation` data" : NULL;
    const struct {
        const char *name;
        int64_t value;
        const char *lacks;
    } options[] = {{"epochs", o->epochs, NULL},
                   {"log_every", o->log_every, NULL},
                   {"config", o->config != NULL, folder},
                   {"overwrite", o->overwrite, folder},
                   {"resume", o->resume, folder},
                   {"checkpoint_every", o->checkpoint_every, folder},
                   {"stop_after", o->stop_after, folder},
                   {"eval_every", o->eval_every, validation},
                   {"eval_samples", o->eval_samples, validation},
                   {"keep_best", o->keep_best, validation},
                   {"patience", o->patience, validation},
                   {"best_metric", o->best_metric != TRGA_METRIC_DEFAULT,
                    o->keep_best || o->patience > 0 ? NULL : "`keep_best` or `patience`"}};
    for (int i = 0; i < COUNT_OF(options); i++) {
        if (options[i].value < 0) {
            return FAIL(TRGA_ERROR_INVALID, "`%s` is %" PRId64 "; it must be 0 or more",
                        options[i].name, options[i].value);
        }
        if (options[i].value > 0 && options[i].lacks != NULL) {
            return FAIL(TRGA_ERROR_INVALID, "`%s` needs %s", options[i].name, options[i].lacks);
        }
    }
    if (!(o->prune >= 0 && o->prune < 1)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the fraction to prune is %g; it must be 0 or more, and below 1", o->prune);
    }
    if (o->resume && o->overwrite) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--resume keeps the folder's run and --overwrite replaces it; give one");
    }
    return TRGA_OK;
}

static trga_status resolve_metric(trga_metric *metric, bool is_classifier) {
    if ((unsigned)*metric > TRGA_METRIC_MACRO_F1) {
        return FAIL(TRGA_ERROR_INVALID, "metric %d is not a trga_metric", (int)*metric);
    }
    if (*metric == TRGA_METRIC_DEFAULT) {
        *metric = is_classifier ? TRGA_METRIC_ACCURACY : TRGA_METRIC_LOSS;
    }
    if (*metric != TRGA_METRIC_LOSS && !is_classifier) {
        return FAIL(TRGA_ERROR_INVALID, "the model is not a classifier, so it has no accuracy or "
                                        "macro-F1; choose the best by the loss");
    }
    return TRGA_OK;
}

static trga_status resolve_length(int64_t *steps, const trga_fit_options *o, int64_t per_epoch) {
    if (o->epochs > 0 && *steps > 0) {
        return FAIL(TRGA_ERROR_INVALID, LENGTH_GIVEN_TWICE);
    }
    if (*steps == 0 && __builtin_mul_overflow(max_i64(o->epochs, 1), per_epoch, steps)) {
        return FAIL(TRGA_ERROR_INVALID, "%" PRId64 " epochs are too many steps to count",
                    o->epochs);
    }
    if (o->stop_after > *steps) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the run cannot stop after step %" PRId64 ", since its last is step %" PRId64
                    "; stop it earlier, or make it longer",
                    o->stop_after, *steps);
    }
    return TRGA_OK;
}

trga_status fit_resolve_options(fit *f) {
    trga_fit_options *o = &f->options;
    int64_t per_epoch = batches_per_epoch(&f->batches);
    TRY(check_each(o));
    TRY(resolve_metric(&o->best_metric, trga_model_class_count(f->model) > 0));
    TRY(resolve_length(&f->rule.recipe.steps, o, per_epoch));
    f->rule.recipe.batch_size = f->batches.options.batch_size;
    f->rule.keeps_zeros = o->prune > 0;
    o->log_every = o->log_every > 0 ? o->log_every : USUAL_LOG_EVERY;
    o->eval_every = o->eval_every > 0 ? o->eval_every : per_epoch;
    return TRGA_OK;
}
