/* The image files in a folder, a tar archive or a folder of archives, as one sorted list of names.
 *
 * An archive's members are named as if it were unpacked where it lies. Those of a shard named for a
 * split go in a folder of that name, and those in no folder in one named after the archive. */
#ifndef TRIGA_DATA_READERS_IMAGE_INDEX_H
#define TRIGA_DATA_READERS_IMAGE_INDEX_H

#include <stdatomic.h>

#include "base/file.h"
#include "base/memory.h"

#define IMAGE_ENDINGS ".jpg .jpeg .jpe .jfif .png"
#define TAR_ENDINGS ".tar .tar.gz .tgz .tar.bz2 .tar.xz .txz .tar.zst"

/* What the compressed archives of one dataset, whose images stay in memory, may unpack to. */
enum { MOST_UNPACKED_BYTES = 1 << 30 };

typedef struct image_entry {
    const char *name;    /* below the root */
    const char *archive; /* its path, or NULL for a file of its own */
    union {
        uint64_t offset; /* in the archive */
        const uint8_t *bytes;
    } place;
    uint32_t size; /* saturates */
    bool is_held;  /* in `place.bytes` */
    bool is_bad;   /* for whoever checks the images */
} image_entry;

typedef struct image_index {
    atomic_int references;
    arena memory;
    const char *root;
    image_entry *entries; /* a folder's are together, and folders are in the order of their names */
    int64_t count;
} image_index;

trga_status image_index_create(image_index **created, const char *path);
void image_index_release(image_index *index);

/* For messages. */
file_path image_entry_path(const image_index *index, const image_entry *entry);

/* The file's bytes, for memory_free. A failure names it. */
trga_status image_entry_read(char **bytes, size_t *size, const image_index *index,
                             const image_entry *entry);

/* Warns of `count` images, if any, in formats other than JPEG and PNG. */
#define OTHER_IMAGE_ENDINGS ".bmp .gif .webp .tif .tiff .heic .avif .ppm .pgm"
void warn_of_other_formats(const char *root, int64_t count);

typedef enum data_split { SPLIT_NONE, SPLIT_TRAIN, SPLIT_VAL, SPLIT_TEST, SPLIT_COUNT } data_split;

/* Which split the first `length` characters of `word` name, in any letter case. */
data_split split_named(const char *word, size_t length);

#endif
