/* The type of a tensor in a graph, and the order of its elements in memory. */
#ifndef TRIGA_GRAPH_TYPE_H
#define TRIGA_GRAPH_TYPE_H

#include "base/shape.h"

/* Shapes are always PyTorch's. Only a tensor of rank 4 can be channels-last, which stores
 * [n, c, h, w] in the order n, h, w, c. Either way the elements are dense. */
typedef enum layout { LAYOUT_ROW_MAJOR, LAYOUT_CHANNELS_LAST } layout;

typedef struct tensor_type {
    trga_dtype dtype;
    layout layout;
    trga_shape shape;
} tensor_type;

/* The one layout, on every back end, of a parameter, its gradient and its optimizer state. */
layout parameter_layout(const trga_shape *shape);

/* The rest need a shape without symbols. */

uint64_t type_bytes(const tensor_type *type);

/* The same, rounded up so that a tensor that follows it is aligned, and never at the same place. */
uint64_t type_aligned_bytes(const tensor_type *type);

/* Copy between row-major F32 and the type's own elements and layout. */
void type_store_floats(void *stored, const float *row_major, const tensor_type *type);
void type_load_floats(float *row_major, const void *stored, const tensor_type *type);

/* In elements, per dimension of the shape. */
typedef struct strides {
    int64_t of[TRGA_MAX_RANK];
} strides;

strides type_strides(const tensor_type *type);

/* Strides with which to read `type` as if it had been broadcast to `shape`. */
strides type_broadcast_strides(const tensor_type *type, const trga_shape *shape);

/* Whether two ways to walk `shape` visit the same offsets. */
bool strides_equal(const trga_shape *shape, const strides *a, const strides *b);

/* The offset of the element that comes `index`th in row-major order. */
int64_t strides_offset(const trga_shape *shape, const strides *walk, int64_t index);

#endif
