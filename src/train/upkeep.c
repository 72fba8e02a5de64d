#include "train/upkeep.h"

#include <math.h>

#include "train/pruning.h"
#include "train/quantize/calibrate.h"
#include "train/trainer.h"

/* ---- Pruning, in rounds from a tenth of the run to six tenths, fast at first ---- */

enum { ROUNDS = 16 };

static int64_t round_step(const fit *f, int round) {
    double part = 0.1 + 0.5 * round / ROUNDS;
    return (int64_t)(part * (double)f->state.progress.total_steps);
}

/* The last round that is at the step, or 0. */
static int round_at(const fit *f, int64_t step) {
    int round = f->options.prune > 0 ? ROUNDS : 0;
    while (round > 0 && round_step(f, round) != step) {
        round--;
    }
    return round;
}

bool pruning_is_under_way(const fit *f) {
    return f->options.prune > 0 && f->state.progress.step <= round_step(f, ROUNDS);
}

/* ---- Ranges, which follow the activations until the last eighth settles on them ---- */

/* New weights change fastest, and a range that lags lets activations grow unseen behind its clip.
 * So the interval is a quarter of the steps taken, up to a 32nd of a long run. */
enum { STRETCHES = 32, CALIBRATION_SAMPLES = 256 };

/* The first at or after the step, or INT64_MAX. */
static int64_t calibration_from(const fit *f, int64_t step) {
    int64_t due = 0;
    int64_t total = f->state.progress.total_steps;
    int64_t last = total - total / 8 - 1;
    while (due < step && due <= last) {
        due += min_i64(1 + due / 4, max_i64(total / STRETCHES, STRETCHES));
    }
    return f->model->definition->quantization == QUANTIZATION_AWARE && due <= last ? due
                                                                                   : INT64_MAX;
}

int64_t upkeep_next(const fit *f) {
    int64_t step = f->state.progress.step;
    int64_t next = calibration_from(f, step + 1);
    for (int round = 1; f->options.prune > 0 && round <= ROUNDS; round++) {
        next = round_step(f, round) > step ? min_i64(next, round_step(f, round)) : next;
    }
    return next;
}

trga_status upkeep_run(fit *f) {
    int64_t step = f->state.progress.step;
    int round = round_at(f, step);
    bool calibrates = calibration_from(f, step) == step;
    if (round == 0 && !calibrates) {
        return TRGA_OK;
    }
    update_state state;
    TRY(trainer_state(&state, f->trainer));
    if (state.diverged_step != 0) { /* which the next look at a result reports */
        return TRGA_OK;
    }
    f->whole = false;
    if (round > 0) {
        TRY(prune(f->model, trainer_job(f->trainer)->stages->trained,
                  f->options.prune * (1 - pow(1 - (double)round / ROUNDS, 3))));
    }
    if (calibrates) {
        int64_t rows = min_i64(f->rule.recipe.batch_size, CALIBRATION_SAMPLES);
        trga_quantize_options how = {.ranges = TRGA_RANGES_MSE,
                                     .calibration = f->batches.data,
                                     .calibration_samples = CALIBRATION_SAMPLES / rows * rows,
                                     .batch_size = rows};
        TRY(calibrate(f->model, &how, NULL));
    }
    f->whole = true;
    return TRGA_OK;
}
