/* Seeded random numbers for property tests. */
#ifndef TRIGA_TESTS_RANDOM_H
#define TRIGA_TESTS_RANDOM_H

#include <stdbool.h>

#include "base/philox.h"

typedef struct rng {
    uint64_t seed;
    uint64_t draws;
} rng;

/* From `low` to `high`, both included. */
static inline int64_t rng_int(rng *r, int64_t low, int64_t high) {
    return low + (int64_t)(philox_u64(r->seed, r->draws++) % (uint64_t)(high - low + 1));
}

static inline bool rng_one_in(rng *r, int64_t n) {
    return rng_int(r, 1, n) == 1;
}

static inline float rng_float(rng *r, double low, double high) {
    return (float)(low + (high - low) * philox_unit((uint32_t)philox_u64(r->seed, r->draws++)));
}

#endif
