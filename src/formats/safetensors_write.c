/* Writes safetensors files. */
#include "formats/safetensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"

static int64_t bytes_of(const trga_tensor_info *tensor) {
    return shape_elements(&tensor->shape) * (int64_t)dtype_size(tensor->dtype);
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Sorted, so that the order in which a model was given its metadata leaves no trace. */
static trga_status put_metadata(json_t *header, json_t *metadata) {
    json_t *sorted = json_object();
    const char **keys = NULL;
    TRY(json_put(header, SAFETENSORS_METADATA, sorted));
    TRY(ALLOCATE(keys, json_object_size(metadata)));
    size_t count = 0;
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        keys[count++] = json_object_iter_key(at);
    }
    qsort((void *)keys, count, sizeof *keys, by_text);
    trga_status status = TRGA_OK;
    for (size_t i = 0; i < count && status == TRGA_OK; i++) {
        status = json_put(sorted, keys[i], json_incref(json_object_get(metadata, keys[i])));
    }
    memory_free((void *)keys);
    return status;
}

static trga_status put_tensors(json_t *header, const trga_tensor_info *tensors, int count) {
    json_int_t begin = 0;
    for (const trga_tensor_info *tensor = tensors; tensor < tensors + count; tensor++) {
        if (json_object_get(header, tensor->name) != NULL) {
            return FAIL(TRGA_ERROR_INVALID, "the name \"%s\" is taken; rename that tensor",
                        tensor->name);
        }
        json_int_t end = begin + bytes_of(tensor);
        TRY(json_put(header, tensor->name,
                     json_pack("{s:s, s:[], s:[I, I]}", "dtype", trga_dtype_name(tensor->dtype),
                               "shape", "data_offsets", begin, end)));
        json_t *shape = json_object_get(json_object_get(header, tensor->name), "shape");
        for (int axis = 0; axis < tensor->shape.rank; axis++) {
            if (json_array_append_new(shape, json_integer(tensor->shape.dims[axis])) != 0) {
                return json_out_of_memory();
            }
        }
        begin = end;
    }
    return TRGA_OK;
}

static trga_status print_header(char **text, const trga_tensor_info *tensors, int count,
                                json_t *metadata) {
    json_t *header = json_object();
    trga_status status = put_metadata(header, metadata);
    if (status == TRGA_OK) {
        status = put_tensors(header, tensors, count);
    }
    if (status == TRGA_OK) {
        status = json_print(text, header, JSON_COMPACT);
    }
    json_decref(header);
    return status;
}

/* Spaces pad the header, so that the tensors start at a multiple of 8 bytes. */
static trga_status write_header(file_draft *draft, const char *header) {
    size_t length = strlen(header);
    uint64_t padded = (uint64_t)round_up((int64_t)length, 8);
    if (padded > SAFETENSORS_MAX_HEADER) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: the names and metadata take %s, over the limit of %s; shorten them",
                    draft->path, text_bytes(padded).chars,
                    text_bytes(SAFETENSORS_MAX_HEADER).chars);
    }
    TRY(draft_write(draft, &padded, sizeof padded));
    TRY(draft_write(draft, header, length));
    return draft_write(draft, "        ", padded - length);
}

static trga_status write_tensors(file_draft *draft, const trga_tensor_info *tensors, int count,
                                 tensor_fetch_fn fetch, void *user) {
    int64_t largest = 0;
    for (int i = 0; i < count; i++) {
        largest = max_i64(largest, bytes_of(&tensors[i]));
    }
    char *buffer = NULL;
    trga_status status = ALLOCATE(buffer, largest);
    for (int i = 0; i < count && status == TRGA_OK; i++) {
        status = fetch(buffer, i, user);
        if (status == TRGA_OK) {
            status = draft_write(draft, buffer, (size_t)bytes_of(&tensors[i]));
        }
    }
    memory_free(buffer);
    return status;
}

trga_status safetensors_write(const char *path, const trga_tensor_info *tensors, int count,
                              json_t *metadata, tensor_fetch_fn fetch, void *user) {
    file_draft draft;
    char *header = NULL;
    TRY(draft_begin(&draft, path));
    trga_status status = print_header(&header, tensors, count, metadata);
    if (status == TRGA_OK) {
        status = write_header(&draft, header);
    }
    if (status == TRGA_OK) {
        status = write_tensors(&draft, tensors, count, fetch, user);
    }
    memory_free(header);
    return draft_end(&draft, status);
}
