/* Integer arithmetic on sizes. */
#ifndef TRIGA_BASE_NUMBERS_H
#define TRIGA_BASE_NUMBERS_H

#include <stdint.h>

#include "base/everywhere.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

EVERYWHERE int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

EVERYWHERE int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

EVERYWHERE int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

EVERYWHERE int64_t round_up(int64_t a, int64_t multiple) {
    return ceil_div(a, multiple) * multiple;
}

/* A total that stays at UINT64_MAX once it gets there, and so exceeds any limit. */
EVERYWHERE uint64_t add_saturating(uint64_t a, uint64_t b) {
    return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

typedef struct range {
    int64_t first;
    int64_t count;
} range;

/* Block `index` of those of `size` that `total` is cut into; the last may be short. */
static inline range range_block(int64_t total, int64_t size, int64_t index) {
    return (range){index * size, min_i64(size, total - index * size)};
}

/* Part `index` of `total` items cut into `parts` runs; the first runs take the remainder. Batches,
 * collectives and kernels are all divided by this one rule. */
EVERYWHERE range range_part(int64_t total, int64_t parts, int64_t index) {
    int64_t base = total / parts;
    int64_t extra = total % parts;
    range part = {index * base + min_i64(index, extra), base + (index < extra)};
    return part;
}

/* The same in proportion to `shares`, unless that is NULL. No part shrinks as the total grows. */
EVERYWHERE range range_share(int64_t total, int parts, int index, const int *shares) {
    if (!shares) {
        return range_part(total, parts, index);
    }
    int64_t shares_left = 0;
    for (int i = 0; i < parts; i++) {
        shares_left += shares[i];
    }
    range part = {0, 0};
    for (int i = 0; i <= index; shares_left -= shares[i++]) {
        part.first += part.count;
        part.count =
            shares[i] > 0 ? ((total - part.first) * shares[i] + shares_left / 2) / shares_left : 0;
    }
    return part;
}

#endif
