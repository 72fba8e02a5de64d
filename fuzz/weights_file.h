/* What the targets for files of weights share. */
#ifndef TRIGA_FUZZ_WEIGHTS_FILE_H
#define TRIGA_FUZZ_WEIGHTS_FILE_H

#include "base/shape.h"
#include "formats/weights.h"
#include "input_file.h"

/* Lists the input with one reader. Every tensor that it lists must then be readable. */
static inline void list_and_read(const uint8_t *data, size_t size, weights_reader read) {
    static float elements[1 << 14];
    file_path path = input_file(data, size, ".weights");
    trga_weights *weights = NULL;
    bool listed = weights_create(&weights, path.chars) == TRGA_OK &&
                  weights_add_file(weights, path.chars, read) == TRGA_OK;
    for (int i = 0; listed && i < weights->tensor_count; i++) {
        const stored_tensor *tensor = &weights->tensors[i];
        if (tensor->info.dtype != TRGA_SAME_DTYPE &&
            (size_t)shape_elements(&tensor->info.shape) <= sizeof elements / sizeof(float) &&
            weights_read(weights, tensor, elements, TRGA_F32) != TRGA_OK) {
            abort();
        }
    }
    trga_weights_free(weights);
    (void)unlink(path.chars);
}

#endif
