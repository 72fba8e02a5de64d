/* Reads safetensors files, trusting nothing in them. */
#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"

#define DAMAGED "; the file is damaged, so save or fetch it again"

/* Types that can be listed, though triga cannot compute with them. */
static size_t foreign_dtype_size(const char *name) {
    static const struct {
        const char *name;
        size_t size;
    } types[] = {{"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1}, {"U16", 2},
                 {"U32", 4},     {"U64", 8},     {"C64", 8}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            return types[i].size;
        }
    }
    return 0;
}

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
    tensor->dtype_name = json_string_value(json_object_get(entry, "dtype"));
    if (tensor->dtype_name == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "it has no \"dtype\"" DAMAGED);
    }
    size_t size = dtype_from_name(&tensor->info.dtype, tensor->dtype_name)
                      ? dtype_size(tensor->info.dtype)
                      : foreign_dtype_size(tensor->dtype_name);
    if (size == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "triga does not know its type, \"%.40s\"; save it as F32, F16, BF16 or F64",
                    tensor->dtype_name);
    }
    if (!read_sizes(shape->dims, &shape->rank, json_object_get(entry, "shape"), TRGA_MAX_RANK)) {
        return FAIL(TRGA_ERROR_INVALID, "its \"shape\" is not a list of at most %d sizes" DAMAGED,
                    TRGA_MAX_RANK);
    }
    if (shape_check(shape, false) != TRGA_OK) {
        return FAIL(TRGA_ERROR_INVALID, "its shape %s is impossibly large" DAMAGED,
                    shape_text(shape).chars);
    }
    int64_t offsets[2];
    int count = 0;
    if (!read_sizes(offsets, &count, json_object_get(entry, "data_offsets"), 2) || count != 2 ||
        offsets[0] > offsets[1]) {
        return FAIL(TRGA_ERROR_INVALID, "its \"data_offsets\" are not a start and an end" DAMAGED);
    }
    tensor->begin = (uint64_t)offsets[0];
    tensor->end = (uint64_t)offsets[1];
    uint64_t bytes = (uint64_t)shape_elements(shape) * size;
    if (tensor->end - tensor->begin != bytes) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s %s takes %" PRIu64 " bytes, but its offsets span %" PRIu64 DAMAGED,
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
        return FAIL(TRGA_ERROR_INVALID, "its metadata is not a JSON object" DAMAGED);
    }
    file->metadata = metadata;
    TRY(ALLOCATE(file->keys, json_object_size(metadata)));
    const char *key = NULL;
    json_t *text = NULL;
    json_object_foreach(metadata, key, text) {
        if (!json_is_string(text)) {
            return FAIL(TRGA_ERROR_INVALID, "metadata \"%.200s\" is not text" DAMAGED, key);
        }
        file->keys[file->key_count++] = key;
    }
    return TRGA_OK;
}

