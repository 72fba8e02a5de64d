/* Finds where a zip archive's members lie, so that they can be read in place; libarchive only
 * streams them. */
#ifndef TRIGA_FORMATS_ZIP_DIRECTORY_H
#define TRIGA_FORMATS_ZIP_DIRECTORY_H

#include "base/memory.h"

enum { ZIP_MAX_DIRECTORY = 16 << 20 };

typedef struct zip_member {
    const char *name;
    bool is_plain;       /* neither compressed nor encrypted */
    uint64_t begin, end; /* its bytes, which lie inside the file */
} zip_member;

typedef struct zip_directory {
    zip_member *members;
    int count;
} zip_directory;

/* Reads zip64 too. What it finds is in `memory`. */
trga_status zip_directory_read(zip_directory *directory, arena *memory, int descriptor,
                               uint64_t size);

#endif
