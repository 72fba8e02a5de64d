/* Decodes a JPEG or PNG file, with its EXIF block, and preprocesses it in each way. */
#include "data/readers/preprocessing.h"
#include "formats/image.h"
#include "input_file.h"

enum { SIDE = 8, MOST_PIXELS = 1 << 20 }; /* more are only slower */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const trga_dataset_options options = {.image_size = SIDE, .augment = (trga_augment)(size % 3)};
    const sample_context context = {.training = true, .random_key = size};
    arena memory = {0};
    preprocessing p;
    image measured;
    float sample[3 * SIDE * SIDE];
    if (image_measure(&measured, data, size) == TRGA_OK &&
        measured.width * measured.height <= MOST_PIXELS &&
        preprocessing_create(&p, &options, size % 2 == 0 ? NULL : DIVIDE_BY_255,
                             &TRGA_SHAPE(1, SIDE, SIDE), &memory) == TRGA_OK) {
        (void)preprocess_file(sample, &p, data, size, &context);
    }
    arena_release(&memory);
    return 0;
}
