/* Finds the splits and classes in an index's names, which read [WRAPPER/...][SPLIT/]CLASS/.../FILE.
 */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/utf8.h"
#include "data/readers/image_source.h"

static const char *name_at(const image_part *part, int64_t index) {
    return part->entries[index].name + part->skip;
}

/* Of the name's first folder, with its slash, or 0 if it is in none. */
static size_t folder_length(const char *name) {
    const char *slash = strchr(name, '/');
    return slash != NULL ? (size_t)(slash - name) + 1 : 0;
}

/* The part below the first folder of entry `first`, which is the first in that folder. */
static image_part folder_at(const image_part *part, int64_t first) {
    const char *name = name_at(part, first);
    size_t length = folder_length(name);
    int64_t end = first + 1;
    while (end < part->count && strncmp(name_at(part, end), name, length) == 0) {
        end++;
    }
    return (image_part){part->index, part->entries + first, end - first, part->skip + length};
}

static int64_t count_in_folders(const image_part *part) {
    int64_t count = 0;
    for (int64_t i = 0; i < part->count; i++) {
        count += folder_length(name_at(part, i)) > 0;
    }
    return count;
}

/* Leaves out the images that are in no folder, and so have no class. */
static void drop_loose(image_part *part) {
    int64_t loose = part->count - count_in_folders(part);
    if (loose == 0) {
        return;
    }
    log_line(TRGA_LOG_WARNING, "%s: left out %" PRId64 " image%s in no class's folder",
             image_part_path(part).chars, loose, loose == 1 ? "" : "s");
    int64_t kept = 0;
    for (int64_t i = 0; i < part->count; i++) {
        if (folder_length(name_at(part, i)) > 0) {
            part->entries[kept++] = part->entries[i];
        }
    }
    part->count = kept;
}

static bool names_a_class(const char *name, const class_list *classes) {
    size_t length = folder_length(name) - 1;
    for (int64_t i = 0; classes->names != NULL && i < classes->count; i++) {
        if (strncmp(classes->names[i], name, length) == 0 && classes->names[i][length] == '\0') {
            return true;
        }
    }
    return false;
}

/* Goes down through folders that hold all the others. Some image of the part is in a folder. */
static void unwrap(image_part *part, const class_list *classes) {
    for (;;) {
        drop_loose(part);
        image_part inner = folder_at(part, 0);
        if (inner.count < part->count || count_in_folders(&inner) == 0 ||
            names_a_class(name_at(part, 0), classes)) {
            return;
        }
        *part = inner;
    }
}

/* A class may be called "train" or "test", so a folder is a split only if it has folders of its
 * own, and is beside another that is named as one. False if there are no splits. */
static bool find_splits(image_part splits[SPLIT_COUNT], const image_part *whole) {
    int named = 0;
    bool found = false;
    for (int64_t at = 0; at < whole->count;) {
        image_part folder = folder_at(whole, at);
        data_split split = split_named(name_at(whole, at), folder.skip - whole->skip - 1);
        named += split != SPLIT_NONE;
        if (split != SPLIT_NONE && splits[split].count == 0) {
            splits[split] = folder;
            found |= count_in_folders(&folder) > 0;
        }
        at += folder.count;
    }
    return found && named > 1;
}

static trga_status choose_parts(image_part *training, image_part *validation,
                                const class_list *classes) {
    image_part splits[SPLIT_COUNT] = {{0}};
    unwrap(training, classes);
    if (!find_splits(splits, training)) {
        return TRGA_OK;
    }
    image_part *chosen[] = {training, validation};
    int count = 0;
    for (int split = SPLIT_TRAIN; split < SPLIT_COUNT && count < COUNT_OF(chosen); split++) {
        if (count_in_folders(&splits[split]) > 0) {
            *chosen[count++] = splits[split];
        } else if (splits[split].count > 0 && split == SPLIT_TRAIN) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s has images but no class folders; put each class's images in a folder "
                        "of its name",
                        image_part_path(&splits[split]).chars);
        } else if (splits[split].count > 0) {
            log_line(TRGA_LOG_WARNING, "%s has no class folders, and is not used",
                     image_part_path(&splits[split]).chars);
        }
    }
    if (splits[SPLIT_TRAIN].count == 0) {
        log_line(TRGA_LOG_INFO, "%s is used as the whole dataset, as there is no train folder",
                 image_part_path(training).chars);
        validation->count = 0;
    }
    unwrap(training, classes);
    return TRGA_OK;
}

/* The folders' names, in order, unless the classes have names already. */
static trga_status name_classes(class_list *classes, const image_part *part, arena *memory) {
    if (classes->names != NULL) {
        return TRGA_OK;
    }
    const char **names = NULL;
    int count = 0;
    for (int64_t at = 0; at < part->count; at += folder_at(part, at).count) {
        const char **slot = ARENA_APPEND(memory, names, count);
        size_t length = folder_length(name_at(part, at));
        char *name = arena_copy(memory, name_at(part, at), length, 1);
        if (slot == NULL || name == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        name[length - 1] = '\0';
        *slot = name;
        if (!utf8_is_valid(name)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: the name of class folder %d is not UTF-8; rename it",
                        image_part_path(part).chars, count);
        }
    }
    if (count < 2 || (classes->count != 0 && classes->count != count)) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "%s has %d class folder%s, where there must be %s%" PRId64 "; add the others, or "
            "name every class in label order with --classes",
            image_part_path(part).chars, count, count == 1 ? "" : "s",
            classes->count == 0 ? "at least " : "", classes->count == 0 ? 2 : classes->count);
    }
    *classes = (class_list){.count = count, .names = names};
    return TRGA_OK;
}

static trga_status open_index(trga_dataset **training, trga_dataset **validation,
                              image_index *index, const trga_dataset_options *options,
                              class_list classes) {
    image_part train = {index, index->entries, index->count, 0};
    image_part held_out = {0};
    if (index->count == 0) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "%s holds no dataset; triga looks for class folders of JPEG or PNG images%s",
            index->root,
            path_is_folder(index->root)
                ? ", tar archives of them, CIFAR's binary batches, x.npy with y.npy, or IDX "
                  "files named like train-images-idx3-ubyte"
                : " in an archive, so unpack it if it holds another format");
    }
    if (count_in_folders(&train) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has images but no class folders; put each class's images in a folder of "
                    "its name, or name the folder above",
                    index->root);
    }
    TRY(choose_parts(&train, &held_out, &classes));
    TRY(name_classes(&classes, &train, &index->memory));
    TRY(options->skip_bad ? image_part_drop_bad(&train) : TRGA_OK);

    preprocessing p;
    trga_shape shape = image_part_shape(&train);
    TRY(preprocessing_create(&p, options, NULL, &shape, &index->memory));
    TRY(image_source_create(training, &train, &p, &classes));
    if (validation == NULL || held_out.count == 0) {
        return TRGA_OK;
    }
    unwrap(&held_out, &classes);
    TRY(options->skip_bad ? image_part_drop_bad(&held_out) : TRGA_OK);
    return image_source_create(validation, &held_out, &p, &classes);
}

trga_status image_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes) {
    image_index *index = NULL;
    TRY(image_index_create(&index, path));
    trga_status status = open_index(training, validation, index, options, *classes);
    image_index_release(index);
    return status;
}
