#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

#define DRAFT_PREFIX ".triga-draft-"

/* Some systems refuse a read or write of 2 GiB. */
#define LARGEST_TRANSFER ((size_t)1 << 30)

file_path path_format(const char *format, ...) {
    file_path path;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path.chars, sizeof path.chars, format, arguments);
    va_end(arguments);
    return path;
}

file_path path_join(const char *folder, const char *name) {
    return path_format("%s%s%s", folder, *path_name(folder) == '\0' ? "" : "/", name);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash != NULL ? slash + 1 : path;
}

file_path path_folder(const char *path) {
    int length = (int)(path_name(path) - path);
    return length == 0 ? path_format(".") : path_format("%.*s", length - (length > 1), path);
}

trga_status path_in_cache(file_path *path, const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    if (cache != NULL && cache[0] == '/') { /* XDG says to ignore a relative one */
        *path = path_format("%s/triga/%s", cache, name);
    } else if (home != NULL && home[0] != '\0') {
        *path = path_format("%s/.cache/triga/%s", home, name);
    } else {
        return FAIL(TRGA_ERROR_IO, "there is nowhere to keep %s; set HOME or XDG_CACHE_HOME", name);
    }
    return TRGA_OK;
}

bool path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0;
}

bool path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

trga_status file_failure(const char *path, const char *action) {
    return FAIL(TRGA_ERROR_IO, "%s: cannot %s: %s", path, action, text_errno(errno).chars);
}

static bool make_one_folder(const char *path) {
    if (mkdir(path, 0777) == 0) {
        return true;
    }
    int cause = errno == EEXIST ? ENOTDIR : errno;
    bool exists = path_is_folder(path);
    errno = cause;
    return exists;
}

trga_status folder_make(const char *path) {
    file_path above = path_format("%s", path);
    for (char *slash = strchr(above.chars, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (slash != above.chars && !make_one_folder(above.chars)) {
            return file_failure(path, "make the folder");
        }
        *slash = '/';
    }
    return make_one_folder(path) ? TRGA_OK : file_failure(path, "make the folder");
}

trga_status folder_list(const char *path, trga_status (*visit)(const char *name, void *user),
                        void *user) {
    DIR *folder = opendir(path);
    if (folder == NULL) {
        return file_failure(path, "list the folder");
    }
    trga_status status = TRGA_OK;
    while (status == TRGA_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (entry == NULL) {
            status = errno == 0 ? TRGA_OK : file_failure(path, "list the folder");
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            status = visit(entry->d_name, user);
        }
    }
    (void)closedir(folder);
    return status;
}

void folder_sync(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        (void)fsync(descriptor);
        file_close(descriptor);
    }
}

static trga_status require_regular(const struct stat *info, const char *path) {
    if (!S_ISREG(info->st_mode)) {
        return FAIL(TRGA_ERROR_INVALID, "%s is a %s; name a file", path,
                    S_ISDIR(info->st_mode) ? "folder" : "pipe or device");
    }
    return TRGA_OK;
}

trga_status file_open(int *descriptor, uint64_t *size, const char *path) {
    struct stat info = {0};
    *descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    trga_status status = *descriptor >= 0 && fstat(*descriptor, &info) == 0
                             ? require_regular(&info, path)
                             : file_failure(path, "open");
    if (status != TRGA_OK) {
        file_close(*descriptor);
        *descriptor = -1;
    }
    *size = (uint64_t)info.st_size;
    return status;
}

void file_close(int descriptor) {
    if (descriptor >= 0) {
        (void)close(descriptor);
    }
}

static size_t next_transfer(size_t left) {
    return left < LARGEST_TRANSFER ? left : LARGEST_TRANSFER;
}

trga_status file_read_at(int descriptor, const char *path, void *data, size_t size,
                         uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)data + done, next_transfer(size - done),
                            (off_t)(offset + done));
        if (got > 0) {
            done += (size_t)got;
        } else if (got == 0) {
            return FAIL(TRGA_ERROR_IO, "%s got shorter while it was being read; try again", path);
        } else if (errno != EINTR) {
            return file_failure(path, "read");
        }
    }
    return TRGA_OK;
}

