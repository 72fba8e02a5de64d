/* Datasets that are known by name: found on this machine or else downloaded, and always verified.
 */
#ifndef TRIGA_DATA_READERS_PUBLISHED_H
#define TRIGA_DATA_READERS_PUBLISHED_H

#include "data/readers/classes.h"

/* A gzipped IDX file. Distributions compress it anew, so its size and its XXH3-128 are those of
 * the contents. */
typedef struct published_file {
    const char *name;
    uint64_t size;
    uint64_t hash_high, hash_low;
} published_file;

typedef struct published_split {
    published_file images, labels;
} published_split;

typedef struct published_set {
    const char *name;
    const char *package;         /* Debian's */
    const char *url;             /* of the folder that holds the files */
    const char *mirror_variable; /* which names another such folder */
    published_split train, test;
    class_list classes;
} published_set;

extern const published_set fashion_mnist;

/* `validation` may be NULL. */
trga_status published_open(trga_dataset **training, trga_dataset **validation,
                           const published_set *set, const trga_dataset_options *options,
                           const class_list *classes);

#endif
