/* Finds the first result of a step that is not finite, by reading each one back as the step is run
 * again. That is slow, and is done only to explain a step that has failed. */
#ifndef TRIGA_RUNTIME_PROBE_H
#define TRIGA_RUNTIME_PROBE_H

#include "device/backend.h"
#include "graph/partition.h"

/* Of one rank. A zeroed one has seen nothing. */
typedef struct probe {
    bool found;
    int64_t exchanges; /* that came before, through which another rank's fault may have come */
    origin origin;
    phase phase;
    trga_dtype dtype;
    short_text source; /* the name of an input or parameter that was not finite itself, or empty */
} probe;

/* Looks at a node that has just been queued, given its operands' addresses. */
trga_status probe_node(probe *p, const node *n, device_memory *const *addresses, stream *s);

/* What a probe found, as a clause, which is empty if it found nothing. It holds no pointer, so it
 * can go to another process. */
typedef struct finding {
    char chars[400];
    int64_t order[3]; /* of several ranks' findings, the least is the cause of the others */
} finding;

finding probe_finding(const probe *p, const definition *model, grid size, int rank);
bool finding_precedes(const finding *a, const finding *b);

#endif
