/* Times kernels and links on the devices that are here, without a model's weights or data.
 *
 * All the ranks run a kernel at once, as they would share the memory bus in training, and the
 * slowest counts. Each distinct kernel is timed once. Across processes, rank 0's figures stand for
 * all. */
#ifndef TRIGA_TRAIN_PLAN_PROVING_GROUND_H
#define TRIGA_TRAIN_PLAN_PROVING_GROUND_H

#include "runtime/program.h"
#include "triga/plan.h"

typedef struct proving_ground proving_ground;

/* After a failure too, it is to be freed. */
trga_status ground_create(proving_ground **created, const char *devices,
                          const trga_device_options *options);
void ground_free(proving_ground *g);

team *ground_team(const proving_ground *g);

/* Sets the memory, and both kinds of link to what an all-reduce over all the ranks shows. */
trga_status ground_survey(trga_cluster *figures, proving_ground *g);

static inline bool is_kernel(const instruction *in) {
    return !in->only_waits && in->kernel.node->op->exchange == EXCHANGE_NONE;
}

/* Equal for nodes that do the same work. */
uint64_t kernel_signature(const node *n);

/* As machine_time_kernels. */
trga_status ground_time_kernels(double *seconds, proving_ground *g, const program *p,
                                uint64_t state_bytes);

#endif
