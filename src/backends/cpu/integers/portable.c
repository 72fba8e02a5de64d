/* For any processor. The compiler lowers it to what the target always has. */
#include "backends/cpu/integers/routines.h"

#define ROUTINES integers_portable
#define NAME "portable"
enum { LANES = 4, TILE_VECTORS = 2, STEP = 1, SHIFT = 0 };
typedef uint8_t staged;
#include "backends/cpu/integers/layer.h"

INLINE ivec load_weights(const int8_t *from) {
    return (ivec){from[0], from[1], from[2], from[3]};
}

INLINE ivec spread_elements(const uint8_t *from) {
    return (ivec){0} + *from;
}

INLINE ivec elements_of(ivec words) {
    return words;
}

INLINE ivec add_products(ivec sums, ivec elements, ivec weights) {
    return sums + elements * weights;
}

INLINE ivec load_bytes(const uint8_t *from) {
    return (ivec){from[0], from[1], from[2], from[3]};
}

INLINE void store_nearest_bytes(uint8_t *to, vec steps, int zero) {
    for (int lane = 0; lane < LANES; lane++) {
        to[lane] = nearest_byte(steps[lane], zero);
    }
}

#include "backends/cpu/integers/body.h"
