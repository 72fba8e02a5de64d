/* Public tensors: their memory, and copies to and from the host and between devices. */
#include "runtime/tensor.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "runtime/devices.h"

/* The host lends more memory than it has, and kills a process that then touches it all. Smaller
 * tensors are not worth the time that it takes to ask. */
static trga_status check_room(const trga_tensor *tensor) {
    if (tensor->bytes < UINT64_C(64) << 20) {
        return TRGA_OK;
    }
    trga_device_info info = TRGA_INIT(trga_device_info);
    TRY(tensor->device->backend->describe(&info, tensor->device));
    if (tensor->bytes > info.free_memory) {
        return FAIL(TRGA_ERROR_MEMORY, "%s: out of memory: a tensor of %s needs %s and %s is free",
                    tensor->device->name, tensor_text(tensor).chars,
                    text_bytes(tensor->bytes).chars, text_bytes(info.free_memory).chars);
    }
    return TRGA_OK;
}

trga_status tensor_allocate(trga_tensor **tensor, const device *d, trga_dtype dtype,
                            const trga_shape *shape) {
    *tensor = NULL;
    if (dtype_size(dtype) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "%d is not an element type; use one such as TRGA_F32",
                    (int)dtype);
    }
    TRY(shape_check(shape, false));
    trga_tensor made = {.device = d,
                        .dtype = dtype,
                        .shape = *shape,
                        .bytes = (uint64_t)shape_elements(shape) * dtype_size(dtype)};
    TRY(check_room(&made));
    TRY(d->backend->allocate(&made.memory, d, made.bytes));
    if (ALLOCATE(*tensor, 1) != TRGA_OK) {
        d->backend->release(d, made.memory);
        return TRGA_ERROR_MEMORY;
    }
    **tensor = made;
    return TRGA_OK;
}

void trga_tensor_free(trga_tensor *tensor) {
    if (tensor != NULL) {
        tensor->device->backend->release(tensor->device, tensor->memory);
        memory_free(tensor);
    }
}

short_text tensor_text(const trga_tensor *tensor) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%s %s", trga_dtype_name(tensor->dtype),
                shape_text(&tensor->shape).chars);
    return text;
}

static trga_status keep_if_ok(trga_tensor **tensor, trga_status status) {
    if (status != TRGA_OK) {
        trga_tensor_free(*tensor);
        *tensor = NULL;
    }
    return status;
}

static trga_status allocate_on(trga_tensor **tensor, const char *device_name, trga_dtype dtype,
                               const trga_shape *shape) {
    const device *d = NULL;
    TRY(device_find(&d, device_name));
    return tensor_allocate(tensor, d, dtype, shape);
}

/* NULL stands for zeros. */
static trga_status upload(trga_tensor *to, uint64_t offset, const void *data, uint64_t bytes) {
    const backend *owner = to->device->backend;
    device_memory *at = device_offset(to->memory, offset);
    stream *s = NULL;
    TRY(device_borrow_stream(&s, to->device));
    return device_return_stream(s, data != NULL ? owner->upload(s, at, data, bytes)
                                                : owner->zero(s, at, bytes));
}

static trga_status download(void *data, const trga_tensor *from, uint64_t offset, uint64_t bytes) {
    const device_memory *at = device_offset(from->memory, offset);
    stream *s = NULL;
    TRY(device_borrow_stream(&s, from->device));
    return device_return_stream(s, stream_backend(s)->download(s, data, at, bytes));
}

trga_status trga_tensor_create(trga_tensor **tensor, const char *device_name, trga_dtype dtype,
                               trga_shape shape, const void *data) {
    REQUIRE(tensor);
    *tensor = NULL;
    TRY(allocate_on(tensor, device_name, dtype, &shape));
    return keep_if_ok(tensor, upload(*tensor, 0, data, (*tensor)->bytes));
}

static trga_status copy_directly(trga_tensor *to, const trga_tensor *from) {
    stream *s = NULL;
    TRY(device_borrow_stream(&s, to->device));
    return device_return_stream(s, stream_backend(s)->copy(s, to->memory, from->memory, to->bytes));
}

/* A piece at a time, so that the host needs little memory whatever the tensor's size. */
static trga_status copy_through_host(trga_tensor *to, const trga_tensor *from) {
    int64_t elements = shape_elements(&from->shape);
    int64_t piece = min_i64(elements, INT64_C(1) << 16);
    size_t from_size = dtype_size(from->dtype);
    size_t to_size = dtype_size(to->dtype);
    char *read = NULL;
    TRY(ALLOCATE(read, (size_t)piece * (from_size + to_size)));
    char *converted = read + (size_t)piece * from_size;

    trga_status status = TRGA_OK;
    for (int64_t first = 0; status == TRGA_OK && first < elements; first += piece) {
        int64_t count = min_i64(piece, elements - first);
        status = download(read, from, (uint64_t)first * from_size, (uint64_t)count * from_size);
        if (status == TRGA_OK) {
            dtype_convert(converted, to->dtype, read, from->dtype, count);
            status = upload(to, (uint64_t)first * to_size, converted, (uint64_t)count * to_size);
        }
    }
    memory_free(read);
    return status;
}

trga_status trga_tensor_to(trga_tensor **copy, const trga_tensor *tensor, const char *device_name,
                           trga_dtype dtype) {
    REQUIRE(copy);
    *copy = NULL;
    REQUIRE(tensor);
    TRY(allocate_on(copy, device_name, dtype == TRGA_SAME_DTYPE ? tensor->dtype : dtype,
                    &tensor->shape));
    trga_tensor *to = *copy;
    bool direct = to->dtype == tensor->dtype && to->device->backend == tensor->device->backend;
    return keep_if_ok(copy, direct ? copy_directly(to, tensor) : copy_through_host(to, tensor));
}

static trga_status check_buffer(const trga_tensor *tensor, const void *data, size_t bytes) {
    if (bytes != tensor->bytes) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a tensor of %s has %" PRIu64 " bytes, but `bytes` is %zu; see "
                    "trga_tensor_bytes",
                    tensor_text(tensor).chars, tensor->bytes, bytes);
    }
    if (data == NULL && bytes > 0) {
        return FAIL(TRGA_ERROR_INVALID, "`data` is NULL, but the tensor has %zu bytes", bytes);
    }
    return TRGA_OK;
}

trga_status trga_tensor_read(const trga_tensor *tensor, void *data, size_t bytes) {
    REQUIRE(tensor);
    TRY(check_buffer(tensor, data, bytes));
    return download(data, tensor, 0, bytes);
}

trga_status trga_tensor_write(trga_tensor *tensor, const void *data, size_t bytes) {
    REQUIRE(tensor);
    TRY(check_buffer(tensor, data, bytes));
    return upload(tensor, 0, data, bytes);
}

const char *trga_tensor_device(const trga_tensor *tensor) {
    return tensor != NULL ? tensor->device->name : NULL;
}

trga_dtype trga_tensor_dtype(const trga_tensor *tensor) {
    return tensor != NULL ? tensor->dtype : TRGA_SAME_DTYPE;
}

trga_shape trga_tensor_shape(const trga_tensor *tensor) {
    return tensor != NULL ? tensor->shape : TRGA_SCALAR;
}

size_t trga_tensor_bytes(const trga_tensor *tensor) {
    return tensor != NULL ? (size_t)tensor->bytes : 0;
}
