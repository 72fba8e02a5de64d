#include "graph/type.h"

#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/numbers.h"

layout parameter_layout(const trga_shape *shape) {
    return shape->rank == 4 ? LAYOUT_CHANNELS_LAST : LAYOUT_ROW_MAJOR;
}

uint64_t type_bytes(const tensor_type *type) {
    return (uint64_t)shape_elements(&type->shape) * dtype_size(type->dtype);
}

uint64_t type_aligned_bytes(const tensor_type *type) {
    return (uint64_t)round_up(max_i64((int64_t)type_bytes(type), 1), MEMORY_ALIGNMENT);
}

strides type_strides(const tensor_type *type) {
    const trga_shape *shape = &type->shape;
    if (type->layout == LAYOUT_CHANNELS_LAST) {
        int64_t channels = shape->dims[1];
        return (strides){{shape_product(shape, 1, 4), 1, shape->dims[3] * channels, channels}};
    }
    strides result = {{0}};
    for (int axis = 0; axis < shape->rank; axis++) {
        result.of[axis] = shape_product(shape, axis + 1, shape->rank);
    }
    return result;
}

strides type_broadcast_strides(const tensor_type *type, const trga_shape *shape) {
    strides own = type_strides(type);
    strides result = {{0}};
    for (int axis = 0; axis < type->shape.rank; axis++) {
        if (type->shape.dims[axis] != 1) {
            result.of[axis + shape->rank - type->shape.rank] = own.of[axis];
        }
    }
    return result;
}

bool strides_equal(const trga_shape *shape, const strides *a, const strides *b) {
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] > 1 && a->of[axis] != b->of[axis]) {
            return false;
        }
    }
    return true;
}

int64_t strides_offset(const trga_shape *shape, const strides *walk, int64_t index) {
    int64_t offset = 0;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        offset += index % shape->dims[axis] * walk->of[axis];
        index /= shape->dims[axis];
    }
    return offset;
}

/* Channels-last and row-major differ by a transposition of each [channels, pixels] block. */
void type_copy_floats(float *to, const float *from, const tensor_type *type, bool to_row_major) {
    if (type->layout == LAYOUT_ROW_MAJOR) {
        memcpy(to, from, type_bytes(type));
        return;
    }
    int64_t channels = type->shape.dims[1];
    int64_t pixels = shape_product(&type->shape, 2, 4);
    int64_t rows = to_row_major ? pixels : channels;
    int64_t columns = to_row_major ? channels : pixels;
    for (int64_t block = 0; block < type->shape.dims[0]; block++, to += rows * columns) {
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++) {
                to[column * rows + row] = *from++;
            }
        }
    }
}
