/* A dataset from an array of inputs and one of targets, and the file layouts that hold such pairs.
 */
#ifndef TRIGA_DATA_READERS_ARRAY_SOURCE_H
#define TRIGA_DATA_READERS_ARRAY_SOURCE_H

#include "base/file.h"
#include "data/readers/classes.h"
#include "formats/sample_array.h"

typedef struct array_pair {
    file_path images_path, labels_path;
    sample_array images, labels;
    bool expects_photographs; /* samples of RGB bytes are then preprocessed as images by default */
} array_pair;

/* Checks the arrays against each other and the classes. Takes the images' memory on success. */
trga_status array_source_create(trga_dataset **created, const char *name, array_pair *pair,
                                const trga_dataset_options *options, class_list classes);

void array_pair_release(array_pair *pair);

/* Refuses two such sources whose samples differ in type or shape. */
trga_status array_sources_check_alike(const trga_dataset *a, const trga_dataset *b);

double array_element(const sample_array *array, int64_t index);

/* Refuses what is not a finite F32. The array's first sample is number `first` of the file. */
trga_status array_check_finite(const sample_array *array, const char *path, int64_t first);

/* Each layout knows a file or a folder by names alone. `validation` may be NULL. On failure the
 * caller frees the datasets. */

bool idx_recognizes(const char *path);
trga_status idx_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                            const trga_dataset_options *options, const class_list *classes);

bool cifar_recognizes(const char *path);
trga_status cifar_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes);

bool numpy_recognizes(const char *path);
trga_status numpy_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes);

#endif
