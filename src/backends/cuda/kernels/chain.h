/* A node's elementwise work: its fused steps, after its own op if that is elementwise too. It is
 * data for one kernel to interpret, so nothing is compiled at run time; every thread takes the same
 * branches, once for each pack of elements. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_CHAIN_H
#define TRIGA_BACKENDS_CUDA_KERNELS_CHAIN_H

#include "backends/cuda/kernels/route.h"
#include "ops/scalar_functions.h"

#define FUNCTION_NUMBER(name, expression) FUNCTION_##name,
typedef enum chain_function { SCALAR_FUNCTIONS(FUNCTION_NUMBER) } chain_function;

/* Where an operand has the elements for a pack of the output. */
typedef enum chain_access {
    ACCESS_CONSTANT, /* they are all `constant` */
    ACCESS_ALIKE,    /* where the output has them */
    ACCESS_RUN,      /* in a pack of its own */
    ACCESS_REPEATED, /* they are all one element */
    ACCESS_SCATTERED
} chain_access;

typedef struct chain_operand {
    chain_access access;
    float constant;
    int input;
    cuda_operand values; /* set at each launch */
    route order;
} chain_operand;

typedef struct chain_link {
    chain_function function;
    bool operand_first;
    union {
        struct {
            float a, b;
        } pair;
        trga_dtype half;
    } attributes;
} chain_link;

enum { MOST_LINKS = 9 };

/* Operand 0 is what it starts from, and operand i + 1 is that of link i. */
typedef struct chain {
    cuda_operand output;
    int64_t count;
    int link_count;
    chain_link links[MOST_LINKS];
    chain_operand operands[1 + MOST_LINKS];
} chain;

#ifndef __cplusplus
#include "backends/cuda/kernel.h"

/* Of a node that is not elementwise, it starts from input 0, or from the number of a fill. */
void chain_plan(chain *c, const node *n);

/* Gives a copy of a planned chain its addresses. */
void chain_bind(chain *c, const cuda_call *call);

/* A `can_fuse` for kernels that run one. */
bool chain_takes_all(const node *n, const gpu *g);
#endif

LAUNCHER launch_chain(const chain *c, cudaStream_t queue);

#endif
