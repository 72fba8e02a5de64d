/* Pairs NumPy arrays by their names, in an .npz archive or in a folder. A name is made of words, of
 * which one gives its role and one may give its split, as in x_train or val_labels. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "data/readers/array_source.h"
#include "data/readers/folder_walk.h"
#include "data/readers/image_index.h"
#include "formats/archive_file.h"
#include "formats/npy.h"

typedef enum array_role { INPUTS, TARGETS, ROLE_COUNT } array_role;

typedef struct array_name {
    array_role role; /* ROLE_COUNT for none */
    data_split split;
} array_name;

typedef struct array_set {
    const char *path; /* of the archive or the folder */
    bool is_archive;
    const char *only; /* the name of the one file of inputs that counts, or NULL */
    arena memory;
    const char *names[SPLIT_COUNT][ROLE_COUNT];
} array_set;

/* ---- Names ---------------------------------------------------------------------------------- */

static array_role role_named(const char *word, size_t length) {
    static const char *const words[ROLE_COUNT][6] = {
        [INPUTS] = {"x", "images", "image", "inputs", "features", "data"},
        [TARGETS] = {"y", "labels", "label", "targets", "target"}};
    for (array_role role = INPUTS; role < ROLE_COUNT; role++) {
        for (int i = 0; i < COUNT_OF(words[role]) && words[role][i] != NULL; i++) {
            if (strlen(words[role][i]) == length &&
                strncasecmp(word, words[role][i], length) == 0) {
                return role;
            }
        }
    }
    return ROLE_COUNT;
}

/* The last word that is not a split gives the role, so label_names has none. */
static array_name parse_name(const char *name) {
    array_name parsed = {ROLE_COUNT, SPLIT_NONE};
    if (strcmp(name, "arr_0.npy") == 0 || strcmp(name, "arr_1.npy") == 0) {
        return (array_name){name[4] == '0' ? INPUTS : TARGETS, SPLIT_NONE};
    }
    if (path_is_hidden(name) || !path_ends_in(name, ".npy")) {
        return parsed;
    }
    for (size_t length = 0; strcasecmp(name, "npy") != 0; name += length + 1) {
        length = strcspn(name, "-_. ");
        data_split split = split_named(name, length);
        parsed.split = split != SPLIT_NONE ? split : parsed.split;
        parsed.role = split != SPLIT_NONE ? parsed.role : role_named(name, length);
    }
    return parsed;
}

static trga_status note_name(const char *name, void *user) {
    array_set *set = user;
    array_name parsed = parse_name(name);
    if (parsed.role == ROLE_COUNT ||
        (set->only != NULL &&
         (parsed.role == INPUTS ? strcmp(name, set->only) != 0
                                : parsed.split != parse_name(set->only).split))) {
        return TRGA_OK;
    }
    const char **slot = &set->names[parsed.split][parsed.role];
    if (*slot != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "both %s and %s are named as its %s; rename one", *slot,
                    name, parsed.role == INPUTS ? "inputs" : "targets");
    }
    *slot = arena_copy_string(&set->memory, name);
    return *slot != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static trga_status note_member(const archive_member *member, void *set) {
    return note_name(member->name, set);
}

static trga_status note_if_inputs(const char *name, void *found) {
    *(bool *)found |= parse_name(name).role == INPUTS;
    return TRGA_OK;
}

bool numpy_recognizes(const char *path) {
    bool found = false;
    return path_is_folder(path) ? folder_list(path, note_if_inputs, &found) == TRGA_OK && found
                                : path_ends_in(path, ".npy .npz");
}

/* ---- Reading -------------------------------------------------------------------------------- */

typedef struct wanted_member {
    const char *name;
    sample_array *array;
} wanted_member;

static trga_status read_from_member(const void *member, uint64_t offset, void *data, size_t size) {
    (void)offset;
    return archive_member_read(member, data, size);
}

static trga_status read_if_wanted(const archive_member *member, void *user) {
    const wanted_member *wanted = user;
    if (strcmp(member->name, wanted->name) != 0 || wanted->array->contents != NULL) {
        return TRGA_OK;
    }
    TRY(npy_read(wanted->array, &(npy_input){read_from_member, member, member->size}));
    return archive_member_finish(member);
}

static trga_status read_array(sample_array *array, file_path *path, const array_set *set,
                              const char *name) {
    if (!set->is_archive) {
        *path = path_join(set->path, name);
        return npy_read_file(array, path->chars);
    }
    *path = path_format("%s: %s", set->path, name);
    trga_status status =
        archive_visit(set->path, ARCHIVE_KIND_ZIP, read_if_wanted, &(wanted_member){name, array});
    if (status != TRGA_OK) {
        error_prefix("%s", path->chars);
    }
    return status;
}

