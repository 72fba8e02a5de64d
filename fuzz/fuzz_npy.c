/* Reads an .npy file, or an .npz archive as a dataset. */
#include "base/memory.h"
#include "formats/npy.h"
#include "input_file.h"
#include "triga/data.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bool is_archive = size > 0 && data[0] == 'P';
    file_path path = input_file(data, size, is_archive ? ".npz" : ".npy");
    trga_dataset *training = NULL;
    trga_dataset *validation = NULL;
    sample_array array = {.count = 0};
    (void)(is_archive ? trga_dataset_open(&training, &validation, path.chars, NULL)
                      : npy_read_file(&array, path.chars));
    memory_free(array.contents);
    trga_dataset_free(training);
    trga_dataset_free(validation);
    (void)unlink(path.chars);
    return 0;
}
