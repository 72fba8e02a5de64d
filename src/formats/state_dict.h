/* Finds the state dict in what torch.save pickled, and says where each tensor's elements are. */
#ifndef TRIGA_FORMATS_STATE_DICT_H
#define TRIGA_FORMATS_STATE_DICT_H

#include "formats/torch_storage.h"

enum { STATE_DICT_MAX_DEPTH = 8, STATE_DICT_MAX_ENTRIES = 50000 };

/* Adds the tensors of the state dict in `root`, in its order. */
trga_status state_dict_list(trga_weights *weights, pickle_value *root,
                            const torch_storages *storages);

#endif
