/* A safetensors file. */
#include "formats/safetensors.h"
#include "weights_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    list_and_read(data, size, safetensors_list);
    return 0;
}
