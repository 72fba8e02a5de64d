/* A file that grows by whole entries. */
#ifndef TRIGA_TRAIN_RUN_JOURNAL_H
#define TRIGA_TRAIN_RUN_JOURNAL_H

#include "base/file.h"

typedef struct journal {
    file_path path;
    int descriptor; /* -1 until it is open */
    int64_t size;   /* up to the end of the last whole entry */
} journal;

/* Makes the file if there is none. With `must_be_new`, failing with EEXIST in errno if there is. */
trga_status journal_open(journal *j, bool must_be_new);
void journal_close(journal *j);

/* All the bytes, or none. Opens it first if need be. */
trga_status journal_append(journal *j, const void *bytes, size_t size);

trga_status journal_cut(journal *j, int64_t size);

/* Where the last whole line ends among its first `size` bytes. */
trga_status journal_whole_lines(int64_t *whole, const journal *j, int64_t size);

/* May be called by another thread while entries are appended to an open journal. */
trga_status journal_sync(const journal *j);

#endif
