/* Finds IDX files by their names, which read [SET][train-|t10k-|test-](images|labels)[ENDING], as
 * in emnist-digits-test-images-idx3-ubyte.gz. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/numbers.h"
#include "data/readers/array_source.h"
#include "formats/idx.h"

typedef struct idx_name {
    const char *path;
    size_t set_length;  /* of the path, up to the split */
    size_t stem_length; /* up to "images" or "labels" */
    bool is_labels;
    bool is_test;
} idx_name;

typedef struct listing {
    arena memory;
    const char *folder; /* that is being listed */
    idx_name *names;
    int count;
} listing;

/* ---- Names ---------------------------------------------------------------------------------- */

static bool skip_word(const char **text, const char *word) {
    bool is_there = strncasecmp(*text, word, strlen(word)) == 0;
    *text += is_there ? strlen(word) : 0;
    return is_there;
}

static bool is_separator(char c) {
    return c == '-' || c == '.' || c == '_';
}

/* Such as "-idx3-ubyte.gz", ".idx" or nothing; not that of a partial download or another format. */
static bool is_idx_ending(const char *ending) {
    static const char *const words[] = {"idx", "ubyte", "byte",   "short",
                                        "int", "float", "double", "gz"};
    while (*ending != '\0') {
        bool is_known = false;
        if (!is_separator(*ending++)) {
            return false;
        }
        for (int i = 0; i < COUNT_OF(words) && !is_known; i++) {
            is_known = skip_word(&ending, words[i]);
        }
        if (!is_known) {
            return false;
        }
        ending += isdigit((unsigned char)*ending) != 0;
    }
    return true;
}

static void find_split(idx_name *name) {
    static const char *const splits[] = {"train", "t10k", "test"};
    name->set_length = name->stem_length;
    for (int i = 0; i < COUNT_OF(splits); i++) {
        size_t length = strlen(splits[i]);
        if (name->stem_length > length && is_separator(name->path[name->stem_length - 1]) &&
            strncasecmp(name->path + name->stem_length - length - 1, splits[i], length) == 0) {
            name->set_length = name->stem_length - length - 1;
            name->is_test = i > 0;
        }
    }
}

/* Borrows the path. */
static bool parse_name(idx_name *name, const char *path) {
    for (const char *at = path_name(path); *at != '\0'; at++) {
        const char *ending = at;
        bool is_labels = skip_word(&ending, "labels");
        if ((is_labels || skip_word(&ending, "images")) && is_idx_ending(ending)) {
            *name = (idx_name){path, .stem_length = (size_t)(at - path), .is_labels = is_labels};
            find_split(name);
            return true;
        }
    }
    return false;
}

/* ---- Folders -------------------------------------------------------------------------------- */

static trga_status add_if_idx(const char *entry, void *user) {
    listing *found = user;
    file_path path = path_join(found->folder, entry);
    idx_name name;
    if (entry[0] == '.' || !parse_name(&name, path.chars) || path_is_folder(path.chars)) {
        return TRGA_OK;
    }
    name.path = arena_copy_string(&found->memory, path.chars);
    idx_name *slot = ARENA_APPEND(&found->memory, found->names, found->count);
    if (name.path == NULL || slot == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *slot = name;
    return TRGA_OK;
}

static int by_path(const void *a, const void *b) {
    return strcmp(((const idx_name *)a)->path, ((const idx_name *)b)->path);
}

/* Sorted, so that the choice between copies is always the same, and a plain one beats its .gz. */
static trga_status list_folder(listing *found, const char *folder) {
    const char *outer = found->folder;
    found->folder = folder;
    trga_status status = folder_list(folder, add_if_idx, found);
    found->folder = outer;
    if (found->count > 0) {
        qsort(found->names, (size_t)found->count, sizeof *found->names, by_path);
    }
    return status;
}

/* torchvision keeps a set in ROOT/NAME/raw, and people name either folder above that. */
static trga_status list_if_raw(const char *entry, void *user) {
    listing *found = user;
    file_path raw = path_join(found->folder, entry);
    if (strcmp(entry, "raw") != 0) {
        raw = path_join(raw.chars, "raw");
    }
    return path_is_folder(raw.chars) ? list_folder(found, raw.chars) : TRGA_OK;
}

static trga_status list_set(listing *found) {
    TRY(list_folder(found, found->folder));
    return found->count == 0 ? folder_list(found->folder, list_if_raw, found) : TRGA_OK;
}

bool idx_recognizes(const char *path) {
    idx_name name;
    if (!path_is_folder(path)) {
        return parse_name(&name, path);
    }
    listing found = {.folder = path};
    bool has_files = list_set(&found) == TRGA_OK && found.count > 0;
    arena_release(&found.memory);
    return has_files;
}

static bool same_start(const char *a, size_t a_length, const char *b, size_t b_length) {
    return a_length == b_length && strncmp(a, b, a_length) == 0;
}

/* The first images of the training split, or of the test split, of the folder's only set. */
static trga_status choose_images(const idx_name **chosen, const listing *found, bool is_test) {
    const idx_name *first = NULL;
    *chosen = NULL;
    for (int i = 0; i < found->count; i++) {
        const idx_name *name = &found->names[i];
        if (name->is_labels) {
            continue;
        }
        first = first != NULL ? first : name;
        if (!same_start(name->path, name->set_length, first->path, first->set_length)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s holds more than one dataset, such as %s and %s; name one images file",
                        found->folder, first->path, name->path);
        }
        if (*chosen == NULL && name->is_test == is_test) {
            *chosen = name;
        }
    }
    return TRGA_OK;
}

