#include "passes/passes.h"

trga_status pass_finish(graph *g, const char *name) {
    TRY(graph_tidy(g));
    graph_dump_if_asked(g, name);
    trga_status status = graph_verify(g);
    if (status == TRGA_ERROR_INTERNAL) {
        error_prefix("a defect in triga: the %s pass left a broken graph", name);
    }
    return status;
}
