/* Between floats and the bytes of integer_math.h, and pooling of those. None has a gradient. */
#ifndef TRIGA_OPS_INTEGER_H
#define TRIGA_OPS_INTEGER_H

#include "ops/integer_math.h"
#include "ops/window.h"

/* A row is a whole image if there are four dimensions, and otherwise the last dimension. */
static inline int first_row_axis(const trga_shape *shape) {
    return shape->rank == 4 ? 1 : shape->rank - 1;
}

static inline int64_t scaled_row_length(const trga_shape *shape) {
    return shape_product(shape, first_row_axis(shape), shape->rank);
}

/* The attribute of these three is the int zero point. */
extern const op op_row_scales; /* (x) -> the scale that fits each row, which is kept as length 1 */
extern const op op_quantize;   /* (x, one scale or each row's) -> U8 */
extern const op op_to_float;   /* (U8 or I8) -> F32, less the zero point */

typedef struct integer_pool_attributes {
    window window;
    int zero;
} integer_pool_attributes;

/* Pools as ops/pool.h does. (x) gives maxima, and (x, ratio) averages times that F32. */
extern const op op_integer_pool;

/* What `x` would be after quantizing, as floats. The gradient passes where nothing is clipped. */
value *emit_fake_quantize(value *x, value *scale, int zero);

/* Of a node that emit_fake_quantize added. */
int fake_quantize_zero(const node *n);

#endif
