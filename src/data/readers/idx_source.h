/* Labelled images from a pair of IDX files. */
#ifndef TRIGA_DATA_READERS_IDX_SOURCE_H
#define TRIGA_DATA_READERS_IDX_SOURCE_H

#include "base/file.h"
#include "data/readers/classes.h"
#include "formats/idx.h"

typedef struct idx_pair {
    file_path images_path, labels_path;
    idx_array images, labels;
} idx_pair;

/* Checks the arrays against each other and the classes. Takes the images' memory on success. */
trga_status idx_source_create(trga_dataset **created, const char *name, idx_pair *pair,
                              class_list classes);

void idx_pair_release(idx_pair *pair);

/* Opens an images file, or a folder in the MNIST layout. `validation` may be NULL. */
trga_status idx_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                            const class_list *classes);

#endif
