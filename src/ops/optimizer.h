/* The update of a step, as ops. All its decisions are made on the device, from the device's own
 * count of steps, so that the host need not wait for them. */
#ifndef TRIGA_OPS_OPTIMIZER_H
#define TRIGA_OPS_OPTIMIZER_H

#include "base/numbers.h"
#include "graph/op.h"
#include "triga/train.h"

/* (x, ...) -> the F64 scalar sum of the squares of all their elements. */
extern const op op_sum_of_squares;

/* A U8 tensor of this size, which the host sets before step 1. */
typedef struct update_state {
    int64_t updates;       /* applied so far */
    int64_t skipped;       /* batches that overflowed, or had nothing to learn from */
    int64_t diverged_step; /* the first that was not finite and could not be skipped, or 0 */
    float loss_scale;      /* for the next backward pass, which reads it here */
    int32_t clean_steps;   /* updates since it last changed */
    int32_t overflows;     /* in a row */
    double loss;           /* the rest is about the latest step */
    double grad_norm;
    double lr;
    float gradient_scale; /* unscales and clips */
    float step_size;      /* lr, for Adam over the first moment's bias correction */
    float moment_scale;   /* for Adam, 1 / sqrt of the second moment's bias correction */
    int32_t skip;         /* if set, the ops below leave everything as it is */
} update_state;

#define LOSS_SCALE_HOME ((home){SLOT_OPTIMIZER, offsetof(update_state, loss_scale)})

enum {
    FIRST_LOSS_SCALE = 1 << 16,
    GREATEST_LOSS_SCALE = 1 << 24,
    LOSS_SCALE_GROWTH_INTERVAL = 2000,
    MOST_FIXED_SCALE_OVERFLOWS = 16
};

enum { MAX_MILESTONES = 64 };

/* The attributes of the three ops below. */
typedef struct update_rule {
    trga_recipe recipe; /* whose own `milestones` is NULL; a job's has its `loss_scale` resolved */
    int64_t milestones[MAX_MILESTONES];
} update_rule;

static inline int moment_count(const trga_recipe *recipe) {
    return recipe->optimizer != TRGA_SGD ? 2 : recipe->momentum > 0;
}

/* SLOT_OPTIMIZER holds the update_state, and then each kind of moment laid out as the gradients
 * are. */
static inline home moment_home(uint64_t gradient_bytes, uint64_t gradient_offset, int moment) {
    uint64_t state_bytes = (uint64_t)round_up(sizeof(update_state), MEMORY_ALIGNMENT);
    return (home){SLOT_OPTIMIZER,
                  state_bytes + (uint64_t)moment * gradient_bytes + gradient_offset};
}

/* (state, sum of squares, loss, lr, counts...) -> state. Skips if there are counts, and they and
 * the gradient are all 0. The sum is of the reduced and still scaled gradients, so it is also the
 * check for overflow, and every rank decides alike. */
extern const op op_plan_update;

/* Each output has the home, and so the memory, of the input that it succeeds. The tensors of a node
 * all have one layout, and only the parameter may be half. SGD has a velocity only with momentum.
 */
extern const op op_sgd;  /* (state, gradient, parameter[, velocity]) -> (parameter[, velocity]) */
extern const op op_adam; /* (state, gradient, parameter, mean, square) -> the last three */

#endif
