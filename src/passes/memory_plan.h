/* The last pass: gives every temporary, and every kernel's workspace, a place in one arena. */
#ifndef TRIGA_PASSES_MEMORY_PLAN_H
#define TRIGA_PASSES_MEMORY_PLAN_H

#include "graph/op.h"

typedef struct memory_plan {
    home *values;         /* where each is, by id, homes and views of them included */
    uint64_t *workspaces; /* offsets in the arena, by the node's place in the graph */
    uint64_t arena_bytes;
} memory_plan;

/* `workspace_bytes` has an entry per node. The plan's arrays are in the graph's arena. */
trga_status plan_memory(memory_plan *plan, graph *g, const uint64_t *workspace_bytes,
                        int node_count);

#endif
