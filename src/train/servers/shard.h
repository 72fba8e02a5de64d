/* What a server holds: its blocks of the weights and the optimizer's state, in the host's memory.
 */
#ifndef TRIGA_TRAIN_SERVERS_SHARD_H
#define TRIGA_TRAIN_SERVERS_SHARD_H

#include "train/servers/protocol.h"

typedef struct shard {
    const blocks *blocks;
    const update_rule *rule;
    int server;
    float *weights;
    update_state *state; /* which begins a SLOT_OPTIMIZER */
    team *team;
    program *update; /* NULL if it has no blocks */
    void *arena;
} shard;

/* After a failure too, it is to be released. */
trga_status shard_create(shard *made, const commons *c, int server);
void shard_release(shard *s);

/* Room for a value for each of its elements, zeroed. */
trga_status shard_allocate(float **floats, const blocks *b);

static inline float *shard_moment(const shard *s, int moment) {
    home at = moment_home((uint64_t)s->blocks->server_floats * sizeof(float), 0, moment);
    return (void *)((char *)s->state + at.offset);
}

/* Copies its weights from a rank's. */
trga_status shard_take_weights(shard *s, const device_memory *weights, stream *from);

/* Adds gradients into the first, in their order. */
trga_status shard_sum(const shard *s, float *const *gradients, int count);
double shard_squares(const shard *s, const float *gradient);

/* Decides the step as every other server will, and makes it unless it is skipped. */
trga_status shard_apply(shard *s, float *gradient, const note *about);

#endif
