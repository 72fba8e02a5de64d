#include "formats/weights.h"

#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "base/shape.h"

trga_status weights_create(trga_weights **weights, const char *path) {
    TRY(ALLOCATE(*weights, 1));
    (*weights)->path = path_format("%s", path);
    (*weights)->metadata = json_object();
    if ((*weights)->metadata == NULL) {
        trga_weights_free(*weights);
        *weights = NULL;
        return json_out_of_memory();
    }
    return TRGA_OK;
}

void trga_weights_free(trga_weights *weights) {
    if (weights != NULL) {
        for (int i = 0; i < weights->part_count; i++) {
            file_close(weights->parts[i].descriptor);
        }
        json_decref(weights->metadata);
        arena_release(&weights->memory);
        memory_free(weights);
    }
}

trga_status weights_add_file(trga_weights *weights, const char *path, weights_reader read) {
    const char *copy = arena_copy_string(&weights->memory, path);
    weights_part *part =
        copy != NULL ? ARENA_APPEND(&weights->memory, weights->parts, weights->part_count) : NULL;
    if (part == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    part->path = copy;
    TRY(file_open(&part->descriptor, &part->size, path));
    trga_status status = read(weights, part);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
    }
    return status;
}

trga_status weights_add_tensor(trga_weights *weights, const stored_tensor *tensor) {
    arena *memory = &weights->memory;
    stored_tensor copy = *tensor;
    copy.part = weights->part_count - 1;
    copy.info.name = arena_copy_string(memory, tensor->info.name);
    if (tensor->strides != NULL) {
        copy.strides =
            arena_copy(memory, tensor->strides, (size_t)tensor->info.shape.rank, sizeof(int64_t));
    }
    bool whole = copy.info.name != NULL && (copy.strides != NULL || tensor->strides == NULL);
    stored_tensor *added =
        whole ? ARENA_APPEND(memory, weights->tensors, weights->tensor_count) : NULL;
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *added = copy;
    return TRGA_OK;
}

trga_status weights_set_metadata(trga_weights *weights, const char *key, const char *text) {
    if (trga_weights_metadata(weights, key) == NULL) {
        const char *copy = arena_copy_string(&weights->memory, key);
        const char **added =
            copy != NULL ? ARENA_APPEND(&weights->memory, weights->keys, weights->key_count) : NULL;
        if (added == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        *added = copy;
    }
    return json_put(weights->metadata, key, json_string(text));
}

size_t stored_tensor_set_dtype(stored_tensor *tensor, const char *name) {
    static const struct {
        const char *name;
        size_t size;
    } only_listed[] = {{"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1}, {"U16", 2},
                       {"U32", 4},     {"U64", 8},     {"C64", 8},     {"C128", 16}};
    if (dtype_from_name(&tensor->info.dtype, name)) {
        tensor->dtype_name = trga_dtype_name(tensor->info.dtype);
        return dtype_size(tensor->info.dtype);
    }
    for (int i = 0; i < COUNT_OF(only_listed); i++) {
        if (strcmp(name, only_listed[i].name) == 0) {
            tensor->info.dtype = TRGA_SAME_DTYPE;
            tensor->dtype_name = only_listed[i].name;
            return only_listed[i].size;
        }
    }
    return 0;
}

/* Copies elements [first, first + count), counted row-major, out of a strided tensor's bytes. */
static void gather(char *to, const char *span, const stored_tensor *tensor, size_t first,
                   size_t count) {
    const trga_shape *shape = &tensor->info.shape;
    size_t size = dtype_size(tensor->info.dtype);
    int64_t index[TRGA_MAX_RANK] = {0};
    int64_t at = 0;
    int64_t rest = (int64_t)first;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = rest % shape->dims[axis];
        rest /= shape->dims[axis];
        at += index[axis] * tensor->strides[axis];
    }
    for (size_t i = 0; i < count; i++) {
        memcpy(to + i * size, span + (size_t)at * size, size);
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            if (++index[axis] < shape->dims[axis]) {
                at += tensor->strides[axis];
                break;
            }
            at -= (index[axis] - 1) * tensor->strides[axis];
            index[axis] = 0;
        }
    }
}

/* `span` has the bytes of a strided tensor, and is NULL for another. */
static trga_status convert(void *data, trga_dtype dtype, const stored_tensor *tensor,
                           const weights_part *part, const char *span) {
    char run[32 * 1024];
    size_t size = dtype_size(tensor->info.dtype);
    size_t total = (size_t)shape_elements(&tensor->info.shape);
    for (size_t done = 0; done < total; done += sizeof run / size) {
        int64_t count = min_i64((int64_t)(sizeof run / size), (int64_t)(total - done));
        if (span != NULL) {
            gather(run, span, tensor, done, (size_t)count);
        } else {
            TRY(file_read_at(part->descriptor, part->path, run, (size_t)count * size,
                             tensor->begin + done * size));
        }
        dtype_convert((char *)data + done * dtype_size(dtype), dtype, run, tensor->info.dtype,
                      count);
    }
    return TRGA_OK;
}

trga_status weights_read(const trga_weights *weights, const stored_tensor *tensor, void *data,
                         trga_dtype dtype) {
    const weights_part *part = &weights->parts[tensor->part];
    size_t bytes = tensor->end - tensor->begin;
    if (tensor->strides == NULL) {
        return dtype == tensor->info.dtype
                   ? file_read_at(part->descriptor, part->path, data, bytes, tensor->begin)
                   : convert(data, dtype, tensor, part, NULL);
    }
    char *span = NULL;
    TRY(ALLOCATE(span, bytes));
    trga_status status = file_read_at(part->descriptor, part->path, span, bytes, tensor->begin);
    if (status == TRGA_OK) {
        status = convert(data, dtype, tensor, part, span);
    }
    memory_free(span);
    return status;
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
