/* The classes of a dataset that is being opened. */
#ifndef TRIGA_DATA_READERS_CLASSES_H
#define TRIGA_DATA_READERS_CLASSES_H

#include "data/dataset.h"

enum { LARGEST_CLASSES_FILE = 4 << 20, MOST_CLASSES = 1 << 24 };

typedef struct class_list {
    int64_t count;            /* 0 leaves it to the format */
    const char *const *names; /* or NULL */
    const char *path;         /* of the file that the names came from, or NULL */
} class_list;

/* What the options ask for. The names go in `memory`. */
trga_status classes_from_options(class_list *classes, const trga_dataset_options *options,
                                 arena *memory);

/* Gives a dataset its own copy. */
trga_status classes_assign(trga_dataset *data, const class_list *classes);

#endif
