/* Runs a kernel that knows only F32 on a node with half operands, through F32 copies of them in the
 * workspace. This is the meaning of mixed precision: widen, compute in FP32, and round once. */
#ifndef TRIGA_BACKENDS_WIDENING_H
#define TRIGA_BACKENDS_WIDENING_H

#include "device/backend.h"

typedef struct widening {

    node wide;        /* the same, with F32 for every half type */
    uint64_t bytes;   /* of workspace, a multiple of MEMORY_ALIGNMENT */
    void **addresses; /* of the wide node's operands, during a launch */
} widening;

/* Gives NULL if the node has no half operand, or only moves bytes. */
trga_status widening_plan(widening **plan, const node *n, arena *plans);

/* Before and after the kernel, which is given the first one's result. `plan` may be NULL. */
kernel_call widening_begin(const widening *plan, const node *n, const kernel_operands *operands);
void widening_end(const widening *plan, const node *n, const kernel_operands *operands);

#endif
