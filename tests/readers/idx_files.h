/* Writes IDX files by hand, valid or not. */
#ifndef TRIGA_TESTS_IDX_FILES_H
#define TRIGA_TESTS_IDX_FILES_H

#include <zlib.h>

#include "support/scratch.h"

/* Three images of 1 by 2 pixels, and their labels. */
#define IMAGES                                                                                     \
    "\0\0\x08\3"                                                                                   \
    "\0\0\0\3"                                                                                     \
    "\0\0\0\1"                                                                                     \
    "\0\0\0\2"                                                                                     \
    "\0\xFF\x33\x66\1\2"
#define LABELS                                                                                     \
    "\0\0\x08\1"                                                                                   \
    "\0\0\0\3"                                                                                     \
    "\1\0\x09"

#define WRITE(path, literal) scratch_write(path, literal, sizeof(literal) - 1)
#define GZIP(path, literal) append_gzipped(path, literal, sizeof(literal) - 1)

/* Adds one gzip member to the file. */
static inline void append_gzipped(const char *path, const void *data, size_t size) {
    gzFile file = gzopen(path, "ab");
    assert_int_equal(gzfwrite(data, 1, size, file), size);
    assert_int_equal(gzclose(file), Z_OK);
}

#endif
