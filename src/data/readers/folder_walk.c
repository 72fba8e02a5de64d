#include "data/readers/folder_walk.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/numbers.h"

bool path_is_hidden(const char *path) {
    static const char *const litter[] = {"__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN"};
    for (size_t length = 0; *path != '\0'; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        bool is_hidden = path[0] == '.';
        for (int i = 0; i < COUNT_OF(litter); i++) {
            is_hidden |= length == strlen(litter[i]) && memcmp(path, litter[i], length) == 0;
        }
        if (is_hidden) {
            return true;
        }
    }
    return false;
}

bool path_ends_in(const char *path, const char *endings) {
    size_t size = strlen(path);
    for (size_t length = 0; *endings != '\0'; endings += length + (endings[length] == ' ')) {
        length = strcspn(endings, " ");
        if (size >= length && strncasecmp(path + size - length, endings, length) == 0) {
            return true;
        }
    }
    return false;
}

static trga_status add_name(const char *name, void *user) {
    walk_level *level = user;
    if (path_is_hidden(name)) {
        return TRGA_OK;
    }
    const char **slot = ARENA_APPEND(&level->memory, level->names, level->count);
    if (slot == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *slot = arena_copy_string(&level->memory, name);
    return *slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static trga_status enter(folder_walk *walk, const char *folder) {
    if (walk->depth == DEEPEST_FOLDER) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has folders nested past the limit of %d; look for a link that leads back "
                    "up, along %s",
                    walk->levels[0].folder, DEEPEST_FOLDER, folder);
    }
    walk_level *level = &walk->levels[walk->depth++];
    *level = (walk_level){.count = 0};
    level->folder = arena_copy_string(&level->memory, folder);
    TRY(level->folder != NULL ? folder_list(folder, add_name, level) : TRGA_ERROR_MEMORY);
    if (level->count > 0) {
        qsort(level->names, (size_t)level->count, sizeof *level->names, by_name);
    }
    return TRGA_OK;
}

trga_status walk_begin(folder_walk *walk, const char *root) {
    walk->depth = 0;
    walk->path = path_join(root, "");
    walk->relative = walk->path.chars + strlen(walk->path.chars);
    return enter(walk, root);
}

trga_status walk_next(bool *found, folder_walk *walk) {
    for (*found = false; walk->depth > 0 && !*found;) {
        walk_level *level = &walk->levels[walk->depth - 1];
        if (level->next == level->count) {
            arena_release(&walk->levels[--walk->depth].memory);
            continue;
        }
        walk->path = path_join(level->folder, level->names[level->next++]);
        struct stat info;
        bool exists = stat(walk->path.chars, &info) == 0;
        if (exists && S_ISDIR(info.st_mode)) {
            TRY(enter(walk, walk->path.chars));
        } else {
            walk->size = exists ? (uint64_t)info.st_size : 0;
            *found = true;
        }
    }
    return TRGA_OK;
}

void walk_end(folder_walk *walk) {
    while (walk->depth > 0) {
        arena_release(&walk->levels[--walk->depth].memory);
    }
}
