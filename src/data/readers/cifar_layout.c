/* Finds CIFAR's binary batches under the names that their makers gave them. */
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "data/readers/array_source.h"
#include "formats/cifar.h"

enum { MOST_BATCHES = 5 };

typedef struct cifar_set {
    const char *folder; /* that its archive unpacks to */
    const char *names;  /* the file of its classes */
    const char *test;
    const char *train[MOST_BATCHES];
    int label_bytes;
    int class_count;
} cifar_set;

static const cifar_set sets[] = {
    {"cifar-10-batches-bin",
     "batches.meta.txt",
     "test_batch.bin",
     {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
      "data_batch_5.bin"},
     .label_bytes = 1,
     .class_count = 10},
    {"cifar-100-binary",
     "fine_label_names.txt",
     "test.bin",
     {"train.bin"},
     .label_bytes = 2,
     .class_count = 100},
};

typedef struct batches {
    const cifar_set *set;
    file_path folder;
    file_path train[MOST_BATCHES], test;
    int train_count;
    bool has_test;
} batches;

/* With `only`, no other file of the folder counts. */
static bool find_in(batches *found, const cifar_set *set, file_path folder, const char *only) {
    *found = (batches){.set = set, .folder = folder, .test = path_join(folder.chars, set->test)};
    found->has_test = only != NULL ? strcmp(only, set->test) == 0 : path_exists(found->test.chars);
    for (int i = 0; i < MOST_BATCHES && set->train[i] != NULL; i++) {
        file_path path = path_join(folder.chars, set->train[i]);
        if (only != NULL ? strcmp(only, set->train[i]) == 0 : path_exists(path.chars)) {
            found->train[found->train_count++] = path;
        }
    }
    return found->train_count > 0 || found->has_test;
}

static bool find_batches(batches *found, const char *path) {
    for (const cifar_set *set = sets; set < sets + COUNT_OF(sets); set++) {
        if (path_is_folder(path) ? find_in(found, set, path_format("%s", path), NULL) ||
                                       find_in(found, set, path_join(path, set->folder), NULL)
                                 : find_in(found, set, path_folder(path), path_name(path))) {
            return true;
        }
    }
    return false;
}

bool cifar_recognizes(const char *path) {
    batches found;
    return find_batches(&found, path);
}

static trga_status open_batches(trga_dataset **data, const batches *found, const file_path *paths,
                                int count, const trga_dataset_options *options,
                                const class_list *classes) {
    const file_path *name = count == 1 ? &paths[0] : &found->folder;
    array_pair pair = {*name, *name, .expects_photographs = true};
    trga_status status =
        cifar_read(&pair.images, &pair.labels, paths, count, found->set->label_bytes);
    if (status == TRGA_OK) {
        status = array_source_create(data, name->chars, &pair, options, *classes);
    }
    array_pair_release(&pair);
    return status;
}

static trga_status open_found(trga_dataset **training, trga_dataset **validation,
                              const batches *found, const trga_dataset_options *options,
                              const class_list *classes) {
    if (found->train_count == 0) {
        return open_batches(training, found, &found->test, 1, options, classes);
    }
    TRY(open_batches(training, found, found->train, found->train_count, options, classes));
    return validation != NULL && found->has_test
               ? open_batches(validation, found, &found->test, 1, options, classes)
               : TRGA_OK;
}

trga_status cifar_source_open(trga_dataset **training, trga_dataset **validation, const char *path,
                              const trga_dataset_options *options, const class_list *classes) {
    batches found;
    (void)find_batches(&found, path);
    if (path_is_folder(path) && found.train_count < MOST_BATCHES &&
        found.set->train[found.train_count] != NULL) {
        log_line(TRGA_LOG_WARNING, "%s lacks some of its training batches; using the %s",
                 found.folder.chars,
                 found.train_count > 0 ? "rest" : "test batch as the whole dataset");
    }
    arena memory = {0};
    class_list chosen = *classes;
    chosen.count = chosen.count > 0 ? chosen.count : found.set->class_count;
    file_path names = path_join(found.folder.chars, found.set->names);
    trga_status status = TRGA_OK;
    if (chosen.names == NULL && chosen.count == found.set->class_count &&
        path_exists(names.chars)) {
        status = classes_from_options(&chosen, &(trga_dataset_options){.classes_path = names.chars},
                                      &memory);
    }
    if (status == TRGA_OK) {
        status = open_found(training, validation, &found, options, &chosen);
    }
    arena_release(&memory);
    return status;
}
