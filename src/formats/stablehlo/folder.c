#include "formats/stablehlo/folder.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "formats/json.h"

#define ASIDE_PREFIX ".triga-export-"
enum { MOST_MANIFEST_BYTES = 64 << 20 };

static const char *const files[] = {STABLEHLO_WEIGHTS, STABLEHLO_FORWARD, STABLEHLO_STEP,
                                    STABLEHLO_MANIFEST};

static bool holds_export(const char *path) {
    json_t *manifest = NULL;
    if (json_read_object(&manifest, path_join(path, STABLEHLO_MANIFEST).chars,
                         MOST_MANIFEST_BYTES) != TRGA_OK) {
        return false;
    }
    const char *format = json_string_value(json_object_get(manifest, "format"));
    bool ours = format != NULL && strcmp(format, STABLEHLO_FORMAT) == 0;
    json_decref(manifest);
    return ours;
}

static trga_status refuse_name(const char *name, void *path) {
    return strncmp(name, ASIDE_PREFIX, strlen(ASIDE_PREFIX)) == 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID,
                      "%s holds %s, and no StableHLO export; name a new or empty folder",
                      (const char *)path, name);
}

/* A folder that exists stays, since it may be a mount point or someone's working directory. */
trga_status export_draft_begin(export_draft *draft, const char *path) {
    static atomic_uint serial;
    draft->path = path_format("%s", path);
    for (size_t end = strlen(draft->path.chars); end > 1 && path[end - 1] == '/'; end--) {
        draft->path.chars[end - 1] = '\0';
    }
    draft->exists = path_exists(draft->path.chars);
    if (draft->exists && !path_is_folder(path)) {
        return FAIL(TRGA_ERROR_INVALID, "%s is a file, and StableHLO is exported to a folder",
                    path);
    }
    if (draft->exists && !holds_export(path)) {
        TRY(folder_list(path, refuse_name, draft->path.chars));
    }
    file_path above = draft->exists ? draft->path : path_folder(draft->path.chars);
    bool made = false;
    do {
        draft->aside = path_format("%s/" ASIDE_PREFIX "%ld-%u", above.chars, (long)getpid(),
                                   atomic_fetch_add(&serial, 1));
        made = mkdir(draft->aside.chars, 0777) == 0;
    } while (!made && errno == EEXIST);
    return made ? TRGA_OK : file_failure(path, "write");
}

/* The manifest goes first and comes last. */
static trga_status replace_files(const export_draft *draft) {
    for (int i = COUNT_OF(files) - 1; i >= 0; i--) {
        file_path old = path_join(draft->path.chars, files[i]);
        if (unlink(old.chars) != 0 && errno != ENOENT) {
            return file_failure(old.chars, "replace");
        }
    }
    for (int i = 0; i < COUNT_OF(files); i++) {
        file_path from = path_join(draft->aside.chars, files[i]);
        file_path to = path_join(draft->path.chars, files[i]);
        if (path_exists(from.chars) && rename(from.chars, to.chars) != 0) {
            return file_failure(to.chars, "write");
        }
    }
    folder_sync(draft->path.chars);
    return TRGA_OK;
}

static trga_status rename_folder(const export_draft *draft) {
    if (rename(draft->aside.chars, draft->path.chars) != 0) {
        return file_failure(draft->path.chars, "write");
    }
    folder_sync(path_folder(draft->path.chars).chars);
    return TRGA_OK;
}

trga_status export_draft_end(const export_draft *draft, trga_status status) {
    if (status == TRGA_OK) {
        status = draft->exists ? replace_files(draft) : rename_folder(draft);
    }
    for (int i = 0; i < COUNT_OF(files); i++) {
        (void)unlink(path_join(draft->aside.chars, files[i]).chars);
    }
    (void)rmdir(draft->aside.chars);
    return status;
}
