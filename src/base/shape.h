/* Shapes, whose dimensions are numbers or multiples of the batch size and the sequence length.
 *
 * A symbolic dimension is the negative number -(16 * factor + symbols), where `symbols` is a set of
 * bits. So == compares any two dimensions, and code that only copies them need not know. */
#ifndef TRIGA_BASE_SHAPE_H
#define TRIGA_BASE_SHAPE_H

#include "base/text.h"
#include "triga/tensor.h"

/* Keeps byte counts, and sums of many of them, far from overflow. */
#define SHAPE_MAX_ELEMENTS (INT64_C(1) << 48)

/* What TRGA_BATCH and TRGA_SEQUENCE stand for. */
typedef struct batch_dims {
    int64_t rows;
    int64_t length; /* 0 for a model without sequences */
} batch_dims;

bool dim_is_symbolic(int64_t dim);
bool dim_has_batch(int64_t dim);
bool dim_has_sequence(int64_t dim);

/* False if the product would hold a symbol twice or exceed SHAPE_MAX_ELEMENTS. */
bool dim_multiply(int64_t *product, int64_t a, int64_t b);

/* False unless `b` divides `a` whatever the batch size. */
bool dim_divide(int64_t *quotient, int64_t a, int64_t b);

/* The dimension's length at a batch size. Saturates just above SHAPE_MAX_ELEMENTS. */
int64_t dim_resolve(int64_t dim, batch_dims size);
trga_shape shape_resolve(const trga_shape *shape, batch_dims size);

/* Checks the rank, the dimensions and the number of elements of a shape from outside. */
trga_status shape_check(const trga_shape *shape, bool allow_symbolic);

/* The product of dimensions [first, end), or of all of them, in a checked shape without symbols. */
int64_t shape_product(const trga_shape *shape, int first, int end);
int64_t shape_elements(const trga_shape *shape);

/* The same product where there may be symbols; false where dim_multiply is. */
bool shape_symbolic_product(int64_t *product, const trga_shape *shape, int first, int end);

/* The first dimension that has the symbol, or -1. */
int shape_batch_axis(const trga_shape *shape);
int shape_sequence_axis(const trga_shape *shape);

/* Whether a dimension from `first` on is symbolic. */
bool shape_has_symbols(const trga_shape *shape, int first);

bool shape_equal(const trga_shape *a, const trga_shape *b);

/* NumPy's rule; false if the shapes do not broadcast. */
bool shape_broadcast(trga_shape *result, const trga_shape *a, const trga_shape *b);

trga_shape shape_without(const trga_shape *shape, int axis);
trga_shape shape_with(const trga_shape *shape, int axis, int64_t dim); /* inserted before `axis` */

/* Such as "[batch, 3, 32, 32]". */
short_text shape_text(const trga_shape *shape);

#endif
