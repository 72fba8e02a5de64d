/* Finds the state dict in what torch.save pickled, and says where each tensor's elements are. */
#ifndef TRIGA_FORMATS_STATE_DICT_H
#define TRIGA_FORMATS_STATE_DICT_H

#include "formats/pickle.h"
#include "formats/weights.h"

enum { STATE_DICT_MAX_DEPTH = 8, STATE_DICT_MAX_ENTRIES = 50000 };

/* Elements that tensors are views of. */
typedef struct torch_storage {
    const char *key;
    uint64_t begin, end; /* bytes of the file */
    const char *type;    /* its class, where the file needs that to find its end */
} torch_storage;

typedef struct torch_storages {
    torch_storage *items;
    int count;
} torch_storages;

/* Sort them before the first search. */
void storages_sort(torch_storages *storages);
torch_storage *storages_find(const torch_storages *storages, const char *key);

/* The bytes in an element of a class such as "torch.FloatStorage". */
trga_status storage_element_size(size_t *size, const char *type);

/* The key and class of the storage that a PICKLE_PERSISTENT stands for, or false. */
bool storage_from_reference(torch_storage *storage, const pickle_value *reference);

/* Adds the tensors of the state dict in `root`, in its order. */
trga_status state_dict_list(trga_weights *weights, pickle_value *root,
                            const torch_storages *storages);

#endif
