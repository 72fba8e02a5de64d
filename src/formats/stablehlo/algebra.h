/* StableHLO's ops with their types worked out. Operands broadcast as NumPy's do. */
#ifndef TRIGA_FORMATS_STABLEHLO_ALGEBRA_H
#define TRIGA_FORMATS_STABLEHLO_ALGEBRA_H

#include "formats/stablehlo/text.h"
#include "ops/movement.h"
#include "ops/reduce.h"

/* ---- Shapes and types. These write nothing where there is nothing to do. ---- */

hlo hlo_convert(hlo x, hlo_element element);
hlo hlo_reshape(hlo x, trga_shape shape);
hlo hlo_broadcast(hlo x, trga_shape shape);

hlo hlo_transpose(hlo x, permutation order);
hlo hlo_slice(hlo x, slice_attributes slice);
hlo hlo_concat(const hlo *parts, int count, int axis);

/* Row `index` of a matrix, as a vector; and the matrix of such rows. */
hlo hlo_row(hlo matrix, int index);
hlo hlo_stack(hlo *rows, int count);

/* By axis. A negative edge cuts elements off. */
typedef struct hlo_padding {
    int64_t low[TRGA_MAX_RANK], high[TRGA_MAX_RANK], between[TRGA_MAX_RANK];
} hlo_padding;

hlo hlo_pad(hlo x, double number, const hlo_padding *padding);

/* ---- Elementwise ---- */

/* A scalar of the type of `like`. */
hlo hlo_number(hlo like, double number);

hlo hlo_unary(const char *name, hlo x);
hlo hlo_binary(const char *name, hlo a, hlo b);

/* `direction` is EQ, NE, LT, LE, GT or GE. */
hlo hlo_compare(hlo a, const char *direction, hlo b);
hlo hlo_select(hlo condition, hlo yes, hlo no);

static inline hlo hlo_add(hlo a, hlo b) {
    return hlo_binary("add", a, b);
}

static inline hlo hlo_sub(hlo a, hlo b) {
    return hlo_binary("subtract", a, b);
}

static inline hlo hlo_mul(hlo a, hlo b) {
    return hlo_binary("multiply", a, b);
}

static inline hlo hlo_div(hlo a, hlo b) {
    return hlo_binary("divide", a, b);
}

static inline hlo hlo_exp(hlo x) {
    return hlo_unary("exponential", x);
}

static inline hlo hlo_plus(hlo x, double number) {
    return hlo_add(x, hlo_number(x, number));
}

static inline hlo hlo_times(hlo x, double number) {
    return hlo_mul(x, hlo_number(x, number));
}

static inline hlo hlo_one_minus(hlo x) {
    return hlo_sub(hlo_number(x, 1), x);
}

static inline hlo hlo_is(hlo x, const char *direction, double number) {
    return hlo_compare(x, direction, hlo_number(x, number));
}

/* `x` where the condition holds, and elsewhere the number. */
static inline hlo hlo_where(hlo condition, hlo x, double otherwise) {
    return hlo_select(condition, x, hlo_number(x, otherwise));
}

/* ---- Sums, in F32 ---- */

/* The axes stay in the shape, with size 1. */
hlo hlo_sum(hlo x, axis_set axes);
hlo hlo_mean(hlo x, axis_set axes);
hlo hlo_max(hlo x, axis_set axes);

static inline axis_set hlo_last_axis(hlo x) {
    return 1U << (x.shape.rank - 1);
}

static inline axis_set hlo_all_axes(hlo x) {
    return (1U << x.shape.rank) - 1;
}

/* The attribute that keeps a TPU or a GPU from rounding the F32 inputs of a product. */
const char *hlo_precision(hlo input);

/* As op_matmul, of two F32 or two BF16. */
hlo hlo_matmul(hlo a, bool transpose_a, hlo b, bool transpose_b);

/* [ids..., columns] of a matrix. An id outside it gives its nearest row. */
hlo hlo_look_up(hlo table, hlo ids);

#endif
