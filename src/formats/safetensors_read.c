/* Reads safetensors files, trusting nothing in them. */
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"

/* False unless `list` is a list of at most `most` integers, none negative. */
static bool read_sizes(int64_t *sizes, int *count, const json_t *list, size_t most) {
    bool valid = json_is_array(list) && json_array_size(list) <= most;
    for (*count = 0; valid && (size_t)*count < json_array_size(list); ++*count) {
        const json_t *item = json_array_get(list, (size_t)*count);
        sizes[*count] = json_integer_value(item);
        valid = json_is_integer(item) && sizes[*count] >= 0;
    }
    return valid;
}

static trga_status read_entry(stored_tensor *tensor, const json_t *entry) {
    trga_shape *shape = &tensor->info.shape;
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (dtype == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "it has no \"dtype\"" FILE_IS_DAMAGED);
    }
    size_t size = stored_tensor_set_dtype(tensor, dtype);
    if (size == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "triga does not know its type, \"%.40s\"; save it as F32, F16, BF16 or F64",
                    dtype);
    }
    if (!read_sizes(shape->dims, &shape->rank, json_object_get(entry, "shape"), TRGA_MAX_RANK)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its \"shape\" is not a list of at most %d sizes" FILE_IS_DAMAGED,
                    TRGA_MAX_RANK);
    }
    if (shape_check(shape, false) != TRGA_OK) {
        return FAIL(TRGA_ERROR_INVALID, "its shape %s is impossibly large" FILE_IS_DAMAGED,
                    shape_text(shape).chars);
    }
    int64_t offsets[2];
    int count = 0;
    if (!read_sizes(offsets, &count, json_object_get(entry, "data_offsets"), 2) || count != 2 ||
        offsets[0] > offsets[1]) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its \"data_offsets\" are not a start and an end" FILE_IS_DAMAGED);
    }
    tensor->begin = (uint64_t)offsets[0];
    tensor->end = (uint64_t)offsets[1];
    uint64_t bytes = (uint64_t)shape_elements(shape) * size;
    if (tensor->end - tensor->begin != bytes) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s %s takes %" PRIu64 " bytes, but its offsets span %" PRIu64 FILE_IS_DAMAGED,
                    tensor->dtype_name, shape_text(shape).chars, bytes,
                    tensor->end - tensor->begin);
    }
    return TRGA_OK;
}

static trga_status read_metadata(trga_weights *file, json_t *metadata) {
    if (json_is_null(metadata)) {
        return TRGA_OK;
    }
    if (!json_is_object(metadata)) {
        return FAIL(TRGA_ERROR_INVALID, "its metadata is not a JSON object" FILE_IS_DAMAGED);
    }
    const char *key = NULL;
    json_t *text = NULL;
    json_object_foreach(metadata, key, text) {
        if (!json_is_string(text)) {
            return FAIL(TRGA_ERROR_INVALID, "metadata \"%.200s\" is not text" FILE_IS_DAMAGED, key);
        }
        TRY(weights_set_metadata(file, key, json_string_value(text)));
    }
    return TRGA_OK;
}

static trga_status read_entries(trga_weights *file, json_t *header, uint64_t data_offset) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, SAFETENSORS_METADATA) == 0) {
            TRY(read_metadata(file, entry));
            continue;
        }
        stored_tensor tensor = {.info.name = name};
        trga_status status = read_entry(&tensor, entry);
        if (status != TRGA_OK) {
            error_prefix("tensor \"%.200s\"", name);
            return status;
        }
        tensor.begin += data_offset;
        tensor.end += data_offset;
        TRY(weights_add_tensor(file, &tensor));
    }
    return TRGA_OK;
}

static int by_position(const void *left, const void *right) {
    const stored_tensor *a = left;
    const stored_tensor *b = right;
    if (a->begin != b->begin) {
        return a->begin < b->begin ? -1 : 1;
    }
    if (a->end != b->end) {
        return a->end < b->end ? -1 : 1;
    }
    return strcmp(a->info.name, b->info.name);
}