static trga_status read_pair(array_pair *pair, const array_set *set, data_split split) {
    const char *const *names = set->names[split];
    pair->expects_photographs = true;
    TRY(read_array(&pair->labels, &pair->labels_path, set, names[TARGETS]));
    return read_array(&pair->images, &pair->images_path, set, names[INPUTS]);
}

/* Targets with fractions are values to regress. Others are labels, and the largest is the last. */
static void infer_task(trga_dataset_options *options, class_list *classes, const array_pair *pairs,
                       int count) {
    bool has_fractions = false;
    double largest = 1;
    for (const array_pair *pair = pairs; pair < pairs + count; pair++) {
        for (int64_t i = 0, end = pair->labels.count * shape_elements(&pair->labels.shape); i < end;
             i++) {
            double target = array_element(&pair->labels, i);
            has_fractions |= target > floor(target);
            largest = fmax(largest, target);
        }
    }
    if (classes->count == 0 && options->task == TRGA_TASK_INFER && has_fractions) {
        options->task = TRGA_TASK_REGRESSION;
    }
    if (classes->count == 0 && options->task != TRGA_TASK_REGRESSION) {
        classes->count = (int64_t)fmin(largest + 1, MOST_CLASSES);
    }
}

/* The first two splits that have targets. A test split often has none. */
static trga_status choose_splits(data_split chosen[2], int *count, const array_set *set) {
    static const data_split order[] = {SPLIT_TRAIN, SPLIT_NONE, SPLIT_VAL, SPLIT_TEST};
    for (int i = 0; i < COUNT_OF(order) && *count < 2; i++) {
        const char *const *names = set->names[order[i]];
        if ((names[INPUTS] == NULL && names[TARGETS] == NULL) ||
            (*count > 0 && order[i] == SPLIT_NONE)) {
            continue;
        }
        if (names[INPUTS] != NULL && names[TARGETS] != NULL) {
            chosen[(*count)++] = order[i];
        } else if (*count > 0 && order[i] == SPLIT_TEST && names[TARGETS] == NULL) {
            log_line(TRGA_LOG_WARNING, "%s: %s has no targets, and is not used", set->path,
                     names[INPUTS]);
        } else {
            bool lacks_inputs = names[INPUTS] == NULL;
            return FAIL(TRGA_ERROR_INVALID,
                        "%s has no %s beside it; name the two like x and y, or x_train and y_train",
                        names[lacks_inputs ? TARGETS : INPUTS],
                        lacks_inputs ? "inputs" : "targets");
        }
    }
    if (*count == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "none of its arrays is named as inputs; name them like x and y, or x_train, "
                    "y_train, x_test and y_test");
    }
    return TRGA_OK;
}

static trga_status open_set(trga_dataset **training, trga_dataset **validation, array_set *set,
                            array_pair pairs[2], trga_dataset_options options, class_list classes) {
    data_split splits[2];
    int count = 0;
    trga_status status = set->is_archive
                             ? archive_visit(set->path, ARCHIVE_KIND_ZIP, note_member, set)
                             : folder_list(set->path, note_name, set);
    if (status == TRGA_OK) {
        status = choose_splits(splits, &count, set);
    }
    if (status != TRGA_OK) {
        error_prefix("%s", set->path);
        return status;
    }
    count = validation != NULL && splits[0] <= SPLIT_TRAIN ? count : 1;
    for (int i = 0; i < count; i++) {
        TRY(read_pair(&pairs[i], set, splits[i]));
    }
    infer_task(&options, &classes, pairs, count);
    TRY(array_source_create(training, pairs[0].images_path.chars, &pairs[0], &options, classes));
    if (validation == NULL || count == 1) {
        return TRGA_OK;
    }
    TRY(array_source_create(validation, pairs[1].images_path.chars, &pairs[1], &options, classes));
    return array_sources_check_alike(*training, *validation);
}

trga_status numpy_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes) {
    file_path folder = path_folder(path);
    array_set set = {.path = path, .is_archive = !path_is_folder(path)};
    if (set.is_archive && path_ends_in(path, ".npy")) {
        set = (array_set){.path = folder.chars, .only = path_name(path)};
        if (parse_name(set.only).role != INPUTS) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s is not named as inputs; name it like x.npy or train_images.npy, with "
                        "its targets beside it as y.npy or train_labels.npy",
                        path);
        }
    }
    array_pair pairs[2] = {{.images.count = 0}, {.images.count = 0}};
    trga_status status = open_set(training, validation, &set, pairs, *options, *classes);
    array_pair_release(&pairs[0]);
    array_pair_release(&pairs[1]);
    arena_release(&set.memory);
    return status;
}
