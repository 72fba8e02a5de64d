/* How each op is written in StableHLO. A family of ops has a file and a table. */
#ifndef TRIGA_FORMATS_STABLEHLO_RULES_H
#define TRIGA_FORMATS_STABLEHLO_RULES_H

#include "formats/stablehlo/lower.h"
#include "ops/dropout_mask.h"

/* As with kernels, arithmetic is F32: only a product or an op that moves elements is given BF16,
 * and results are rounded to their own types afterwards. */
typedef struct site {
    lowering *lowering;
    const node *node;
    const hlo *x; /* the inputs */
    hlo *y;       /* for the outputs after the first */
} site;

typedef struct hlo_rule {
    const op *op;
    hlo (*lower)(const site *s); /* gives output 0 */
    const char *name;            /* or else the elementwise op of StableHLO that it is */
} hlo_rule;

/* Each ends with a rule for no op. */
extern const hlo_rule hlo_elementwise_rules[], hlo_movement_rules[], hlo_window_rules[],
    hlo_norm_rules[], hlo_class_rules[], hlo_dropout_rules[], hlo_attention_rules[],
    hlo_update_rules[];

static inline trga_shape site_shape(const site *s) {
    return *output_shape(s->node, 0);
}

/* What dropout multiplies runs of `length` elements by. `samples`, in I32, and `first_blocks`, the
 * U64 counter of each run's first four elements, broadcast to the shape of the result but for its
 * last axis, which they have with size 1. */
hlo hlo_dropout_factors(lowering *l, const dropout_attributes *d, hlo samples, hlo first_blocks,
                        int64_t length);

#endif
