/* What a set of integer routines is made from. Its file defines LANES, TILE_VECTORS, STEP, SHIFT
 * and the type `staged`, includes this, supplies the functions below, and includes body.h. */
#include "backends/cpu/routines/vector_types.h"

/* STEP weights of each of LANES columns, and STEP staged elements, as add_products takes them. */
INLINE ivec load_weights(const int8_t *from);
INLINE ivec spread_elements(const uint8_t *from);
INLINE ivec add_products(ivec sums, ivec elements, ivec weights);

/* The same from a word per lane, which has its own STEP staged elements at its low end. */
INLINE ivec elements_of(ivec words);

INLINE ivec load_bytes(const uint8_t *from);

/* As nearest_byte. */
INLINE void store_nearest_bytes(uint8_t *to, vec steps, int zero);

INLINE int32_t word_at(const uint8_t *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}
