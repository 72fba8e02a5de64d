/* The tar archive that the first torch.save wrote, in which torchvision's first ResNets came. */
#ifndef TRIGA_FORMATS_TORCH_TAR_H
#define TRIGA_FORMATS_TORCH_TAR_H

#include "formats/torch_storage.h"

/* Gives what was saved, with its tensors as the later forms pickle them, and sorted storages. */
trga_status torch_tar_read(pickle_value **root, torch_storages *storages, pickle_reader *pickles,
                           file_cursor *in);

#endif
