/* How a model is divided over a grid of ranks, and what falls to each of them.
 *
 * It depends on the model's shapes alone, so every process works out the same one, and it holds
 * for every use, batch size and precision. */
#ifndef TRIGA_GRAPH_PARTITION_H
#define TRIGA_GRAPH_PARTITION_H

#include "graph/cut.h"
#include "graph/definition.h"

enum { MAX_STAGES = 64 };

/* The size of a grid, or a place in one. */
typedef struct grid {
    int data, tensor, pipeline;
} grid;

static inline int grid_ranks(grid size) {
    return size.data * size.tensor * size.pipeline;
}

/* The ranks that exchange the most are neighbours, and so most likely on one host. */
static inline grid grid_place(grid size, int rank) {
    return (grid){rank / size.tensor % size.data, rank % size.tensor,
                  rank / size.tensor / size.data};
}

static inline int grid_rank(grid size, grid at) {
    return (at.pipeline * size.data + at.data) * size.tensor + at.tensor;
}

/* The sets of ranks, each with a communicator, that a rank may exchange values with. */
typedef enum rank_group {
    GROUP_DATA,
    GROUP_TENSOR,
    GROUP_ONWARD, /* the stages, for activations */
    GROUP_RETURN, /* and again for gradients, which must not queue behind those */
    GROUP_ALL,
    GROUP_SERVERS, /* no ranks, but what a worker pushes its gradients to */

    GROUP_FIRST_TIE /* then one for each set of stages that share parameters */
} rank_group;

/* Variables are numbered as definition_variable does. */
typedef struct variable_spread {
    axis_cut cut;
    uint64_t stages; /* bits of those that hold it */
} variable_spread;

typedef struct partition {
    grid size;
    int zero;                     /* the ZeRO stage, or 0 */
    int first_layers[MAX_STAGES]; /* of each stage */
    variable_spread *variables;
    uint64_t *ties; /* the sets of several stages that hold a parameter, each once */
    int tie_count;
    arena memory;
} partition;

static inline bool partition_divides_layers(const partition *p) {
    return p->size.tensor > 1 || p->size.pipeline > 1;
}

/* Whether any rank lacks anything that another has. */
static inline bool partition_divides(const partition *p) {
    return partition_divides_layers(p) || p->zero > 0;
}

int partition_stage(const partition *p, origin of_node);

static inline int partition_group_count(const partition *p) {
    return GROUP_FIRST_TIE + p->tie_count;
}

/* Lists the ranks of the group that `rank` is in, in order, and returns how many. That is 0 for a
 * group that it has no use for. `members` has room for the whole grid. */
int partition_group(int *members, const partition *p, int group, int rank);

/* ZeRO divides a parameter's stored elements in runs of this many, which keeps shards aligned. */
enum { SHARD_GRAIN = 32 };

/* What one rank has of a variable. */
typedef struct portion {
    bool held;
    bool leads; /* of the ranks at its place on the data axis that hold the same, it is the first */
    axis_cut cut;
    range units;      /* of the cut */
    tensor_type type; /* of its part, as it is stored */
    bool sharded;
    range shard;     /* the elements of the part that it updates; all of them unless `sharded` */
    range stored;    /* those that it keeps in SLOT_PARAMETERS, */
    uint64_t offset; /* from here on */
    int tie;         /* the rank_group of the stages that hold it, or 0 for one stage */
} portion;

/* One rank's share of a model. */
typedef struct role {
    const partition *partition;
    grid at;
    portion *portions;       /* by variable */
    uint64_t variable_bytes; /* the size of its SLOT_PARAMETERS */
} role;

/* It holds until the definition's precision changes. */
trga_status role_create(role *made, const partition *p, const definition *model, int rank);
void role_release(role *r);

/* Whether two ranks of one partition run the same graphs. */
bool roles_alike(const role *a, const role *b);

/* Whether the rank's part comes first among those that are equal to it. */
static inline bool portion_counts(const portion *own, bool is_shard, const role *r) {
    return own->held && own->leads && (is_shard || r->at.data == 0);
}

/* Neighbouring elements of a stored part, and where they are in the whole, row-major tensor. */
typedef struct element_run {
    int64_t first, stride, count;
} element_run;

/* The longest run from the `index`th stored element on. */
element_run portion_run(const portion *own, const trga_shape *whole, int64_t index);

#endif
