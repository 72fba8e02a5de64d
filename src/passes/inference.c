#include "passes/passes.h"

trga_status pass_inference(graph *g) {
    for (node *n = g->first; n != NULL; n = n->next) {
        if (n->op->training_only) {
            n->outputs[0]->replacement = n->inputs[0];
        }
    }
    return pass_finish(g, "inference");
}
