/* Chooses the reader for a name, a file or a folder. */
#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "base/versioned.h"
#include "data/readers/array_source.h"
#include "data/readers/folder_walk.h"
#include "data/readers/image_source.h"
#include "data/readers/published.h"
#include "data/readers/table_source.h"

#define FORMATS                                                                                    \
    "a folder of class folders, a tar archive of them, a CSV or TSV file, NumPy arrays, CIFAR's "  \
    "binary batches, IDX files, or fashion-mnist"

enum { TAKES_IMAGE_OPTIONS = 1, TAKES_TARGET = 2, TAKES_REGRESSION = 4, TAKES_SKIP_BAD = 8 };

typedef struct reader {
    const char *format;
    unsigned takes;
    bool (*recognizes)(const char *source);
    /* On failure it may leave datasets behind, for the caller to free. */
    trga_status (*open)(trga_dataset **training, trga_dataset **validation, const char *source,
                        const trga_dataset_options *options, const class_list *classes);
} reader;

static bool is_published(const char *source) {
    return strcmp(source, fashion_mnist.name) == 0;
}

static trga_status open_published(trga_dataset **training, trga_dataset **validation,
                                  const char *source, const trga_dataset_options *options,
                                  const class_list *classes) {
    (void)source;
    return published_open(training, validation, &fashion_mnist, options, classes);
}

static bool is_table(const char *source) {
    return !path_is_folder(source) && table_recognizes(source);
}

static trga_status open_table(trga_dataset **training, trga_dataset **validation,
                              const char *source, const trga_dataset_options *options,
                              const class_list *classes) {
    (void)validation;
    return table_source_open(training, source, options, classes);
}

static bool may_hold_images(const char *source) {
    return path_is_folder(source) || path_ends_in(source, TAR_ENDINGS);
}

/* The first that recognizes a source reads it. */
static const reader readers[] = {
    {"IDX files", TAKES_IMAGE_OPTIONS, is_published, open_published},
    {"a table", TAKES_TARGET | TAKES_REGRESSION | TAKES_SKIP_BAD, is_table, open_table},
    {"IDX files", TAKES_IMAGE_OPTIONS | TAKES_REGRESSION, idx_recognizes, idx_source_open},
    {"CIFAR's batches", TAKES_IMAGE_OPTIONS, cifar_recognizes, cifar_source_open},
    {"NumPy arrays", TAKES_IMAGE_OPTIONS | TAKES_REGRESSION, numpy_recognizes, numpy_source_open},
    {"images in class folders", TAKES_IMAGE_OPTIONS | TAKES_SKIP_BAD, may_hold_images,
     image_source_open},
};

static trga_status refuse_unused(const reader *chosen, const char *source,
                                 const trga_dataset_options *options) {
    const struct {
        const char *flag;
        bool is_given;
        unsigned needs;
    } uses[] = {
        {"--image-size", options->image_size != 0, TAKES_IMAGE_OPTIONS},
        {"--val-resize", options->val_resize != 0, TAKES_IMAGE_OPTIONS},
        {"--augment", options->augment != TRGA_AUGMENT_NONE, TAKES_IMAGE_OPTIONS},
        {"--target", options->target != NULL, TAKES_TARGET},
        {"--task regression", options->task == TRGA_TASK_REGRESSION, TAKES_REGRESSION},
        {"--skip-bad", options->skip_bad, TAKES_SKIP_BAD},
    };
    if ((unsigned)options->task > TRGA_TASK_REGRESSION) {
        return FAIL(TRGA_ERROR_INVALID, "`task` is %d, which is not a trga_task",
                    (int)options->task);
    }
    for (int i = 0; i < COUNT_OF(uses); i++) {
        if (uses[i].is_given && (chosen->takes & uses[i].needs) == 0) {
            return FAIL(TRGA_ERROR_INVALID, "%s is read as %s, where %s has no use; leave it out",
                        source, chosen->format, uses[i].flag);
        }
    }
    return TRGA_OK;
}

static trga_status open_source(trga_dataset **training, trga_dataset **validation,
                               const char *source, const trga_dataset_options *options,
                               const class_list *classes) {
    if (!is_published(source) && !path_exists(source)) {
        return FAIL(TRGA_ERROR_INVALID, "cannot open the data \"%s\": %s; name " FORMATS, source,
                    text_errno(errno).chars);
    }
    for (const reader *r = readers; r < readers + COUNT_OF(readers); r++) {
        if (r->recognizes(source)) {
            TRY(refuse_unused(r, source, options));
            return r->open(training, validation, source, options, classes);
        }
    }
    return FAIL(TRGA_ERROR_INVALID, "%s is not named as any format of data; name " FORMATS, source);
}

trga_status trga_dataset_open(trga_dataset **training, trga_dataset **validation,
                              const char *source, const trga_dataset_options *options) {
    REQUIRE(training);
    *training = NULL;
    if (validation != NULL) {
        *validation = NULL;
    }
    REQUIRE(source);
    trga_dataset_options o;
    TRY(OPTIONS_READ(&o, options));

    arena memory = {0};
    class_list classes;
    trga_status status = classes_from_options(&classes, &o, &memory);
    if (status == TRGA_OK) {
        status = open_source(training, validation, source, &o, &classes);
    }
    arena_release(&memory);
    if (status != TRGA_OK) {
        trga_dataset_free(*training);
        *training = NULL;
        if (validation != NULL) {
            trga_dataset_free(*validation);
            *validation = NULL;
        }
    }
    return status;
}