static trga_status read_entries(trga_weights *file) {
    TRY(ALLOCATE(file->tensors, json_object_size(file->header)));
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry) {
        if (strcmp(name, SAFETENSORS_METADATA) == 0) {
            TRY(read_metadata(file, entry));
            continue;
        }
        stored_tensor *tensor = &file->tensors[file->tensor_count++];
        tensor->info.name = name;
        trga_status status = read_entry(tensor, entry);
        if (status != TRGA_OK) {
            error_prefix("tensor \"%.200s\"", name);
            return status;
        }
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
static trga_status check_layout(trga_weights *file, uint64_t file_size) {
    qsort(file->tensors, (size_t)file->tensor_count, sizeof *file->tensors, by_position);
    uint64_t end = 0;
    for (int i = 0; i < file->tensor_count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        if (tensor->begin < end) {
            return FAIL(TRGA_ERROR_INVALID, "tensors \"%.200s\" and \"%.200s\" overlap" DAMAGED,
                        tensor[-1].info.name, tensor->info.name);
        }
        if (tensor->begin > end) {
            return FAIL(TRGA_ERROR_INVALID,
                        "there is a gap of %" PRIu64 " bytes before tensor \"%.200s\"" DAMAGED,
                        tensor->begin - end, tensor->info.name);
        }
        end = tensor->end;
    }
    end += file->data_offset;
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
        {"PK\3\4", "a zip archive, as torch.save writes; save the state dict with "
                   "safetensors.torch.save_file"},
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
    return FAIL(TRGA_ERROR_INVALID, "it is not a safetensors file; name one, or a run folder");
}

enum { LENGTH_BYTES = 8 };

static trga_status read_header_length(uint64_t *length, const trga_weights *file, uint64_t size) {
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

static trga_status read_header(trga_weights *file, uint64_t size) {
    uint64_t length = 0;
    char *text = NULL;
    TRY(read_header_length(&length, file, size));
    TRY(ALLOCATE(text, length));
    file->data_offset = LENGTH_BYTES + length;
    trga_status status = file_read_at(file->descriptor, "its header", text, length, LENGTH_BYTES);
    if (status == TRGA_OK) {
        status = json_parse(&file->header, JSON_OBJECT, text, length, "its header");
    }
    memory_free(text);
    if (status == TRGA_ERROR_INVALID) {
        error_set("%s" DAMAGED, trga_error_message());
    }
    TRY(status);
    TRY(read_entries(file));
    return check_layout(file, size);
}

trga_status safetensors_open(trga_weights **opened, const char *path) {
    trga_weights *file = NULL;
    uint64_t size = 0;
    *opened = NULL;
    TRY(ALLOCATE(file, 1));
    file->path = path_format("%s", path);
    trga_status status = file_open(&file->descriptor, &size, path);
    if (status == TRGA_OK) {
        status = read_header(file, size);
        if (status != TRGA_OK) {
            error_prefix("%s", path);
        }
    }
    if (status != TRGA_OK) {
        trga_weights_free(file);
        return status;
    }
    *opened = file;
    return TRGA_OK;
}

trga_status safetensors_read(const trga_weights *file, const stored_tensor *tensor, void *data,
                             trga_dtype dtype) {
    uint64_t offset = file->data_offset + tensor->begin;
    if (dtype == tensor->info.dtype) {
        return file_read_at(file->descriptor, file->path.chars, data, tensor->end - tensor->begin,
                            offset);
    }
    char run[32 * 1024];
    size_t size = dtype_size(tensor->info.dtype);
    size_t total = (size_t)shape_elements(&tensor->info.shape);
    for (size_t done = 0; done < total; done += sizeof run / size) {
        int64_t count = min_i64((int64_t)(sizeof run / size), (int64_t)(total - done));
        TRY(file_read_at(file->descriptor, file->path.chars, run, (size_t)count * size,
                         offset + done * size));
        dtype_convert((char *)data + done * dtype_size(dtype), dtype, run, tensor->info.dtype,
                      count);
    }
    return TRGA_OK;
}

void trga_weights_free(trga_weights *weights) {
    if (weights != NULL) {
        file_close(weights->descriptor);
        json_decref(weights->header);
        memory_free((void *)weights->keys);
        memory_free(weights->tensors);
        memory_free(weights);
    }
}

const trga_tensor_info *trga_weights_tensor(const trga_weights *weights, int index) {
    bool exists = weights != NULL && index >= 0 && index < weights->tensor_count;
    return exists ? &weights->tensors[index].info : NULL;
}

const char *trga_weights_metadata_key(const trga_weights *weights, int index) {
    bool exists = weights != NULL && index >= 0 && index < weights->key_count;
    return exists ? weights->keys[index] : NULL;
}

const char *trga_weights_metadata(const trga_weights *weights, const char *key) {
    return weights != NULL ? json_string_value(json_object_get(weights->metadata, key)) : NULL;
}
