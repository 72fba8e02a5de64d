/* Files: bounded reads, and writes that are whole or absent. Every failure names the path. */
#ifndef TRIGA_BASE_FILE_H
#define TRIGA_BASE_FILE_H

#include "base/error.h"

/* Returned by value, like a short_text. It holds more than systems accept, so a path that had to
 * be cut is refused by whichever call gets it, and never names another file. */
typedef struct file_path {
    char chars[4100];
} file_path;

file_path path_format(const char *format, ...) PRINTF_LIKE(1);
file_path path_join(const char *folder, const char *name);

/* What precedes the last name, or ".", and that name. */
file_path path_folder(const char *path);
const char *path_name(const char *path);

/* A path in triga's own folder of the user's cache, which need not exist. */
trga_status path_in_cache(file_path *path, const char *name);

/* Both follow links. */
bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Sets the message to "PATH: cannot ACTION: " and errno's description; returns TRGA_ERROR_IO. */
trga_status file_failure(const char *path, const char *action);

/* Makes a folder and those above it, unless they exist. */
trga_status folder_make(const char *path);

/* Calls `visit` with each name in a folder, in no particular order, until it fails. */
trga_status folder_list(const char *path, trga_status (*visit)(const char *name, void *user),
                        void *user);

/* Removes the files that match a shell pattern and were last modified over `idle_seconds` ago, or
 * with 0, all that match. */
void folder_remove_idle(const char *folder, const char *pattern, double idle_seconds);

/* Makes the folder's renames and removals survive a power cut, where the file system can. */
void folder_sync(const char *path);

/* ---- Reading -------------------------------------------------------------------------------- */

/* Opens a regular file; anything else, which could block for ever, is refused. On failure the
 * descriptor is -1. */
trga_status file_open(int *descriptor, uint64_t *size, const char *path);

/* Accepts -1. */
void file_close(int descriptor);

/* Reads exactly `size` bytes. */
trga_status file_read_at(int descriptor, const char *path, void *data, size_t size,
                         uint64_t offset);

/* Reads a file of at most `limit` bytes into new memory, with a NUL after them. */
trga_status file_read(char **data, size_t *size, const char *path, size_t limit);

/* ---- Writing -------------------------------------------------------------------------------- */

/* A file that is being written beside its final path. */
typedef struct file_draft {
    int descriptor;
    const char *path;
    file_path aside;
} file_draft;

/* Borrows `path`. Any number of threads and processes may have drafts of one path. */
trga_status draft_begin(file_draft *draft, const char *path);
trga_status draft_write(file_draft *draft, const void *data, size_t size);

/* Ends a draft that was begun. If `status` is TRGA_OK it is synced and takes its path; if not, or
 * if that fails, it is removed and what was at the path is untouched. Returns the first failure. */
trga_status draft_end(file_draft *draft, trga_status status);

/* Removes what killed writers left in a folder: the drafts that have not grown for `idle_seconds`,
 * or with 0, all of them. */
void draft_remove_abandoned(const char *folder, double idle_seconds);

/* A whole draft in one call. */
trga_status file_write(const char *path, const void *data, size_t size);

/* Writes all the bytes at the descriptor's position, through short and interrupted writes. */
trga_status file_write_all(int descriptor, const char *path, const void *data, size_t size);

/* Takes an exclusive lock, which ends when the descriptor is closed or the process dies. False if
 * another descriptor, in any process, has it. A file system without locks grants it to everyone. */
bool file_try_lock(int descriptor);

#endif
