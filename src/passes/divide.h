/* Dividing a model over a grid of ranks: the choice of a partition, and the passes that give one
 * rank its share.  */
#ifndef TRIGA_PASSES_DIVIDE_H
#define TRIGA_PASSES_DIVIDE_H

#include "graph/partition.h"
#include "passes/passes.h"
#include "triga/device.h"

/* Refuses what cannot be done, with the nearest that can. After a failure too, the partition is to
 * be released. */
trga_status partition_create(partition *made, const definition *model, int ranks,
                             const trga_device_options *wanted);
void partition_release(partition *p);

/* Sets `first_layers`: to the layers in a list of names, or with NULL so as to balance the stages.
 */
trga_status choose_stages(partition *p, const definition *model, const char *names);

/* The most stages that the model can be cut into. */
int most_stages(const definition *model);

/* Makes the definition that of one rank of the tensor axis. Its parameters are the rank's parts,
 * and its loss and outputs are whole. Sets the parameters' cuts in `variables`, unless that is
 * NULL. */
trga_status pass_split_tensors(definition *model, cut_rank rank, variable_spread *variables);

/* Before differentiating: gives each stage its own source of a parameter that several use, and so
 * its own gradient. */
trga_status pass_untie(graph *g, const partition *p);

/* Keeps the rank's own stage and its gradients, and sends and receives what crosses its ends. */
trga_status pass_keep_stage(graph *g, gradient_table *gradients, const role *own);

/* Gives the variables, and the gradients unless that is NULL, their homes on the rank. A parameter
 * of which it keeps only a shard is gathered for each layer that uses it, one layer ahead. */
trga_status pass_settle(graph *g, gradient_table *gradients, const role *own);

/* Has the rank end up with its shard of each sharded gradient: after every term under ZeRO-2 and 3,
 * and otherwise only in the `last` micro-batch. */
trga_status pass_scatter_gradients(graph *g, const gradient_table *gradients, const role *own,
                                   bool last);

/* After the last micro-batch's sums are reduced: gives every stage the loss, and sums the gradients
 * of tied parameters over their stages. */
trga_status pass_join_stages(graph *g, const gradient_table *gradients, const role *own);

/* ---- For those passes, and the update ---- */

static inline const portion *entry_portion(const graph *g, const gradient_entry *e,
                                           const role *own) {
    return &own->portions[g->values[e->parameter]->variable - 1];
}

/* Where the part of the gradient that the rank updates with is. */
home reduced_gradient_home(const graph *g, const gradient_entry *e, const role *own);

/* A source of the elements of a parameter that the rank updates. */
value *emit_own_shard(value *parameter, const portion *own);

#endif
