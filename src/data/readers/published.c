#include "data/readers/published.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "data/readers/array_source.h"
#include "formats/download.h"
#include "formats/idx.h"

/* More than gzip's framing ever adds to a small file. */
enum { GZIP_SLACK = 4096 };

static const char *variable_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : otherwise;
}

static trga_status read_verified(sample_array *array, const char *path,
                                 const published_file *file) {
    TRY(idx_read(array, path));
    XXH128_hash_t hash = XXH3_128bits(array->contents, array->size);
    if (array->size != file->size || hash.high64 != file->hash_high ||
        hash.low64 != file->hash_low) {
        memory_free(array->contents);
        array->contents = NULL;
        return FAIL(TRGA_ERROR_INVALID,
                    "%s does not have the published file's checksum; install it again", path);
    }
    return TRGA_OK;
}

/* Looks in each folder of TRIGA_DATA_PATH for SET/FILE. */
static bool find_installed(file_path *path, const published_set *set, const published_file *file) {
    const char *folders = getenv("TRIGA_DATA_PATH");
    for (const char *at = folders != NULL ? folders : "/usr/share/datasets"; *at != '\0';) {
        size_t length = strcspn(at, ":");
        *path = path_format("%.*s/%s/%s", (int)length, at, set->name, file->name);
        if (length > 0 && path_exists(path->chars)) {
            return true;
        }
        at += length + (at[length] == ':');
    }
    return false;
}

typedef struct arrival {
    sample_array *array;
    const published_file *file;
} arrival;

static trga_status verify_arrival(const char *draft, void *user) {
    const arrival *a = user;
    trga_status status = read_verified(a->array, draft, a->file);
    return status == TRGA_ERROR_INVALID
               ? FAIL(TRGA_ERROR_IO, "what arrived does not have the published file's checksum")
               : status;
}

static trga_status fetch(sample_array *array, const char *path, const published_set *set,
                         const published_file *file) {
    file_path url = path_join(variable_or(set->mirror_variable, set->url), file->name);
    trga_status status = download(&(download_request){.url = url.chars,
                                                      .path = path,
                                                      .most_bytes = file->size + GZIP_SLACK,
                                                      .verify = verify_arrival,
                                                      .user = &(arrival){array, file}});
    if (status == TRGA_ERROR_IO) {
        error_set("%s; install the Debian package %s, put the files in %s, or name a mirror in %s",
                  trga_error_message(), set->package, path_folder(path).chars,
                  set->mirror_variable);
    }
    return status;
}

/* A damaged file is replaced only in the cache, which is triga's own. */
static trga_status obtain(sample_array *array, file_path *path, const published_set *set,
                          const published_file *file) {
    if (find_installed(path, set, file)) {
        return read_verified(array, path->chars, file);
    }
    TRY(path_in_cache(path, path_join(set->name, file->name).chars));
    if (path_exists(path->chars)) {
        trga_status status = read_verified(array, path->chars, file);
        if (status != TRGA_ERROR_INVALID) {
            return status;
        }
        log_line(TRGA_LOG_WARNING, "%s is damaged, and will be replaced", path->chars);
    }
    return fetch(array, path->chars, set, file);
}

static trga_status open_split(trga_dataset **data, const published_set *set,
                              const published_split *split, const trga_dataset_options *options,
                              const class_list *classes) {
    array_pair pair = {.images.count = 0};
    trga_status status = obtain(&pair.labels, &pair.labels_path, set, &split->labels);
    if (status == TRGA_OK) {
        status = obtain(&pair.images, &pair.images_path, set, &split->images);
    }
    if (status == TRGA_OK) {
        status = array_source_create(data, set->name, &pair, options, *classes);
    }
    array_pair_release(&pair);
    return status;
}

trga_status published_open(trga_dataset **training, trga_dataset **validation,
                           const published_set *set, const trga_dataset_options *options,
                           const class_list *classes) {
    if (classes->names == NULL && (classes->count == 0 || classes->count == set->classes.count)) {
        classes = &set->classes;
    }
    TRY(open_split(training, set, &set->train, options, classes));
    return validation != NULL ? open_split(validation, set, &set->test, options, classes) : TRGA_OK;
}
