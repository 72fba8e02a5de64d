/* Products with a weight that is laid out once for the back end, as in inference programs. An input
 * of four dimensions is convolved; any other is multiplied along its last. None has a gradient. */
#ifndef TRIGA_OPS_PACKED_H
#define TRIGA_OPS_PACKED_H

#include "device/packing.h"
#include "ops/conv.h"
#include "ops/integer.h"

/* The attributes of all three ops begin with these. */
typedef struct packed_attributes {
    window window; /* of one tap, for a matrix */
    packed_sizes sizes;
    bool columns_last; /* the weight is a matrix [in, out] */
} packed_attributes;

static inline bool is_joined_depthwise(const packed_attributes *a) {
    return a->sizes.groups != a->window.groups;
}

/* (weight) -> the same, packed; and for I8 the I32 sum of each column. */
extern const op op_pack;

/* (x, packed weight) -> y, of F32. */
extern const op op_packed_product;

/* With more terms, a sum of bytes times weights could leave an I32. */
enum { DEEPEST_INTEGER_SUM = INT32_MAX / (UINT8_MAX * -INT8_MIN) };

enum { FLOAT_RESULT = -1 };

typedef struct integer_attributes {
    packed_attributes packed;
    int zero, residual_zero;
    int result_zero; /* or FLOAT_RESULT */
    bool has_row_scales, has_residual, has_ceiling;
} integer_attributes;

/* A product has either the row scales, or else the residual and its multiplier, or neither. A
 * ceiling, one F32, comes after whichever it has. */
enum {
    INTEGER_X,
    INTEGER_WEIGHT,
    INTEGER_SUMS,
    INTEGER_MULTIPLIERS, /* F32 by output channel, as the offsets are */
    INTEGER_OFFSETS,
    INTEGER_ROW_SCALES,
    INTEGER_RESIDUAL = INTEGER_ROW_SCALES, /* U8, like the result */
    INTEGER_RESIDUAL_MULTIPLIER,
    MOST_INTEGER_INPUTS = INTEGER_RESIDUAL_MULTIPLIER + 2
};

/* Sums exactly, takes each sum through rescaled(), adds the residual times its multiplier,
 * keeps below the ceiling, and gives that as F32 or as its nearest byte. */
extern const op op_integer_product;

static inline int integer_ceiling_input(const node *n) {
    return n->own_input_count - 1;
}

/* For a matrix, each row is an image of one pixel. */
static inline conv_sizes packed_product_sizes(const node *n) {
    const trga_shape *x = input_shape(n, 0);
    const trga_shape *y = output_shape(n, 0);
    if (x->rank == 4) {
        return (conv_sizes){x->dims[0], x->dims[1], x->dims[2], x->dims[3],
                            y->dims[1], y->dims[2], y->dims[3]};
    }
    return (conv_sizes){
        shape_product(x, 0, x->rank - 1), scaled_row_length(x), 1, 1, scaled_row_length(y), 1, 1};
}

/* Whether the node is a convolution, or a product of rows with one matrix, by its input 1. */
bool node_can_be_packed(const node *n);

/* Of such a node: the axis of its weight that has the output channels, and what its packed twin
 * needs. */
int weight_column_axis(const node *n);
packed_attributes packed_attributes_for(const node *n, packing order);

value *emit_pack(value *weight, const packed_attributes *attributes);

#endif
