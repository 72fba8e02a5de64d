/* Matrix multiplication of row-major F32. */
#ifndef TRIGA_OPS_MATMUL_H
#define TRIGA_OPS_MATMUL_H

#include "graph/op.h"

typedef struct matmul_attributes {
    bool transpose_a;
    bool transpose_b;
} matmul_attributes;

/* The matrices are the last two axes. `a` and `b` have the same axes before those, or else `b` has
 * none and `a` is not transposed. */
extern const op op_matmul;

/* `batch` dense products of m by k and k by n. Where `b` is shared, all of a's rows are in `m`. */
typedef struct matmul_sizes {
    int64_t batch, m, n, k;
} matmul_sizes;

matmul_sizes matmul_sizes_of(const node *n);

value *emit_matmul(value *a, bool transpose_a, value *b, bool transpose_b);

#endif
