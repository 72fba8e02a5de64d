#include "formats/model_file.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

static const char *const task_names[] = {
    [TRGA_TASK_INFER] = "unknown",
    [TRGA_TASK_CLASSIFICATION] = "classification",
    [TRGA_TASK_REGRESSION] = "regression",
    [TRGA_TASK_LM] = "lm",
    [TRGA_TASK_MLM] = "mlm",
};

const char *model_task_name(trga_task task) {
    return task_names[(unsigned)task <= TRGA_TASK_MLM ? task : TRGA_TASK_INFER];
}

trga_task model_task_from_name(const char *name) {
    for (int i = 0; i < COUNT_OF(task_names); i++) {
        if (strcmp(name, task_names[i]) == 0) {
            return (trga_task)i;
        }
    }
    return TRGA_TASK_INFER;
}

static trga_status check_version(const trga_weights *file) {
    const char *text = trga_weights_metadata(file, MODEL_KEY_VERSION);
    if (text == NULL) {
        return TRGA_OK;
    }
    if (text[0] < '1' || text[strspn(text, "0123456789")] != '\0') {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: its format version is \"%.40s\"; the file is damaged, so fetch it again",
                    file->path.chars, text);
    }
    if (strtoll(text, NULL, 10) > MODEL_FORMAT_VERSION) {
        return FAIL(
            TRGA_ERROR_UNSUPPORTED,
            "%s has format version %.40s, and triga %s reads up to version %d; upgrade triga",
            file->path.chars, text, TRGA_VERSION, MODEL_FORMAT_VERSION);
    }
    return TRGA_OK;
}

trga_status model_file_open(trga_weights **file, const char *path) {
    TRY(trga_weights_open(file, path));
    trga_status status = check_version(*file);
    if (status != TRGA_OK) {
        trga_weights_free(*file);
        *file = NULL;
    }
    return status;
}
