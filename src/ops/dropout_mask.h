/* Which elements dropout keeps, on every back end. */
#ifndef TRIGA_OPS_DROPOUT_MASK_H
#define TRIGA_OPS_DROPOUT_MASK_H

#include "base/philox.h"

typedef struct dropout_attributes {
    float probability;
    uint32_t op_id;        /* fixed when the model is built */
    int64_t first_element; /* a multiple of 4; not 0 on a rank that has only later heads */
} dropout_attributes;

/* `element` counts within the sample in row-major order, whatever the layout. Word `element % 4` of
 * the block that this counter gives is the element's; it is kept if that is at least the threshold,
 * and is then multiplied by the scale. A dropped element is multiplied by 0. */
EVERYWHERE philox_block dropout_counter(const dropout_attributes *d, int64_t sample,
                                        int64_t element) {
    return philox_counter((uint64_t)(d->first_element + element) / 4,
                          (uint64_t)d->op_id << 32 | (uint32_t)sample);
}

EVERYWHERE uint32_t dropout_threshold(const dropout_attributes *d) {
    return d->probability < 1 ? (uint32_t)(d->probability * 0x1p32) : UINT32_MAX;
}

EVERYWHERE float dropout_scale(const dropout_attributes *d) {
    return d->probability < 1 ? 1 / (1 - d->probability) : 0;
}

EVERYWHERE float dropout_factor(const dropout_attributes *d, uint64_t key, int64_t sample,
                                int64_t element) {
    uint32_t word = philox(key, dropout_counter(d, sample, element)).words[element % 4];
    return word >= dropout_threshold(d) ? dropout_scale(d) : 0;
}

/* An attention weight's element, for dropout_counter, is this plus the number of its key. It does
 * not depend on the lengths or the number of heads, so neither padding nor cutting changes a mask.
 */
EVERYWHERE int64_t attention_dropout_row(int64_t head, int64_t query) {
    return (int64_t)((((uint64_t)head << 24) + (uint64_t)query) << 24 & INT64_MAX >> 1);
}

#endif
