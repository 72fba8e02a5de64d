#include "passes/passes.h"

trga_status pass_inference(graph *g) {
    for (node *n = g->first; n != NULL; n = n->next) {
        if (n->op->training_only) {
            n->outputs[0]->replacement = n->inputs[0];
        } else if (n->op->for_inference != NULL) {
            n->op->for_inference((void *)n->attributes); /* which are this graph's own copy */
        }
    }
    return pass_finish(g, "inference");
}
