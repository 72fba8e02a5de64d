/* Where a product's result is small, tasks also divide its depth, and their results are added up.
 * The first part goes to the output, and the others to the start of the workspace. */
#ifndef TRIGA_BACKENDS_CPU_GEMM_PARTIALS_H
#define TRIGA_BACKENDS_CPU_GEMM_PARTIALS_H

#include "backends/cpu/gemm/epilogue.h"

typedef struct partials {
    int64_t count, stride;
} partials;

/* Whether the output can hold a part's sums, and the steps can be done before the rest is added. */
bool partials_suit(const epilogue *e, const node *n);

/* It comes before anything else is given workspace. */
partials partials_plan(cpu_planning *p, int64_t count);

/* The call and the steps with which a part is stored. It may not move. */
typedef struct partial_target {
    cpu_call call;
    const epilogue *epilogue;
    void *output;
} partial_target;

void partial_target_of(partial_target *target, partials parts, const cpu_call *call,
                       const epilogue *e, int64_t part);

void partials_add(partials parts, const cpu_call *call);

#endif
