/* Labelled images from class folders, which may lie in tar archives. */
#ifndef TRIGA_DATA_READERS_IMAGE_SOURCE_H
#define TRIGA_DATA_READERS_IMAGE_SOURCE_H

#include "data/readers/classes.h"
#include "data/readers/image_index.h"
#include "data/readers/preprocessing.h"

/* A run of an index's entries. Each one's class folder follows its first `skip` characters. */
typedef struct image_part {
    image_index *index;
    image_entry *entries;
    int64_t count;
    size_t skip;
} image_part;

/* `validation` may be NULL. */
trga_status image_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes);

/* The folder that holds the part's class folders, for messages. */
file_path image_part_path(const image_part *part);

/* Decodes every image, and leaves out those that fail, with a warning for each. */
trga_status image_part_drop_bad(image_part *part);

/* [1, height, width], of the largest of a few images. */
trga_shape image_part_shape(const image_part *part);

/* Takes a reference to the part's index. `classes` has names. The caller frees what is created,
 * also on failure. */
trga_status image_source_create(trga_dataset **created, const image_part *part,
                                const preprocessing *p, const class_list *classes);

/* Adds what to do to the message of a failure that --skip-bad would pass over. */
trga_status advise_on_bad_image(trga_status status);

#endif
