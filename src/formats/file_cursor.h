/* Reads a stretch of an open file in small pieces, through a buffer, and never past its end. */
#ifndef TRIGA_FORMATS_FILE_CURSOR_H
#define TRIGA_FORMATS_FILE_CURSOR_H

#include "base/error.h"

/* Set the first three, at any time, with `at` <= `end` <= the file's size. The rest start at 0. */
typedef struct file_cursor {
    int descriptor;
    uint64_t at, end;
    uint64_t buffer_begin, buffer_end;
    uint8_t buffer[4096];
} file_cursor;

trga_status cursor_skip(file_cursor *in, uint64_t size);
trga_status cursor_read(file_cursor *in, void *data, size_t size);

/* An unsigned little-endian number of at most 8 bytes. */
trga_status cursor_number(file_cursor *in, uint64_t *number, size_t size);

#endif
