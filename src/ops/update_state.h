/* What a device keeps from step to step, and how it decides what a step does, on every back end. */
#ifndef TRIGA_OPS_UPDATE_STATE_H
#define TRIGA_OPS_UPDATE_STATE_H

#include <math.h>

#include "base/everywhere.h"
#include "triga/train.h"

/* A U8 tensor of this size, which the host sets before step 1. */
typedef struct update_state {
    int64_t updates;       /* applied so far */
    int64_t skipped;       /* batches that overflowed, or had nothing to learn from */
    int64_t diverged_step; /* the first that was not finite and could not be skipped, or 0 */
    float loss_scale;      /* for the next backward pass, which reads it here */
    int32_t clean_steps;   /* updates since it last changed */
    int32_t overflows;     /* in a row */
    int32_t
        staleness; /* of the latest gradient; the cpu alone heeds it, for asynchronous servers */
    double loss;   /* the rest is about the latest step */
    double grad_norm;
    double lr;
    float gradient_scale; /* unscales and clips */
    float step_size;      /* lr, for Adam over the first moment's bias correction */
    float moment_scale;   /* for Adam, 1 / sqrt of the second moment's bias correction */
    int32_t skip;         /* if set, the updates leave everything as it is */
} update_state;

enum {
    FIRST_LOSS_SCALE = 1 << 16,
    GREATEST_LOSS_SCALE = 1 << 24,
    LOSS_SCALE_GROWTH_INTERVAL = 2000,
    MOST_FIXED_SCALE_OVERFLOWS = 16
};

enum { MAX_MILESTONES = 64 };

/* The attributes of op_plan_update, op_sgd and op_adam. */
typedef struct update_rule {
    trga_recipe recipe; /* whose own `milestones` is NULL; a job's has its `loss_scale` resolved */
    int64_t milestones[MAX_MILESTONES];
    bool keeps_zeros; /* of matrices, which are pruned */
} update_rule;

/* What the schedule multiplies the rate by after `done` updates. */
EVERYWHERE double schedule_factor(const update_rule *rule, int64_t done) {
    const trga_recipe *r = &rule->recipe;
    double factor = 1;
    for (int i = 0; i < r->milestone_count && rule->milestones[i] <= done; i++) {
        factor *= r->gamma;
    }
    if (done < r->warmup_steps) {
        return factor * (double)(done + 1) / (double)r->warmup_steps;
    }
    double progress = done < r->steps
                          ? (double)(done - r->warmup_steps) / (double)(r->steps - r->warmup_steps)
                          : 1;
    if (r->schedule == TRGA_SCHEDULE_COSINE) {
        return (1 + cos(M_PI * progress)) / 2;
    }
    return r->schedule == TRGA_SCHEDULE_LINEAR ? 1 - progress : factor;
}

EVERYWHERE bool survives_overflow(const update_state *s, const trga_recipe *r) {
    return s->loss_scale > 1 && (r->loss_scale == TRGA_DYNAMIC_LOSS_SCALE ||
                                 s->overflows + 1 < MOST_FIXED_SCALE_OVERFLOWS);
}

EVERYWHERE void adjust_loss_scale(update_state *s, const trga_recipe *r, bool overflowed) {
    s->overflows = overflowed ? s->overflows + 1 : 0;
    if (r->loss_scale == TRGA_DYNAMIC_LOSS_SCALE &&
        (overflowed || ++s->clean_steps == LOSS_SCALE_GROWTH_INTERVAL)) {
        s->loss_scale =
            overflowed ? s->loss_scale / 2 : fminf(s->loss_scale * 2, (float)GREATEST_LOSS_SCALE);
        s->clean_steps = 0;
    }
}

typedef struct step_figures {
    double squares; /* of the gradients, which are still scaled */
    float loss;
    double lr;            /* before the schedule */
    bool counts_are_zero; /* there are counts, and all are 0 */
} step_figures;

EVERYWHERE void decide_step(update_state *s, const update_rule *rule, step_figures figures) {
    const trga_recipe *r = &rule->recipe;
    if (s->diverged_step != 0) { /* it keeps the figures of the step that did */
        return;
    }
    s->staleness = 0;
    s->loss = figures.loss;
    s->grad_norm = sqrt(figures.squares) / s->loss_scale;
    s->lr = figures.lr * schedule_factor(rule, s->updates);
    s->skip = 1;
    bool overflowed = !isfinite(s->loss) || !isfinite(s->grad_norm);
    if (figures.counts_are_zero && s->grad_norm == 0) {
        s->skipped++;
    } else if (overflowed && survives_overflow(s, r)) {
        s->skipped++;
        adjust_loss_scale(s, r, true);
    } else if (overflowed) {
        s->diverged_step = s->updates + s->skipped + 1;
    } else {
        double t = (double)++s->updates;
        double clipped = r->clip_norm / (s->grad_norm + 1e-6);
        s->skip = 0;
        s->gradient_scale = (float)((r->clip_norm > 0 ? fmin(clipped, 1.0) : 1) / s->loss_scale);
        s->step_size = (float)(s->lr / (1 - pow(r->beta1, t)));
        s->moment_scale = (float)(1 / sqrt(1 - pow(r->beta2, t)));
        adjust_loss_scale(s, r, false);
    }
}

#endif
