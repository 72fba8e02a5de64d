/* The update of a step, as ops. All its decisions are made on the device, from the device's own
 * count of steps, so that the host need not wait for them. */
#ifndef TRIGA_OPS_OPTIMIZER_H
#define TRIGA_OPS_OPTIMIZER_H

#include "base/numbers.h"
#include "graph/op.h"
#include "ops/update_state.h"

/* (x, ...) -> the F64 scalar sum of the squares of all their elements. */
extern const op op_sum_of_squares;

#define LOSS_SCALE_HOME ((home){SLOT_OPTIMIZER, offsetof(update_state, loss_scale)})

static inline value *emit_update_state(graph *g) {
    tensor_type bytes = {.dtype = TRGA_U8, .shape = {1, {sizeof(update_state)}}};
    return graph_source(g, "state", bytes, REPLICATED, (home){SLOT_OPTIMIZER, 0});
}

static inline int moment_count(const trga_recipe *recipe) {
    return recipe->optimizer != TRGA_SGD ? 2 : recipe->momentum > 0;
}

/* Momentum pays a gradient out over many updates. One that comes late is paid at once what it would
 * have had by now, and the rest as usual: the update's direction becomes `held` of itself and
 * `owed` of the gradient. This is the spike compensation of Kosson et al., "Pipelined
 * Backpropagation at Scale" (2021). */
typedef struct arrears {
    double held, owed;
} arrears;

static inline arrears arrears_of(const trga_recipe *recipe, int staleness) {
    bool sgd = recipe->optimizer == TRGA_SGD;
    double beta = sgd ? recipe->momentum : recipe->beta1;
    arrears due = {1, 0};
    for (int i = 0; moment_count(recipe) > 0 && i < staleness; i++) {
        due.owed += sgd ? due.held : due.held * (1 - beta);
        due.held *= beta;
    }
    return due;
}

/* SLOT_OPTIMIZER holds the update_state, and then a block of `bytes` for each kind of moment. */
static inline home moment_home(uint64_t bytes, uint64_t offset, int moment) {
    uint64_t state_bytes = (uint64_t)round_up(sizeof(update_state), MEMORY_ALIGNMENT);
    return (home){SLOT_OPTIMIZER, state_bytes + (uint64_t)moment * bytes + offset};
}

/* (state, sum of squares, loss, lr, counts...) -> state. Skips if there are counts, and they and
 * the gradient are all 0. The sum is of the reduced and still scaled gradients, so it is also the
 * check for overflow, and every rank decides alike. */
extern const op op_plan_update;

enum { PLAN_STATE, PLAN_SQUARES, PLAN_LOSS, PLAN_LR, PLAN_FIRST_COUNT };

/* (state, tensors..., gradients...) -> tensors..., for all the parameters at once. The tensors are
 * each parameter followed by its moments: Adam's mean and square, or SGD's velocity if it has
 * momentum. Each output has the home, and so the memory, of the input that it succeeds. Only a
 * parameter may be half. */
extern const op op_sgd, op_adam;

/* Adds the rule's one of those, for `count` parameters. NULL after a failure. */
const node *emit_optimizer(graph *g, const update_rule *rule, value *const *inputs, int count);

static inline const trga_recipe *recipe_of(const node *update) {
    return &((const update_rule *)update->attributes)->recipe;
}

static inline int updated_count(const node *update) {
    return update->own_input_count - 1 - update->output_count;
}

/* One of the parameters of such a node. */
typedef struct updated_parameter {
    int gradient; /* among the inputs */
    int output;   /* those of its moments follow */
    int64_t elements;
    double weight_decay;
    bool keeps_zeros;
} updated_parameter;

static inline updated_parameter updated_parameter_of(const node *update, int index) {
    const trga_recipe *recipe = recipe_of(update);
    int output = index * (1 + moment_count(recipe));
    const trga_shape *shape = output_shape(update, output);
    bool decays = !recipe->decay_matrices_only || shape->rank >= 2;
    return (updated_parameter){1 + update->output_count + index, output, shape_elements(shape),
                               decays ? recipe->weight_decay : 0,
                               ((const update_rule *)update->attributes)->keeps_zeros &&
                                   shape->rank >= 2};
}

#endif
