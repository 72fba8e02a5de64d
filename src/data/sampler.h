/* The order in which an epoch visits samples: a permutation that is computed, not stored. It takes
 * no memory for any number of samples, and any position can be asked for at any time. */
#ifndef TRIGA_DATA_SAMPLER_H
#define TRIGA_DATA_SAMPLER_H

#include <stdint.h>

enum { SAMPLER_ROUNDS = 8 };

typedef struct sampler {
    int64_t size;
    int half_bits;
    uint64_t keys[SAMPLER_ROUNDS];
} sampler;

sampler sampler_for_epoch(int64_t size, uint64_t seed, int64_t epoch);

/* The sample at a position from 0 to size - 1. */
int64_t sampler_at(const sampler *order, int64_t position);

#endif
