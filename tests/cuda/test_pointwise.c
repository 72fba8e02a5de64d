/* Elementwise chains, dropout, movement and the update on a GPU, at shapes chosen to reach each of
 * their paths, against the reference back end. */
#include "base/numbers.h"
#include "ops/pixels.h"
#include "support/gpus.h"

static trga_value *operand(trial *t, trga_shape shape) {
    return trial_operand(t, shape, -1, 1);
}

/* Operands that are alike, in runs and repeated, and with a width of 11, scattered. */
static trga_value *broadcasts(trial *t) {
    int64_t width = t->rng.seed == 0 ? 16 : 11;
    trga_value *y = operand(t, TRGA_SHAPE(TRGA_BATCH, 3, width));
    y = trga_sub(operand(t, TRGA_SHAPE(width)), y);
    y = trga_mul(y, operand(t, TRGA_SHAPE(3, 1)));
    return trga_div(trga_gelu(y), trial_operand(t, TRGA_SCALAR, 1, 2));
}

/* More steps than one kernel takes, over several blocks and a part of a pack. */
static trga_value *long_chain(trial *t) {
    t->rows = 1;
    trga_value *y = operand(t, TRGA_SHAPE(TRGA_BATCH, 2051));
    trga_value *other = operand(t, TRGA_SHAPE(2051));
    for (int i = 0; i < 11; i++) {
        y = trga_add(y, i % 2 == 0 ? other : trga_scalar(t->graph, -0.125));
    }
    return y;
}

static trga_value *dropout_with_residual(trial *t) {
    const trga_shape shapes[] = {TRGA_SHAPE(TRGA_BATCH, 24), TRGA_SHAPE(TRGA_BATCH, 13),
                                 TRGA_SHAPE(4, 3, 2, 4), TRGA_SHAPE(40)};
    trga_value *x = operand(t, shapes[t->rng.seed]);
    return trga_add(x, trga_dropout(trga_square(x), 0.4));
}

/* Whole tiles and ragged ones, of a matrix and between layouts. */
static trga_value *tiles(trial *t) {
    t->rows = 2;
    return t->rng.seed == 0 ? trga_transpose(operand(t, TRGA_SHAPE(TRGA_BATCH, 35, 17)), 1, 2)
                            : trga_flatten(operand(t, TRGA_SHAPE(2, 33, 4, 4)), 1);
}

/* Bytes, by tiles and one by one. */
static trga_value *bytes(trial *t) {
    pixel_scale scale = {1, 255, {0.5F}, {0.25F}};
    trga_value *x = trga_transpose(trial_bytes(t, TRGA_SHAPE(TRGA_BATCH, 17, 16)), 1, 2);
    x = APPLY(&op_scale_pixels, &scale, NULL, trga_slice(x, 2, 0, 17, 2));
    return trga_mul(x, operand(t, TRGA_SHAPE(9)));
}

/* More parts than one launch takes, whose widths allow each size of unit. */
static trga_value *many_parts(trial *t) {
    int64_t width = 8 >> t->rng.seed;
    trga_value *x = operand(t, TRGA_SHAPE(TRGA_BATCH, 2, 3 * width));
    trga_value *parts[10];
    for (int i = 0; i < COUNT_OF(parts); i++) {
        parts[i] = trga_slice(x, 2, i % 2 * width, (i == 4 ? 0 : 2 + i % 2) * width, 1);
    }
    return trga_concat(parts, COUNT_OF(parts), 2);
}

/* A parameter of two chunks and an empty one, among small ones that do not decay. */
static trga_value *many_tensors(trial *t) {
    const trga_recipe adam = TRGA_RECIPE_ADAMW;
    t->recipe = t->rng.seed == 0 ? adam : t->recipe;
    t->recipe.momentum = t->rng.seed == 1 ? 0.9 : 0;
    t->recipe.lr = 0.1;
    t->recipe.epsilon *= 1e6; /* so that rounding cannot flip the step of a gradient near zero */
    t->recipe.weight_decay = 0.2;
    t->recipe.decay_matrices_only = true;
    t->recipe.clip_norm = 2;
    t->steps = 3;
    t->rows = 1;
    trga_value *parts[] = {operand(t, TRGA_SHAPE(3)), operand(t, TRGA_SHAPE(0)),
                           trga_flatten(operand(t, TRGA_SHAPE(3, 1371)), 0),
                           operand(t, TRGA_SHAPE(16))};
    return trga_square(trga_concat(parts, COUNT_OF(parts), 0));
}

int main(int argc, char **argv) {
    static const op_case cases[] = {{"broadcasts", broadcasts, 2, false},
                                    {"long_chain", long_chain, 1, false},
                                    {"dropout_with_residual", dropout_with_residual, 4, false},
                                    {"tiles", tiles, 2, false},
                                    {"bytes", bytes, 1, false},
                                    {"many_parts", many_parts, 4, false},
                                    {"many_tensors", many_tensors, 3, true},
                                    {NULL, NULL, 0, false}};
    return gpu_harness_main(cases, argc, argv);
}
