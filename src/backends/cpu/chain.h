/* A node's elementwise work: its fused steps, after its own op if that is elementwise too. The
 * steps run one after another on a block that stays in the first-level cache. */
#ifndef TRIGA_BACKENDS_CPU_CHAIN_H
#define TRIGA_BACKENDS_CPU_CHAIN_H

#include "backends/cpu/staging.h"
#include "backends/walk.h"

/* An input, read in the order of the output's memory. */
typedef struct chain_operand {
    int input; /* or -1 for none */
    bool is_scalar;
    walk order;
} chain_operand;

typedef struct chain_link {
    fused_step step;
    map_fn map; /* NULL if the op has only its scalar function */
    chain_operand operand;
} chain_link;

typedef struct chain {
    chain_operand start; /* without one, the chain starts from what is in the output */
    chain_link links[MAX_FUSED_STEPS + 1];
    int link_count;
} chain;

void chain_plan(chain *c, const cpu_planning *p);

/* Computes a run of the output's memory. */
void chain_run(const chain *c, const cpu_call *call, range elements);

/* The same, starting from what the node's own op gave for that run. `results` may be the output's
 * memory if that is F32. */
void chain_finish(const chain *c, const cpu_call *call, range elements, const float *results);

/* A `can_fuse` for kernels that write their output and then run the chain on it. */
bool chain_can_follow(const node *n);

#endif
