#include "formats/torch_storage.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

trga_status storages_add(torch_storages *storages, arena *memory, torch_storage storage) {
    torch_storage *added = ARENA_APPEND(memory, storages->items, storages->count);
    if (added == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *added = storage;
    return TRGA_OK;
}

static int by_key(const void *left, const void *right) {
    return strcmp(((const torch_storage *)left)->key, ((const torch_storage *)right)->key);
}

void storages_sort(torch_storages *storages) {
    if (storages->count > 0) {
        qsort(storages->items, (size_t)storages->count, sizeof *storages->items, by_key);
    }
}

torch_storage *storages_find(const torch_storages *storages, const char *key) {
    if (key == NULL || storages->count == 0) {
        return NULL;
    }
    return bsearch(&(torch_storage){.key = key}, storages->items, (size_t)storages->count,
                   sizeof *storages->items, by_key);
}

trga_status storage_set_dtype(stored_tensor *tensor, size_t *size, const char *type) {
    static const char *const types[][2] = {{"FloatStorage", "F32"},
                                           {"HalfStorage", "F16"},
                                           {"BFloat16Storage", "BF16"},
                                           {"DoubleStorage", "F64"},
                                           {"LongStorage", "I64"},
                                           {"IntStorage", "I32"},
                                           {"ShortStorage", "I16"},
                                           {"CharStorage", "I8"},
                                           {"ByteStorage", "U8"},
                                           {"BoolStorage", "BOOL"},
                                           {"UntypedStorage", "U8"},
                                           {"ComplexFloatStorage", "C64"},
                                           {"ComplexDoubleStorage", "C128"},
                                           {"uint16", "U16"},
                                           {"uint32", "U32"},
                                           {"uint64", "U64"},
                                           {"float8_e4m3fn", "F8_E4M3"},
                                           {"float8_e5m2", "F8_E5M2"},
                                           {"float8_e8m0fnu", "F8_E8M0"}};
    const char *dot = type != NULL ? strrchr(type, '.') : NULL;
    for (int i = 0; dot != NULL && i < COUNT_OF(types); i++) {
        if (strcmp(dot + 1, types[i][0]) == 0) {
            *size = stored_tensor_set_dtype(tensor, types[i][1]);
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_INVALID,
                "triga does not know the type \"%s\"; save the weights as float32, float16, "
                "bfloat16 or float64",
                type != NULL ? type : "");
}

bool storage_from_reference(torch_storage *storage, const pickle_value *reference) {
    const pickle_value *fields = pickle_item(reference, PICKLE_PERSISTENT, 0);
    *storage = (torch_storage){
        .key = pickle_text(pickle_item(fields, PICKLE_LIST, REFERENCE_KEY), PICKLE_TEXT),
        .type = pickle_text(pickle_item(fields, PICKLE_LIST, REFERENCE_TYPE), PICKLE_NAME)};
    const char *label = pickle_text(pickle_item(fields, PICKLE_LIST, 0), PICKLE_TEXT);
    return label != NULL && strcmp(label, "storage") == 0 && storage->key != NULL &&
           storage->type != NULL;
}

trga_status storage_locate(torch_storage *storage, file_cursor *in) {
    size_t size = 0;
    uint64_t count = 0;
    TRY(storage_set_dtype(&(stored_tensor){.part = 0}, &size, storage->type));
    TRY(cursor_number(in, &count, 8));
    storage->begin = in->at;
    TRY(cursor_skip(in, count <= in->end ? count * size : UINT64_MAX));
    storage->end = in->at;
    return TRGA_OK;
}
