#include "formats/idx.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/shape.h"
#include "formats/byte_stream.h"

#define AGAIN "; copy or download it again"

typedef struct header {
    uint8_t bytes[4 + 4 * TRGA_MAX_RANK];
    size_t size;
    trga_shape shape; /* of the whole array */
} header;

static trga_dtype dtype_of(uint8_t code) {
    static const trga_dtype dtypes[16] = {[0x8] = TRGA_U8,  [0x9] = TRGA_I8,  [0xB] = TRGA_I16,
                                          [0xC] = TRGA_I32, [0xD] = TRGA_F32, [0xE] = TRGA_F64};
    return dtypes[code < 16 ? code : 0];
}

static trga_status read_header_part(header *h, byte_stream *stream, size_t size) {
    uint64_t got = 0;
    TRY(byte_stream_read(&got, stream, h->bytes + h->size, size));
    h->size += got;
    return got == size
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID,
                      "it is truncated: %zu bytes are too few for an IDX header" AGAIN, h->size);
}

static trga_status read_header(sample_array *array, header *h, byte_stream *stream) {
    TRY(read_header_part(h, stream, 4));
    array->dtype = dtype_of(h->bytes[2]);
    h->shape.rank = h->bytes[3];
    if (h->bytes[0] != 0 || h->bytes[1] != 0 || dtype_size(array->dtype) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is not an IDX file: it begins %02X %02X %02X %02X, where MNIST's images "
                    "begin 00 00 08 03" AGAIN,
                    h->bytes[0], h->bytes[1], h->bytes[2], h->bytes[3]);
    }
    if (h->shape.rank < 1 || h->shape.rank > TRGA_MAX_RANK) {
        return FAIL(TRGA_ERROR_INVALID, "its header claims %d dimensions, not from 1 to %d" AGAIN,
                    h->shape.rank, TRGA_MAX_RANK);
    }
    TRY(read_header_part(h, stream, 4 * (size_t)h->shape.rank));
    for (size_t i = 4; i < h->size; i++) {
        h->shape.dims[i / 4 - 1] = h->shape.dims[i / 4 - 1] << 8 | h->bytes[i];
    }
    if (shape_check(&h->shape, false) != TRGA_OK) {
        return FAIL(TRGA_ERROR_INVALID, "its header claims the impossible shape %s" AGAIN,
                    shape_text(&h->shape).chars);
    }
    if (shape_elements(&h->shape) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "it is empty, with the shape %s; name a file with samples",
                    shape_text(&h->shape).chars);
    }
    array->count = h->shape.dims[0];
    array->shape = shape_without(&h->shape, 0);
    array->size = h->size + (size_t)shape_elements(&h->shape) * dtype_size(array->dtype);
    return TRGA_OK;
}

static trga_status check_length(const sample_array *array, const header *h, uint64_t length) {
    if (length < array->size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is truncated: its header describes %s %s, or %zu bytes, but it holds "
                    "%" PRIu64 AGAIN,
                    trga_dtype_name(array->dtype), shape_text(&h->shape).chars, array->size,
                    length);
    }
    if (length > array->size) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "it is too long: its header describes %s %s, or %zu bytes, but more follow" AGAIN,
            trga_dtype_name(array->dtype), shape_text(&h->shape).chars, array->size);
    }
    return TRGA_OK;
}

static trga_status read_contents(sample_array *array, byte_stream *stream) {
    header h = {.size = 0};
    uint64_t length = 0;
    TRY(read_header(array, &h, stream));
    TRY(byte_stream_measure(&length, stream, array->size));
    TRY(check_length(array, &h, length));

    /* Asking for one byte too many takes the stream to its end, and through gzip's checksum. */
    TRY(sample_array_allocate(array));
    memcpy(array->contents, h.bytes, h.size);
    array->elements = array->contents + h.size;
    TRY(byte_stream_read(&length, stream, array->elements, array->size - h.size + 1));
    TRY(check_length(array, &h, h.size + length));
    reverse_elements(array->elements, (size_t)shape_elements(&h.shape), dtype_size(array->dtype));
    return TRGA_OK;
}

trga_status idx_read(sample_array *array, const char *path) {
    int descriptor = -1;
    uint64_t size = 0;
    byte_stream *stream = NULL;
    *array = (sample_array){.count = 0};
    TRY(file_open(&descriptor, &size, path));
    trga_status status = byte_stream_create(&stream, descriptor, size);
    if (status == TRGA_OK) {
        status = read_contents(array, stream);
    }
    byte_stream_free(stream);
    file_close(descriptor);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
        memory_free(array->contents);
        *array = (sample_array){.count = 0};
    }
    return status;
}
