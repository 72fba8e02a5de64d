#include "train/run/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

trga_status journal_open(journal *j, bool must_be_new) {
    int flags = O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    j->descriptor = open(j->path.chars, flags | (must_be_new ? O_EXCL : 0), 0666);
    if (j->descriptor < 0) {
        int cause = errno;
        trga_status status = file_failure(j->path.chars, "write");
        errno = cause;
        return status;
    }
    j->size = lseek(j->descriptor, 0, SEEK_END);
    return TRGA_OK;
}

void journal_close(journal *j) {
    file_close(j->descriptor);
    j->descriptor = -1;
    j->size = 0;
}

trga_status journal_append(journal *j, const void *bytes, size_t size) {
    TRY(j->descriptor < 0 ? journal_open(j, false) : TRGA_OK);
    trga_status status = file_write_all(j->descriptor, j->path.chars, bytes, size);
    if (status == TRGA_OK) {
        j->size += (int64_t)size;
    } else if (ftruncate(j->descriptor, j->size) != 0) {
        error_set("%s, and its last entry may be cut short", trga_error_message());
    }
    return status;
}

trga_status journal_cut(journal *j, int64_t size) {
    if (ftruncate(j->descriptor, size) != 0) {
        return file_failure(j->path.chars, "write");
    }
    j->size = size;
    return TRGA_OK;
}

trga_status journal_whole_lines(int64_t *whole, const journal *j, int64_t size) {
    char last = '\0';
    for (*whole = size; *whole > 0; --*whole) {
        TRY(file_read_at(j->descriptor, j->path.chars, &last, 1, (uint64_t)*whole - 1));
        if (last == '\n') {
            break;
        }
    }
    return TRGA_OK;
}

trga_status journal_sync(const journal *j) {
    return j->descriptor < 0 || fsync(j->descriptor) == 0 || errno == EINVAL
               ? TRGA_OK
               : file_failure(j->path.chars, "write");
}
