#include "train/checkpoint/shelf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "step-"
#define NEW_MARK "none-yet"

file_path shelf_path(const char *shelf, int64_t step) {
    return path_format("%s/" PREFIX "%09" PRId64 ".safetensors", shelf, step);
}

/* 0 unless the name is exactly a checkpoint's. */
static int64_t step_of(const char *name) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0) {
        return 0;
    }
    int64_t step = strtoll(name + strlen(PREFIX), NULL, 10);
    return step > 0 && strcmp(path_name(shelf_path("", step).chars), name) == 0 ? step : 0;
}

typedef struct search {
    int64_t before, found;
} search;

static trga_status consider(const char *name, void *user) {
    search *s = user;
    int64_t step = step_of(name);
    s->found = step < s->before && step > s->found ? step : s->found;
    return TRGA_OK;
}

trga_status shelf_find(int64_t *step, const char *shelf, int64_t before) {
    search s = {before, 0};
    TRY(path_is_folder(shelf) ? folder_list(shelf, consider, &s) : TRGA_OK);
    *step = s.found;
    return TRGA_OK;
}

trga_status shelf_prune(const char *shelf, int64_t newest, int64_t previous) {
    (void)unlink(path_join(shelf, NEW_MARK).chars);
    for (int64_t step = INT64_MAX; step > 0;) {
        TRY(shelf_find(&step, shelf, step));
        file_path path = shelf_path(shelf, step);
        if (step > 0 && step != newest && step != previous && unlink(path.chars) != 0) {
            return file_failure(path.chars, "remove");
        }
    }
    return TRGA_OK;
}

trga_status shelf_clear(const char *shelf) {
    TRY(folder_make(shelf));
    TRY(shelf_prune(shelf, 0, 0));
    return file_write(path_join(shelf, NEW_MARK).chars, "", 0);
}

bool shelf_is_new(const char *shelf) {
    return path_exists(path_join(shelf, NEW_MARK).chars);
}
