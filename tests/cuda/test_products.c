/* Products that are large enough to be padded, and the additions that fuse into products. */
#include "support/gpus.h"

/* The bits of the seed say which of the sizes suit Tensor Cores. */
static int64_t size_for(const trial *t, unsigned bit, int64_t even) {
    return (t->rng.seed >> bit & 1U) != 0 ? even : even + 1 + bit;
}

static trga_value *padded_linear(trial *t) {
    t->rows = 1;
    int64_t n = size_for(t, 1, 256);
    trga_value *x = trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 259, size_for(t, 0, 256)), -0.1, 0.1);
    x = trga_linear(x, "a", n, TRGA_OPTIONS(trga_linear_options, .transposed = t->rng.seed == 1));
    trial_adopt_layers(t);
    return trga_add(x, trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 259, n), -1, 1));
}

static trga_value *padded_stack(trial *t) {
    t->rows = 2;
    int64_t k = size_for(t, 0, 216);
    return trga_matmul(trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 203, k), -0.1, 0.1),
                       trial_operand(t, TRGA_SHAPE(TRGA_BATCH, k, 209), -1, 1));
}

/* A bias and a residual in either order, or two of one, on one matrix or on a stack. */
static trga_value *additions(trial *t) {
    int64_t k = rng_int(&t->rng, 0, 3) * 7;
    int64_t n = rng_one_in(&t->rng, 4) ? 1 : rng_int(&t->rng, 2, 20);
    trga_shape b = t->rng.seed % 8 < 4 ? TRGA_SHAPE(k, n) : TRGA_SHAPE(TRGA_BATCH, k, n);
    trga_value *y = trga_matmul(trial_operand(t, TRGA_SHAPE(TRGA_BATCH, 3, k), -1, 1),
                                trial_operand(t, b, -1, 1));
    for (unsigned bit = 0; bit < 2; bit++) {
        bool whole = (t->rng.seed >> bit & 1U) != 0;
        y = trga_add(y,
                     trial_operand(t, whole ? TRGA_SHAPE(TRGA_BATCH, 3, n) : TRGA_SHAPE(n), -1, 1));
    }
    return y;
}

int main(int argc, char **argv) {
    static const op_case cases[] = {{"padded_linear", padded_linear, 3, false},
                                    {"padded_stack", padded_stack, 1, false},
                                    {"additions", additions, 24, false},
                                    {NULL, NULL, 0, false}};
    return gpu_harness_main(cases, argc, argv);
}
