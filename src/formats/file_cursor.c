#include "formats/file_cursor.h"

#include <string.h>

#include "base/file.h"
#include "base/numbers.h"

trga_status cursor_skip(file_cursor *in, uint64_t size) {
    if (size > in->end - in->at) {
        return FAIL(TRGA_ERROR_INVALID, "it is truncated or damaged; save or fetch it again");
    }
    in->at += size;
    return TRGA_OK;
}

trga_status cursor_read(file_cursor *in, void *data, size_t size) {
    uint64_t at = in->at;
    TRY(cursor_skip(in, size));
    if (size > sizeof in->buffer) {
        return file_read_at(in->descriptor, "it", data, size, at);
    }
    if (at < in->buffer_begin || at + size > in->buffer_end) {
        size_t count = (size_t)min_i64(sizeof in->buffer, (int64_t)(in->end - at));
        in->buffer_begin = in->buffer_end = at;
        TRY(file_read_at(in->descriptor, "it", in->buffer, count, at));
        in->buffer_end += count;
    }
    memcpy(data, in->buffer + (at - in->buffer_begin), size);
    return TRGA_OK;
}

trga_status cursor_number(file_cursor *in, uint64_t *number, size_t size) {
    *number = 0;
    return cursor_read(in, number, size);
}
