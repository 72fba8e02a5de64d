/* How the trained parameters are spread over the servers.
 *
 * They are one flat array, laid out as their gradients are. That is cut into equal blocks, which
 * are dealt to the servers in turn, so the servers have even shares and are all busy at once. A
 * block is one message. */
#ifndef TRIGA_TRAIN_SERVERS_BLOCKS_H
#define TRIGA_TRAIN_SERVERS_BLOCKS_H

#include "runtime/job.h"

typedef struct flat_tensor {
    int parameter;
    range elements;         /* of the flat array */
    uint64_t weight_offset; /* in SLOT_PARAMETERS */
    bool is_matrix;
    int due; /* how many blocks must have been pulled before it is whole */
} flat_tensor;

/* What a block has of one tensor. */
typedef struct segment {
    const flat_tensor *tensor;
    range elements; /* of the flat array */
} segment;

typedef struct blocks {
    int servers;
    uint64_t gradient_offset; /* at which the flat array begins, in SLOT_GRADIENTS */
    int64_t floats, block_floats;
    int64_t server_floats; /* that each has room for */
    flat_tensor *tensors;  /* in their order in the array */
    int tensor_count;

    int count;
    int *first_segments; /* by block, and then the end */
    segment *segments;
    int *order; /* in which the backward pass completes them; they are pulled in reverse */
    arena memory;
} blocks;

/* After a failure too, they are to be released. */
trga_status blocks_create(blocks *made, const job *training, int servers);
void blocks_release(blocks *b);

static inline range block_elements(const blocks *b, int block) {
    return (range){block * b->block_floats,
                   min_i64(b->block_floats, b->floats - block * b->block_floats)};
}

static inline int block_server(const blocks *b, int block) {
    return block % b->servers;
}

/* Where an element of the flat array is among its server's. */
static inline int64_t server_index(const blocks *b, int64_t element) {
    return element / b->block_floats / b->servers * b->block_floats + element % b->block_floats;
}

static inline int pulled_block(const blocks *b, int turn) {
    return b->order[b->count - 1 - turn];
}

static inline uint64_t segment_weight_offset(const segment *s) {
    return s->tensor->weight_offset +
           (uint64_t)(s->elements.first - s->tensor->elements.first) * sizeof(float);
}

/* `missing` counts, by block, the tensors that it lacks. One sets it for a new step. The other
 * takes off those that begin in a run of the flat array. */
void blocks_expect(int *missing, const blocks *b);
void blocks_receive(int *missing, const blocks *b, range elements);

#endif
