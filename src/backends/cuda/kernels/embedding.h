#ifndef TRIGA_BACKENDS_CUDA_KERNELS_EMBEDDING_H
#define TRIGA_BACKENDS_CUDA_KERNELS_EMBEDDING_H

#include "backends/cuda/kernels/tiling.h"

typedef struct embedding_job {
    const int64_t *ids;
    cuda_operand table;
    outlet to;
    int64_t count; /* of ids */
    int64_t rows, features;
} embedding_job;

LAUNCHER launch_embedding(const embedding_job *job, cudaStream_t queue);

/* The gradient sorts the ids, so that each row's are a run, and has each row sum its own. So that a
 * common id does not hold up the rest, the sorted ids are the leaves of a tree, in which a node all
 * of whose leaves are of one row has their sum. */
enum { TREE_FAN = 32, TREE_LEVELS = 2 };

typedef struct embedding_backward_job {
    const int64_t *ids;
    cuda_operand dy;
    outlet to;
    int64_t count; /* of ids; this and `rows` are below 2^32 */
    int64_t rows, features, padding_id;
    uint64_t *keys, *spare_keys; /* [count]: an id's row above its place; `rows` if it has none */
    uint32_t *starts;            /* [rows + 1]: of each row's run of the keys */
    float *nodes;                /* [nodes][features], the lowest level first */
    int level;                   /* the launcher's own, as is this: */
    int64_t sorted;              /* the length of the runs of keys that are in order */
} embedding_backward_job;

/* How many whole nodes there are in the levels from 1 to `level`. */
EVERYWHERE int64_t nodes_up_to(int64_t count, int level) {
    int64_t nodes = 0;
    for (int i = 0; i < level; i++) {
        count /= TREE_FAN;
        nodes += count;
    }
    return nodes;
}

LAUNCHER launch_embedding_backward(const embedding_backward_job *job, cudaStream_t queue);

#endif