/* Every byte after the header belongs to exactly one tensor. */
static trga_status check_layout(trga_weights *file, int first, uint64_t data_offset,
                                uint64_t file_size) {
    if (file->tensor_count > first) {
        qsort(file->tensors + first, (size_t)(file->tensor_count - first), sizeof *file->tensors,
              by_position);
    }
    uint64_t end = data_offset;
    for (int i = first; i < file->tensor_count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        if (tensor->begin < end) {
            return FAIL(TRGA_ERROR_INVALID,
                        "tensors \"%.200s\" and \"%.200s\" overlap" FILE_IS_DAMAGED,
                        tensor[-1].info.name, tensor->info.name);
        }
        if (tensor->begin > end) {
            return FAIL(TRGA_ERROR_INVALID,
                        "there is a gap of %" PRIu64
                        " bytes before tensor \"%.200s\"" FILE_IS_DAMAGED,
                        tensor->begin - end, tensor->info.name);
        }
        end = tensor->end;
    }
    if (end != file_size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64
                    "; save or fetch it again",
                    file_size < end ? "truncated" : "too long", file_size, end);
    }
    return TRGA_OK;
}

/* For a file whose first bytes are not a length and a brace. */
static trga_status refuse_other_format(const char *start) {
    static const struct {
        const char *magic;
        const char *advice;
    } formats[] = {
        {"version h", "a Git LFS pointer; fetch the file itself with `git lfs pull`"},
        {"<", "a web page; download the file itself"},
        {"\x1F\x8B", "gzipped; unpack it first"},
    };
    for (int i = 0; i < COUNT_OF(formats); i++) {
        if (strncmp(start, formats[i].magic, strlen(formats[i].magic)) == 0) {
            return FAIL(TRGA_ERROR_INVALID, "it is not a safetensors file but %s",
                        formats[i].advice);
        }
    }
    return FAIL(
        TRGA_ERROR_INVALID,
        "it is not a safetensors file, nor one from torch.save; name one, or a model's folder");
}

enum { LENGTH_BYTES = 8 };

static trga_status read_header_length(uint64_t *length, const weights_part *file) {
    uint64_t size = file->size;
    char start[LENGTH_BYTES + 2] = "";
    if (size <= LENGTH_BYTES) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is truncated: %" PRIu64 " bytes are too few for a safetensors file; save "
                    "or fetch it again",
                    size);
    }
    TRY(file_read_at(file->descriptor, "its header", start, LENGTH_BYTES + 1, 0));
    if (start[LENGTH_BYTES] != '{') {
        return refuse_other_format(start);
    }
    memcpy(length, start, LENGTH_BYTES);
    if (*length > SAFETENSORS_MAX_HEADER) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its header claims %s, over the limit of %s; check that the file is whole",
                    text_bytes(*length).chars, text_bytes(SAFETENSORS_MAX_HEADER).chars);
    }
    if (*length > size - LENGTH_BYTES) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is truncated: it has %" PRIu64 " bytes, and its header alone needs %" PRIu64
                    "; save or fetch it again",
                    size, *length + LENGTH_BYTES);
    }
    return TRGA_OK;
}

trga_status safetensors_list(trga_weights *weights, const weights_part *part) {
    uint64_t length = 0;
    char *text = NULL;
    json_t *header = NULL;
    int first = weights->tensor_count;
    TRY(read_header_length(&length, part));
    TRY(ALLOCATE(text, length));
    trga_status status = file_read_at(part->descriptor, "its header", text, length, LENGTH_BYTES);
    if (status == TRGA_OK) {
        status = json_parse(&header, JSON_OBJECT, text, length, "its header");
    }
    memory_free(text);
    if (status == TRGA_ERROR_INVALID) {
        error_set("%s" FILE_IS_DAMAGED, trga_error_message());
    }
    TRY(status);
    status = read_entries(weights, header, LENGTH_BYTES + length);
    json_decref(header);
    TRY(status);
    return check_layout(weights, first, LENGTH_BYTES + length, part->size);
}

trga_status safetensors_open(trga_weights **opened, const char *path) {
    TRY(weights_create(opened, path));
    trga_status status = weights_add_file(*opened, path, safetensors_list);
    if (status != TRGA_OK) {
        trga_weights_free(*opened);
        *opened = NULL;
    }
    return status;
}
