/* Chooses the reader for a name, a file or a folder. */
#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "base/versioned.h"
#include "data/readers/idx_source.h"
#include "data/readers/published.h"

/* On failure a reader may leave datasets behind, for the caller to free. */
static trga_status open_source(trga_dataset **training, trga_dataset **validation,
                               const char *source, const class_list *classes) {
    if (strcmp(source, fashion_mnist.name) == 0) {
        return published_open(training, validation, &fashion_mnist, classes);
    }
    if (!path_exists(source)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "cannot open the data \"%s\": %s; name an IDX file, a folder of them, or %s",
                    source, text_errno(errno).chars, fashion_mnist.name);
    }
    return idx_source_open(training, validation, source, classes);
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
        status = open_source(training, validation, source, &classes);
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
