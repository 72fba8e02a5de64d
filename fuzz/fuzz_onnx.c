/* An ONNX file, which is translated as it is listed. */
#include "formats/onnx/onnx.h"
#include "weights_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    list_and_read(data, size, onnx_list);
    return 0;
}