/* ---- Opening -------------------------------------------------------------------------------- */

static trga_status read_pair(array_pair *pair, const listing *found, const idx_name *images) {
    for (int i = 0; i < found->count; i++) {
        const idx_name *name = &found->names[i];
        if (name->is_labels &&
            same_start(name->path, name->stem_length, images->path, images->stem_length)) {
            pair->images_path = path_format("%s", images->path);
            pair->labels_path = path_format("%s", name->path);
            TRY(idx_read(&pair->labels, name->path));
            return idx_read(&pair->images, images->path);
        }
    }
    return FAIL(TRGA_ERROR_INVALID, "%s has no labels; put them beside it as %.*slabels-idx1-ubyte",
                images->path, (int)(images->path + images->stem_length - path_name(images->path)),
                path_name(images->path));
}

static trga_status open_pair(trga_dataset **data, const listing *found, const idx_name *images,
                             const trga_dataset_options *options, const class_list *classes) {
    array_pair pair = {.images.count = 0};
    trga_status status = read_pair(&pair, found, images);
    if (status == TRGA_OK) {
        status = array_source_create(data, images->path, &pair, options, *classes);
    }
    array_pair_release(&pair);
    return status;
}

static trga_status open_folder(trga_dataset **training, trga_dataset **validation, listing *found,
                               const trga_dataset_options *options, const class_list *classes) {
    const idx_name *train = NULL;
    const idx_name *test = NULL;
    TRY(list_set(found));
    TRY(choose_images(&train, found, false));
    TRY(choose_images(&test, found, true));
    for (int i = 0; i < found->count; i++) { /* half a split must not pass for none */
        const idx_name *name = &found->names[i];
        if ((name->is_test ? test : train) == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "%s has no images; put its images file beside it",
                        name->path);
        }
    }
    if (train == NULL && test == NULL) {
        return FAIL(TRGA_ERROR_IO, "%s changed while it was being read; try again", found->folder);
    }
    if (train == NULL) {
        log_line(TRGA_LOG_INFO, "%s has only a test split, which is used as the whole dataset",
                 found->folder);
        return open_pair(training, found, test, options, classes);
    }
    TRY(open_pair(training, found, train, options, classes));
    if (test == NULL || validation == NULL) {
        return TRGA_OK;
    }
    TRY(open_pair(validation, found, test, options, classes));
    return array_sources_check_alike(*training, *validation);
}

static trga_status open_file(trga_dataset **data, listing *found, const char *path,
                             const trga_dataset_options *options, const class_list *classes) {
    idx_name images;
    if (!parse_name(&images, path) || images.is_labels) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is not named as an IDX file of images, such as train-images-idx3-ubyte; "
                    "name such a file, with its labels beside it, or their folder",
                    path);
    }
    file_path folder = path_folder(path);
    TRY(list_folder(found, folder.chars));
    file_path listed = path_join(folder.chars, path_name(path)); /* spelt as its labels are */
    (void)parse_name(&images, listed.chars);
    return open_pair(data, found, &images, options, classes);
}

trga_status idx_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                            const trga_dataset_options *options, const class_list *classes) {
    listing found = {.folder = path};
    trga_status status = path_is_folder(path)
                             ? open_folder(training, validation, &found, options, classes)
                             : open_file(training, &found, path, options, classes);
    arena_release(&found.memory);
    return status;
}
