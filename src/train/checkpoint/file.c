#include "train/checkpoint/file.h"

#include <string.h>

#define XXH_STATIC_LINKING_ONLY /* for a state that needs no allocation */
#include <xxhash.h>

#include "base/dtype.h"

static const trga_tensor_info checksum_info = {
    .name = "checksum", .dtype = TRGA_U8, .shape = {1, {sizeof(uint64_t)}}};

/* ---- The checksum ---- */

static void hash_text(XXH64_state_t *hash, const char *text) {
    (void)XXH64_update(hash, text, strlen(text) + 1);
}

static void hash_begin(XXH64_state_t *hash, const char *record) {
    (void)XXH64_reset(hash, 0);
    hash_text(hash, record);
}

static size_t bytes_of(const trga_tensor_info *info) {
    return (size_t)shape_elements(&info->shape) * dtype_size(info->dtype);
}

static void hash_tensor(XXH64_state_t *hash, const trga_tensor_info *info, const void *data) {
    hash_text(hash, info->name);
    hash_text(hash, trga_dtype_name(info->dtype));
    (void)XXH64_update(hash, info->shape.dims, (size_t)info->shape.rank * sizeof(int64_t));
    (void)XXH64_update(hash, data, bytes_of(info));
}

/* ---- Writing ---- */

typedef struct writing {
    const snapshot_tensor *tensors;
    trga_tensor_info *infos; /* of those, then of the checksum */
    int count;
    XXH64_state_t hash;
} writing;

static trga_status fetch(void *data, int index, void *user) {
    writing *w = user;
    if (index < w->count) {
        TRY(snapshot_export(data, &w->tensors[index]));
        hash_tensor(&w->hash, &w->infos[index], data);
    } else {
        uint64_t checksum = XXH64_digest(&w->hash);
        memcpy(data, &checksum, sizeof checksum);
    }
    return TRGA_OK;
}

trga_status checkpoint_file_write(const char *path, const char *record,
                                  const snapshot_tensor *tensors, int count) {
    writing w = {.tensors = tensors, .count = count};
    TRY(ALLOCATE(w.infos, count + 1));
    for (int i = 0; i < count; i++) {
        w.infos[i] = (trga_tensor_info){
            .name = tensors[i].name, .dtype = TRGA_F32, .shape = tensors[i].type.shape};
    }
    w.infos[count] = checksum_info;
    hash_begin(&w.hash, record);
    json_t *metadata = json_object();
    trga_status status = json_put(metadata, CHECKPOINT_KEY_RECORD, json_string(record));
    if (status == TRGA_OK) {
        status = safetensors_write(path, w.infos, count + 1, metadata, fetch, &w);
    }
    json_decref(metadata);
    memory_free(w.infos);
    return status;
}

/* ---- Reading ---- */

static trga_status hash_stored(XXH64_state_t *hash, const trga_weights *file,
                               const stored_tensor *tensor) {
    char *data = NULL;
    TRY(ALLOCATE(data, bytes_of(&tensor->info)));
    trga_status status = weights_read(file, tensor, data, tensor->info.dtype);
    hash_tensor(hash, &tensor->info, data);
    memory_free(data);
    return status;
}

static bool is_checksum(const trga_tensor_info *info) {
    return strcmp(info->name, checksum_info.name) == 0 && info->dtype == checksum_info.dtype &&
           shape_equal(&info->shape, &checksum_info.shape);
}

static trga_status verify(const trga_weights *file, const char *path) {
    const char *record = trga_weights_metadata(file, CHECKPOINT_KEY_RECORD);
    int last = file->tensor_count - 1;
    if (record == NULL || last < 0 || !is_checksum(&file->tensors[last].info)) {
        return FAIL(TRGA_ERROR_INVALID, "%s: it has no record or no checksum", path);
    }
    XXH64_state_t hash;
    hash_begin(&hash, record);
    for (int i = 0; i < last; i++) {
        if (file->tensors[i].info.dtype != 0) { /* else the checksum finds it missing */
            TRY(hash_stored(&hash, file, &file->tensors[i]));
        }
    }
    uint64_t checksum = 0;
    TRY(weights_read(file, &file->tensors[last], &checksum, TRGA_U8));
    return checksum == XXH64_digest(&hash)
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "%s: its checksum does not match", path);
}

trga_status checkpoint_file_open(trga_weights **file, const char *path) {
    TRY(safetensors_open(file, path));
    trga_status status = verify(*file, path);
    if (status != TRGA_OK) {
        trga_weights_free(*file);
        *file = NULL;
    }
    return status;
}

/* The search begins at `expected`, where the tensor is unless the model's order has changed. */
static const stored_tensor *find(const trga_weights *file, const char *name, int expected) {
    for (int i = 0; i < file->tensor_count; i++) {
        const stored_tensor *tensor = &file->tensors[(expected + i) % file->tensor_count];
        if (strcmp(tensor->info.name, name) == 0) {
            return tensor;
        }
    }
    return NULL;
}

trga_status checkpoint_file_read(float *row_major, const trga_weights *file,
                                 const snapshot_tensor *tensor, int expected) {
    const stored_tensor *stored = find(file, tensor->name, expected);
    if (stored == NULL || stored->info.dtype != TRGA_F32 ||
        !shape_equal(&stored->info.shape, &tensor->type.shape)) {
        return FAIL(TRGA_ERROR_INVALID, "it has no tensor \"%s\" of F32 %s", tensor->name,
                    shape_text(&tensor->type.shape).chars);
    }
    return row_major != NULL ? weights_read(file, stored, row_major, TRGA_F32) : TRGA_OK;
}
