/* Chooses the reader for a name, a file or a folder. */
#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "base/versioned.h"
#include "data/readers/array_source.h"
#include "data/readers/folder_walk.h"
#include "data/readers/image_source.h"
#include "data/readers/named_parts.h"
#include "data/readers/published.h"
#include "data/readers/table_source.h"
#include "data/readers/text_source.h"
#include "formats/csv.h"

#define FORMATS                                                                                    \
    "a folder of class folders, a tar archive of them, a CSV, TSV or JSON Lines file, text, "      \
    "NumPy arrays, CIFAR's binary batches, IDX files, or fashion-mnist"

enum {
    TAKES_IMAGE_OPTIONS = 1,
    TAKES_TARGET = 2,
    TAKES_REGRESSION = 4,
    TAKES_SKIP_BAD = 8,
    TAKES_TEXT_OPTIONS = 16,
    TAKES_TABLE_OPTIONS = TAKES_TARGET | TAKES_REGRESSION | TAKES_SKIP_BAD
};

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

static trga_status open_table(trga_dataset **training, trga_dataset **validation,
                              const char *source, const trga_dataset_options *options,
                              const class_list *classes) {
    return named_parts_open(training, validation, source, options, classes, table_source_open);
}

static trga_status open_text(trga_dataset **training, trga_dataset **validation, const char *source,
                             const trga_dataset_options *options, const class_list *classes) {
    return named_parts_open(training, validation, source, options, classes, text_source_open);
}

/* A .txt file is a table if a target is asked of it, or if it begins as one does. */
static bool is_plain_text(const char *source, const trga_dataset_options *options) {
    if (path_is_folder(source) || !text_file_ends_in(source, PLAIN_TEXT_ENDINGS)) {
        return false;
    }
    return !table_recognizes(source) ||
           (options->target == NULL && options->preprocessing == NULL &&
            !csv_begins_as_table(source, NULL));
}

static bool may_hold_images(const char *source) {
    return path_is_folder(source) || path_ends_in(source, TAR_ENDINGS);
}

/* The first that recognizes a source reads it. */
static const reader readers[] = {
    {"IDX files", TAKES_IMAGE_OPTIONS, is_published, open_published},
    {"a table", TAKES_TABLE_OPTIONS, table_recognizes, open_table},
    {"IDX files", TAKES_IMAGE_OPTIONS | TAKES_REGRESSION, idx_recognizes, idx_source_open},
    {"CIFAR's batches", TAKES_IMAGE_OPTIONS, cifar_recognizes, cifar_source_open},
    {"NumPy arrays", TAKES_IMAGE_OPTIONS | TAKES_REGRESSION, numpy_recognizes, numpy_source_open},
    {"a table", TAKES_TABLE_OPTIONS, holds_training_table, open_table},
    {"images in class folders", TAKES_IMAGE_OPTIONS | TAKES_SKIP_BAD, may_hold_images,
     image_source_open},
};

/* A tokenizer chooses it, whatever the source is named. */
static const reader text_reader = {"text", TAKES_TABLE_OPTIONS | TAKES_TEXT_OPTIONS, NULL,
                                   open_text};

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
        {"--text", options->text != NULL || options->text_pair != NULL, TAKES_TEXT_OPTIONS},
        {"--seq-len", options->seq_len != 0, TAKES_TEXT_OPTIONS},
        {"--task lm", options->task == TRGA_TASK_LM, TAKES_TEXT_OPTIONS},
        {"--task mlm", options->task == TRGA_TASK_MLM, TAKES_TEXT_OPTIONS},
    };
    if ((unsigned)options->task > TRGA_TASK_MLM) {
        return FAIL(TRGA_ERROR_INVALID, "`task` is %d, which is not a trga_task",
                    (int)options->task);
    }
    for (int i = 0; i < COUNT_OF(uses); i++) {
        if (uses[i].is_given && (chosen->takes & uses[i].needs) == 0) {
            return FAIL(TRGA_ERROR_INVALID, "%s is read as %s, where %s has no use; leave it out%s",
                        source, chosen->format, uses[i].flag,
                        uses[i].needs == TAKES_TEXT_OPTIONS ? ", or use a model of text" : "");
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
    if (options->tokenizer != NULL) {
        if (is_published(source)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s is images, but the model is one of text; give it a file of text",
                        source);
        }
        TRY(refuse_unused(&text_reader, source, options));
        return text_reader.open(training, validation, source, options, classes);
    }
    if (is_plain_text(source, options)) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "%s is plain text, which needs a model of text, such as gpt2-tiny, or in C a tokenizer",
            source);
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
    if (o.replace_head || o.weights != NULL || o.augment == TRGA_AUGMENT_USUAL) {
        return FAIL(TRGA_ERROR_INVALID, "`replace_head`, `weights` and TRGA_AUGMENT_USUAL need a "
                                        "model; call trga_dataset_open_for");
    }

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
