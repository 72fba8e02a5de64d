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
static int64_t stored_place(const tensor_type *type, int64_t row_major) {
    int64_t channels = type->shape.dims[1];
    int64_t pixels = type->shape.dims[2] * type->shape.dims[3];
    int64_t within = row_major % (channels * pixels);
    return row_major - within + within % pixels * channels + within / pixels;
}

/* Of a channels-last tensor: a channel's pixels, which are `channels` elements apart. */
static void copy_pixels(void *to, const void *from, const tensor_type *type, int64_t first,
                        bool storing) {
    int64_t size = (int64_t)dtype_size(type->dtype);
    int64_t stored = stored_place(type, first) * size;
    int64_t end = first + type->shape.dims[2] * type->shape.dims[3];
    for (int64_t i = first; i < end; i++, stored += type->shape.dims[1] * size) {
        char *element = storing ? (char *)to + stored : (char *)((float *)to + i);
        const char *source =
            storing ? (const char *)((const float *)from + i) : (const char *)from + stored;
        if (type->dtype == TRGA_F32) {
            memcpy(element, source, sizeof(float));
        } else {
            dtype_convert(element, storing ? type->dtype : TRGA_F32, source,
                          storing ? TRGA_F32 : type->dtype, 1);
        }
    }
}

static void copy(void *to, const void *from, const tensor_type *type, bool storing) {
    int64_t count = shape_elements(&type->shape);
    if (type->layout == LAYOUT_ROW_MAJOR || shape_product(&type->shape, 2, 4) == 1) {
        dtype_convert(to, storing ? type->dtype : TRGA_F32, from, storing ? TRGA_F32 : type->dtype,
                      count);
        return;
    }
    for (int64_t first = 0; first < count; first += shape_product(&type->shape, 2, 4)) {
        copy_pixels(to, from, type, first, storing);
    }
}

void type_store_floats(void *stored, const float *row_major, const tensor_type *type) {
    copy(stored, row_major, type, true);
}

void type_load_floats(float *row_major, const void *stored, const tensor_type *type) {
    copy(row_major, stored, type, false);
}
