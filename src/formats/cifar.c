#include "formats/cifar.h"

#include <inttypes.h>
#include <string.h>

enum { SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE };

static trga_status count_records(int64_t *count, const char *path, size_t record_bytes) {
    int descriptor = -1;
    uint64_t size = 0;
    TRY(file_open(&descriptor, &size, path));
    file_close(descriptor);
    if (size == 0 || size % record_bytes != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has %" PRIu64 " bytes, which is not a whole number of CIFAR's records of "
                    "%zu; copy or download it again",
                    path, size, record_bytes);
    }
    *count += (int64_t)(size / record_bytes);
    return TRGA_OK;
}

/* Fills the arrays from sample `*done`, as far as the file or they go. */
static trga_status read_records(sample_array *images, sample_array *labels, int64_t *done,
                                const char *path, size_t record_bytes) {
    int descriptor = -1;
    uint64_t size = 0;
    trga_status status = file_open(&descriptor, &size, path);
    for (uint64_t at = 0; status == TRGA_OK && at < size && *done < images->count;
         at += record_bytes, ++*done) {
        uint8_t record[2 + IMAGE_BYTES] = {0};
        const uint8_t *pixels = record + record_bytes - IMAGE_BYTES;
        status = file_read_at(descriptor, path, record, record_bytes, at);
        labels->elements[*done] = pixels[-1];
        memcpy(images->elements + *done * IMAGE_BYTES, pixels, IMAGE_BYTES);
    }
    file_close(descriptor);
    return status;
}

trga_status cifar_read(sample_array *images, sample_array *labels, const file_path *paths,
                       int path_count, int label_bytes) {
    size_t record_bytes = (size_t)label_bytes + IMAGE_BYTES;
    int64_t count = 0;
    for (int i = 0; i < path_count; i++) {
        TRY(count_records(&count, paths[i].chars, record_bytes));
    }
    *labels = (sample_array){.dtype = TRGA_U8, .count = count, .size = (size_t)count};
    *images = (sample_array){.dtype = TRGA_U8,
                             .count = count,
                             .shape = TRGA_SHAPE(3, SIDE, SIDE),
                             .size = (size_t)count * IMAGE_BYTES};
    trga_status status = sample_array_allocate(images);
    if (status != TRGA_OK) {
        error_prefix("%s", paths[0].chars);
        return status;
    }
    TRY(sample_array_allocate(labels));
    int64_t done = 0;
    for (int i = 0; i < path_count; i++) {
        TRY(read_records(images, labels, &done, paths[i].chars, record_bytes));
    }
    return TRGA_OK;
}
