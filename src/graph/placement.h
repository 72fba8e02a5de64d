/* Derives the placements that a node runs with from its op's labels and its inputs' placements. */
#ifndef TRIGA_GRAPH_PLACEMENT_H
#define TRIGA_GRAPH_PLACEMENT_H

#include "graph/op.h"

typedef struct strategy {
    enum {
        RUN_WHOLE,       /* on replicated inputs */
        RUN_SPLIT,       /* on rows of the dimensions with label `which` */
        RUN_ONE_PARTIAL, /* on a partial input `which`, and the others replicated */
        RUN_ALL_PARTIAL
    } kind;
    int which;
} strategy;

/* The way to run the node that keeps most of its inputs as they are. */
strategy strategy_for(const node *n);

/* The placement that an input must have, or that an output gets. */
placement strategy_placement(strategy chosen, const node *n, int operand);

/* The `carry` of the node's cut_rule, or else what its labels say. It clears the other cuts first,
 * and refuses one into fewer units than `ranks`. */
bool carry_cut(axis_cut *cuts, const node *n, int operand, int ranks);

/* What labels say, for a `carry` to fall back on. */
bool carry_by_labels(axis_cut *cuts, const node *n, int operand);

#endif
