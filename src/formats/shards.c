#include "formats/shards.h"

#include <fnmatch.h>
#include <string.h>

bool is_shard_index(const char *path) {
    return fnmatch("*.index.json", path, 0) == 0;
}

static trga_status count_files(shard_index *index, const char *path) {
    if (json_object_size(index->owners) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has no \"weight_map\" of tensors to files" FILE_IS_DAMAGED, path);
    }
    const char *tensor = NULL;
    json_t *owner = NULL;
    json_object_foreach(index->owners, tensor, owner) {
        const char *file = json_string_value(owner);
        if (file == NULL || file[strspn(file, ".")] == '\0' || strchr(file, '/') != NULL) {
            return FAIL(
                TRGA_ERROR_INVALID,
                "%s puts tensor \"%.200s\" in \"%.200s\"; it must name a file beside the index",
                path, tensor, file != NULL ? file : "");
        }
        json_int_t count = json_integer_value(json_object_get(index->files, file));
        TRY(json_put(index->files, file, json_integer(count + 1)));
        if (json_object_size(index->files) > SHARDS_MAX) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s names more than the limit of %d files; save larger shards", path,
                        SHARDS_MAX);
        }
    }
    return TRGA_OK;
}

trga_status shard_index_read(shard_index *index, const char *path) {
    json_t *root = NULL;
    *index = (shard_index){.files = json_object()};
    TRY(json_read_object(&root, path, SHARD_INDEX_MAX_BYTES));
    index->owners = json_incref(json_object_get(root, "weight_map"));
    json_decref(root);
    return count_files(index, path);
}

void shard_index_release(shard_index *index) {
    json_decref(index->owners);
    json_decref(index->files);
}

static trga_status add_each(trga_weights *weights, const shard_index *index, const char *path,
                            weights_reader read) {
    const char *file = NULL;
    json_t *count = NULL;
    json_object_foreach(index->files, file, count) {
        int first = weights->tensor_count;
        TRY(weights_add_file(weights, path_join(path_folder(path).chars, file).chars, read));
        for (int i = first; i < weights->tensor_count; i++) {
            const char *name = weights->tensors[i].info.name;
            const char *owner = json_string_value(json_object_get(index->owners, name));
            if (owner == NULL || strcmp(owner, file) != 0) {
                return FAIL(TRGA_ERROR_INVALID,
                            "%s does not put tensor \"%.200s\" in %s, which has it; use an index "
                            "and shards that were saved together",
                            path, name, file);
            }
        }
        if (weights->tensor_count - first != json_integer_value(count)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s puts %d tensors in %s, which has %d; use an index and shards that were "
                        "saved together",
                        path, (int)json_integer_value(count), file, weights->tensor_count - first);
        }
    }
    return TRGA_OK;
}

trga_status shards_add(trga_weights *weights, const char *path, weights_reader read) {
    shard_index index;
    trga_status status = shard_index_read(&index, path);
    if (status == TRGA_OK) {
        status = add_each(weights, &index, path, read);
    }
    shard_index_release(&index);
    return status;
}
