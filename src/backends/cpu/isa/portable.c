/* The vector layer for any processor, and the routines built on it. The compiler lowers it to what
 * the target always has. */
#include "backends/cpu/isa.h"

#include <math.h>

#define ISA isa_portable
enum { LANES = 4, TILE_VECTORS = 2, BLOCK_KIB = 128 };
#include "backends/cpu/routines/vector.h"

INLINE vec vec_splat(float x) {
    return (vec){x, x, x, x};
}

/* Rounds twice: a fused one would be a library call on processors that lack it. */
INLINE vec vec_fma(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE wide_vec vec_multiply_wide(wide_vec x, uint32_t y) {
    return (wide_vec){(x[0] & UINT32_MAX) * y, (x[1] & UINT32_MAX) * y};
}

INLINE vec vec_load_few(const float *from, int count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_few(float *to, vec x, int count) {
    UNROLL for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane < count) {
            to[lane] = x[lane];
        }
    }
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec old[LANES] = {rows[0], rows[1], rows[2], rows[3]};
    UNROLL for (int i = 0; i < LANES; i++) {
        rows[i] = (vec){old[0][i], old[1][i], old[2][i], old[3][i]};
    }
}

#include "backends/cpu/routines/table.h"
