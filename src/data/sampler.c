/* A Feistel network permutes the numbers of 2 * half_bits bits. Applying it again until the result
 * is below `size` permutes just those (cycle walking). Any change here changes every seeded run. */
#include "data/sampler.h"

#include "base/philox.h"

/* A narrower network reaches too few permutations to be fair to a tiny dataset. */
enum { LEAST_HALF_BITS = 4 };

sampler sampler_for_epoch(int64_t size, uint64_t seed, int64_t epoch) {
    sampler order = {.size = size, .half_bits = LEAST_HALF_BITS};
    while (INT64_C(1) << 2 * order.half_bits < size) {
        order.half_bits++;
    }
    uint64_t key = philox_key(seed, RANDOM_SHUFFLE, (uint64_t)epoch);
    for (int round = 0; round < SAMPLER_ROUNDS; round++) {
        order.keys[round] = philox_u64(key, (uint64_t)round);
    }
    return order;
}

/* Every bit of `x` reaches the high bits of the result. */
static uint64_t scramble(uint64_t x) {
    const uint64_t golden_ratio = UINT64_C(0x9E3779B97F4A7C15);
    x *= golden_ratio;
    return (x ^ x >> 32) * golden_ratio;
}

static uint64_t permute(const sampler *order, uint64_t number) {
    uint64_t left = number >> order->half_bits;
    uint64_t right = number ^ left << order->half_bits;
    for (int round = 0; round < SAMPLER_ROUNDS; round++) {
        uint64_t mixed = left ^ scramble(right ^ order->keys[round]) >> (64 - order->half_bits);
        left = right;
        right = mixed;
    }
    return left << order->half_bits | right;
}

int64_t sampler_at(const sampler *order, int64_t position) {
    uint64_t sample = (uint64_t)position;
    do {
        sample = permute(order, sample);
    } while (sample >= (uint64_t)order->size);
    return (int64_t)sample;
}
