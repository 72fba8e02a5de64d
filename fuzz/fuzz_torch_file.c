/* A file from torch.save, in any form: its archive, its pickles and its state dict. Seed it with
 * small files that PyTorch saved. */
#include "formats/torch_file.h"
#include "weights_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    list_and_read(data, size, torch_file_list);
    return 0;
}
