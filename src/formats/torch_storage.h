/* The storages of a file from torch.save: runs of elements, which its tensors are views of. */
#ifndef TRIGA_FORMATS_TORCH_STORAGE_H
#define TRIGA_FORMATS_TORCH_STORAGE_H

#include "formats/pickle.h"
#include "formats/weights.h"

typedef struct torch_storage {
    const char *key;
    uint64_t begin, end; /* bytes of the file */
    const char *type;    /* its class, such as "torch.FloatStorage"; a zip archive leaves it NULL */
} torch_storage;

typedef struct torch_storages {
    torch_storage *items;
    int count;
} torch_storages;

trga_status storages_add(torch_storages *storages, arena *memory, torch_storage storage);

/* Sort them before the first search. */
void storages_sort(torch_storages *storages);
torch_storage *storages_find(const torch_storages *storages, const char *key);

/* Takes the storage at the cursor, as the older forms have it: the number of its elements, and
 * them. */
trga_status storage_locate(torch_storage *storage, file_cursor *in);

/* Sets a tensor's type and the bytes in its element. `type` names a storage class or, for the types
 * that came after those classes, a dtype. */
trga_status storage_set_dtype(stored_tensor *tensor, size_t *size, const char *type);

/* A pickle refers to a storage as ("storage", class, key, device, elements). The legacy form adds
 * None, or (key, offset, elements) of a part of it. The device makes no difference. */
enum { REFERENCE_TYPE = 1, REFERENCE_KEY = 2, REFERENCE_PART = 5 };

/* The key and class of the storage that a PICKLE_PERSISTENT stands for, or false. */
bool storage_from_reference(torch_storage *storage, const pickle_value *reference);

#endif