trga_status file_read(char **data, size_t *size, const char *path, size_t limit) {
    int descriptor = -1;
    uint64_t length = 0;
    *data = NULL;
    TRY(file_open(&descriptor, &length, path));
    *size = (size_t)length;
    trga_status status = length <= limit
                             ? ALLOCATE(*data, *size + 1)
                             : FAIL(TRGA_ERROR_INVALID, "%s has %s, and such a file may have %s",
                                    path, text_bytes(length).chars, text_bytes(limit).chars);
    if (status == TRGA_OK) {
        status = file_read_at(descriptor, path, *data, *size, 0);
    }
    if (status != TRGA_OK) {
        memory_free(*data);
        *data = NULL;
    }
    file_close(descriptor);
    return status;
}

trga_status file_write_all(int descriptor, const char *path, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t put = write(descriptor, (const char *)data + done, next_transfer(size - done));
        if (put >= 0) {
            done += (size_t)put;
        } else if (errno != EINTR) {
            return file_failure(path, "write");
        }
    }
    return TRGA_OK;
}

trga_status draft_begin(file_draft *draft, const char *path) {
    static atomic_uint serial;
    struct stat replaced;
    bool replaces = stat(path, &replaced) == 0;
    if (replaces) {
        TRY(require_regular(&replaced, path));
    }
    draft->path = path;
    do {
        draft->aside = path_format("%s/" DRAFT_PREFIX "%ld-%u", path_folder(path).chars,
                                   (long)getpid(), atomic_fetch_add(&serial, 1));
        draft->descriptor = open(draft->aside.chars, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (draft->descriptor < 0 && errno == EEXIST);
    if (draft->descriptor < 0) {
        return file_failure(path, "write");
    }
    if (replaces) { /* a private file stays private */
        (void)fchmod(draft->descriptor, replaced.st_mode & 0777);
    }
    return TRGA_OK;
}

trga_status draft_write(file_draft *draft, const void *data, size_t size) {
    return file_write_all(draft->descriptor, draft->path, data, size);
}

trga_status draft_end(file_draft *draft, trga_status status) {
    if (status == TRGA_OK && fsync(draft->descriptor) != 0 && errno != EINVAL) {
        status = file_failure(draft->path, "write");
    }
    if (close(draft->descriptor) != 0 && status == TRGA_OK) {
        status = file_failure(draft->path, "write");
    }
    if (status == TRGA_OK && rename(draft->aside.chars, draft->path) != 0) {
        status = file_failure(draft->path, "write");
    }
    if (status == TRGA_OK) {
        folder_sync(path_folder(draft->path).chars);
    } else {
        (void)unlink(draft->aside.chars);
    }
    return status;
}

typedef struct sweep {
    const char *folder, *pattern;
    double idle_seconds;
} sweep;

static trga_status remove_if_idle(const char *name, void *user) {
    const sweep *s = user;
    file_path path = path_join(s->folder, name);
    struct stat info;
    if (fnmatch(s->pattern, name, 0) == 0 && stat(path.chars, &info) == 0 &&
        (s->idle_seconds == 0 || difftime(time(NULL), info.st_mtime) > s->idle_seconds)) {
        (void)unlink(path.chars);
    }
    return TRGA_OK;
}

void folder_remove_idle(const char *folder, const char *pattern, double idle_seconds) {
    (void)folder_list(folder, remove_if_idle, &(sweep){folder, pattern, idle_seconds});
}

void draft_remove_abandoned(const char *folder, double idle_seconds) {
    folder_remove_idle(folder, DRAFT_PREFIX "[0-9]*-[0-9]*", idle_seconds);
}

trga_status file_write(const char *path, const void *data, size_t size) {
    file_draft draft;
    TRY(draft_begin(&draft, path));
    return draft_end(&draft, draft_write(&draft, data, size));
}

/* flock, because POSIX's own locks belong to the process, and would let two of its threads in. */
bool file_try_lock(int descriptor) {
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}
