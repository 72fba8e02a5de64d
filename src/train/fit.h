/* A call of trga_fit, as the loop, its validation and its checkpoints share it. */
#ifndef TRIGA_TRAIN_FIT_H
#define TRIGA_TRAIN_FIT_H

#include "train/batches.h"
#include "train/council.h"
#include "train/evaluate.h"
#include "train/run_folder.h"
#include "train/servers/servers.h"

/* With the model's tensors and the optimizer's, all that decides the rest of a run. A step that is
 * counted here has been taken and logged, but its validation may still be owed. */
typedef struct run_state {
    trga_progress progress;
    int64_t first_epoch;    /* the model's `epochs_begun` before step 1 */
    int64_t first_batch;    /* and its `batches_consumed` */
    int64_t validated_step; /* of the latest validation, or 0 */
    int64_t misses;         /* validations since the best */
    trga_scores best;       /* those of `progress.best_step` */
    /* As of the latest checkpoint. */
    int64_t log_bytes[LOG_KINDS];
    int64_t micro_batches;
    int64_t dynamic_loss_scale;     /* 0 if the scale is fixed */
    int64_t clean_steps, overflows; /* as in update_state */
} run_state;

typedef struct fit {
    trga_model *model;
    trga_fit_options options; /* with `log_every`, `eval_every` and `best_metric` resolved */
    update_rule rule;
    batch_source batches;
    trga_trainer *trainer;
    run_state state;

    evaluator *validator;
    char *best_weights; /* with `keep_best`, as kept_weights.h has them */

    run_folder *folder; /* of the leading process only */
    struct checkpoints *checkpoints;
    council council;
    bool save_wanted; /* by some process, at the latest meeting */

    int64_t
        *shares; /* for the metrics: by place, rows of a batch, or batches taken asynchronously */
    applied_batch *records; /* room for an asynchronous stretch, or NULL */
    int64_t staleness, max_staleness;
    int64_t culprit; /* the step whose batch diverged there, or 0 */

    bool whole;      /* `state`, the tensors and the metrics agree, so a checkpoint would be good */
    int64_t samples; /* that this call has trained on */
    double clock;    /* the time up to which `progress.seconds` is settled */
    int64_t logged_samples; /* `samples` and `progress.seconds`, as of the latest logged step */
    double logged_seconds;
    double *waited_otherwise;      /* by the team's ranks here: what of `waited` was not in steps */
    int64_t scored_step;           /* whose weights the validator has scored last, or 0 */
    struct rank_account *accounts; /* with `out`, by all the ranks */
} fit;

static inline bool fit_is_async(const fit *f) {
    return team_options(f->model->team)->pooling == TRGA_ASYNC_SERVERS;
}

static inline void fit_announce(const fit *f, trga_event what) {
    if (f->options.on_event != NULL) {
        f->options.on_event(what, &f->state.progress, f->options.user);
    }
}

#define LENGTH_GIVEN_TWICE "the length is given both in epochs and in steps; give one"

/* Refuses options that contradict each other or would do nothing, and resolves them and the length
 * of the run. Needs `batches` open. */
trga_status fit_resolve_options(fit *f);

#endif
