/* The files below a folder, one at a time and in the order of their names. Links are followed. */
#ifndef TRIGA_DATA_READERS_FOLDER_WALK_H
#define TRIGA_DATA_READERS_FOLDER_WALK_H

#include "base/file.h"
#include "base/memory.h"

enum { DEEPEST_FOLDER = 32 };

typedef struct walk_level {
    arena memory;
    const char *folder;
    const char **names;
    int count, next;
} walk_level;

/* It holds the names in the folders that it is inside, and no others. */
typedef struct folder_walk {
    walk_level levels[DEEPEST_FOLDER];
    int depth;

    /* Of the latest file. */
    file_path path;
    const char *relative; /* the end of `path`, below the root */
    uint64_t size;        /* 0 if it cannot be told */
} folder_walk;

/* A walk is ended even if it fails to begin. A zeroed one has no files. */
trga_status walk_begin(folder_walk *walk, const char *root);
trga_status walk_next(bool *found, folder_walk *walk);
void walk_end(folder_walk *walk);

/* Whether a part of a relative path is hidden, or is litter that systems leave. Walks skip those.
 */
bool path_is_hidden(const char *path);

/* Whether a path ends, in any letter case, in one of some `endings`, written ".jpg .png". */
bool path_ends_in(const char *path, const char *endings);

#endif
