#include "formats/npy.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"

#define MAGIC "\x93NUMPY"
enum { MAGIC_SIZE = 6, VERSION_SIZE = 2 };

/* ---- The header ----------------------------------------------------------------------------- */

static trga_status malformed(const char *key) {
    return FAIL(TRGA_ERROR_INVALID, "its header has no valid %s; save it again with numpy.save",
                key);
}

/* What follows a key and its colon, or "". */
static const char *value_of(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at != NULL ? at + strlen(key) + strspn(at + strlen(key), ": ") : "";
}

static trga_status parse_type(npy_header *header, const char *text) {
    static const struct {
        char code[4];
        trga_dtype dtype;
    } types[] = {{"u1'", TRGA_U8},  {"i1'", TRGA_I8},  {"i2'", TRGA_I16},
                 {"i4'", TRGA_I32}, {"i8'", TRGA_I64}, {"f2'", TRGA_F16},
                 {"f4'", TRGA_F32}, {"f8'", TRGA_F64}, {"b1'", TRGA_BOOL}};
    if (text[0] == '\0') {
        return malformed("type");
    }
    bool is_plain = text[0] == '\'' && text[1] != '\0' && strchr("<>|=", text[1]) != NULL;
    for (int i = 0; is_plain && i < COUNT_OF(types); i++) {
        if (strncmp(text + 2, types[i].code, 3) == 0) {
            header->dtype = types[i].dtype;
            header->is_big_endian = text[1] == '>';
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_INVALID,
                "its elements are not floats, signed integers, uint8 or bool; convert them with "
                "astype(\"float32\"), or labels with astype(\"int64\")");
}

static trga_status parse_shape(trga_shape *shape, const char *text) {
    if (*text++ != '(') {
        return malformed("shape");
    }
    for (shape->rank = 0; *text != ')'; text += strspn(text, "L, ")) {
        size_t digits = strspn(text, "0123456789");
        if (digits == 0 || digits > 15 || shape->rank == TRGA_MAX_RANK) {
            return malformed("shape");
        }
        int64_t *dim = &shape->dims[shape->rank++];
        for (*dim = 0; digits > 0; digits--) {
            *dim = *dim * 10 + (*text++ - '0');
        }
    }
    if (shape_check(shape, false) != TRGA_OK) {
        return malformed("shape");
    }
    if (shape->rank == 0 || shape_elements(shape) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "it has the shape %s; name an array of samples",
                    shape_text(shape).chars);
    }
    return TRGA_OK;
}

static trga_status parse_header(npy_header *header, const char *text) {
    const char *order = value_of(text, "'fortran_order'");
    header->is_column_major = strncmp(order, "True", 4) == 0;
    if (!header->is_column_major && strncmp(order, "False", 5) != 0) {
        return malformed("order");
    }
    TRY(parse_type(header, value_of(text, "'descr'")));
    return parse_shape(&header->shape, value_of(text, "'shape'"));
}

static trga_status take(npy_header *header, const npy_input *input, void *data, size_t size) {
    if (size > input->size - header->size) {
        return FAIL(TRGA_ERROR_INVALID, "it ends within its header; copy or download it again");
    }
    header->size += size;
    return input->read(input->from, header->size - size, data, size);
}

trga_status npy_read_header(npy_header *header, const npy_input *input) {
    uint8_t start[MAGIC_SIZE + VERSION_SIZE];
    *header = (npy_header){.size = 0};
    TRY(take(header, input, start, sizeof start));
    int version = start[MAGIC_SIZE];
    if (memcmp(start, MAGIC, MAGIC_SIZE) != 0 || version < 1 || version > 3) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is not a NumPy array of format 1, 2 or 3; save it with numpy.save");
    }
    uint32_t length = 0;
    TRY(take(header, input, &length, version == 1 ? 2 : 4));
    if (length > NPY_LARGEST_HEADER) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its header claims %" PRIu32 " bytes, past the limit of %d; save a plain array "
                    "of numbers",
                    length, NPY_LARGEST_HEADER);
    }
    char text[NPY_LARGEST_HEADER + 1];
    TRY(take(header, input, text, length));
    text[length] = '\0';
    TRY(parse_header(header, text));

    uint64_t size =
        header->size + (uint64_t)shape_elements(&header->shape) * dtype_size(header->dtype);
    if (size != input->size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its header describes %s %s, or %" PRIu64 " bytes, but it holds %" PRIu64
                    "; copy or download it again",
                    trga_dtype_name(header->dtype), shape_text(&header->shape).chars, size,
                    input->size);
    }
    return TRGA_OK;
}

/* ---- The elements --------------------------------------------------------------------------- */

static trga_status make_row_major(sample_array *array, const trga_shape *shape) {
    sample_array copy = *array;
    TRY(sample_array_allocate(&copy));
    size_t size = dtype_size(array->dtype);
    for (int64_t to = 0, count = shape_elements(shape); to < count; to++) {
        int64_t from = 0;
        int64_t rest = to;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            from = from * shape->dims[axis] + rest % shape->dims[axis];
            rest /= shape->dims[axis];
        }
        memcpy(copy.elements + (size_t)to * size, array->elements + (size_t)from * size, size);
    }
    memory_free(array->contents);
    *array = copy;
    return TRGA_OK;
}

static trga_status read_array(sample_array *array, const npy_input *input) {
    npy_header header;
    TRY(npy_read_header(&header, input));
    *array = (sample_array){.dtype = header.dtype,
                            .count = header.shape.dims[0],
                            .shape = shape_without(&header.shape, 0),
                            .size = input->size - header.size};
    TRY(sample_array_allocate(array));
    TRY(input->read(input->from, header.size, array->elements, array->size));
    if (header.is_big_endian) {
        reverse_elements(array->elements, (size_t)shape_elements(&header.shape),
                         dtype_size(header.dtype));
    }
    return header.is_column_major ? make_row_major(array, &header.shape) : TRGA_OK;
}

trga_status npy_read(sample_array *array, const npy_input *input) {
    *array = (sample_array){.count = 0};
    trga_status status = read_array(array, input);
    if (status != TRGA_OK) {
        memory_free(array->contents);
        *array = (sample_array){.count = 0};
    }
    return status;
}

static trga_status read_from_file(const void *descriptor, uint64_t offset, void *data,
                                  size_t size) {
    return file_read_at(*(const int *)descriptor, "the file", data, size, offset);
}

npy_input npy_input_of_file(const int *descriptor, uint64_t size) {
    return (npy_input){read_from_file, descriptor, size};
}

trga_status npy_read_file(sample_array *array, const char *path) {
    int descriptor = -1;
    uint64_t size = 0;
    TRY(file_open(&descriptor, &size, path));
    npy_input input = npy_input_of_file(&descriptor, size);
    trga_status status = npy_read(array, &input);
    file_close(descriptor);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
    }
    return status;
}
