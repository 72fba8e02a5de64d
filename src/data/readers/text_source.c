#include "data/readers/text_source.h"

#include "base/file.h"
#include "data/readers/table_source.h"

/* A .txt file is plain text, unless columns or labels are asked of it. */
static bool is_labelled(const char *path, const text_settings *s) {
    if (s->task != TRGA_TASK_INFER) {
        return !task_is_language(s->task);
    }
    return text_file_ends_in(path, TABLE_ENDINGS) || s->target != NULL || s->texts[0] != NULL;
}

static trga_status open_by_task(trga_dataset **data, const char *path, text_settings s,
                                const trga_dataset_options *options, const class_list *classes) {
    if (is_labelled(path, &s)) {
        if (!table_recognizes(path)) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s is not a table, which labelled text must be; name a CSV, TSV or JSON "
                        "Lines file, or a folder with such a file named train, or train a language "
                        "model with --task lm or mlm",
                        path);
        }
        return labelled_text_open(data, path, s, options, classes);
    }
    const char *unused = s.target != NULL     ? "--target"
                         : s.texts[1] != NULL ? "a second column of text"
                         : classes->count > 0 ? "--classes"
                                              : NULL;
    if (unused != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s is read for a language model, where %s has no use; leave it out", path,
                    unused);
    }
    s.task = s.task == TRGA_TASK_INFER ? TRGA_TASK_LM : s.task;
    return running_text_open(data, path, s, options);
}

trga_status text_source_open(trga_dataset **data, const char *path,
                             const trga_dataset_options *options, const class_list *classes) {
    text_settings settings;
    trga_status status = text_settings_read(&settings, options);
    if (status == TRGA_OK) {
        status = open_by_task(data, path, settings, options, classes);
    }
    text_settings_release(&settings);
    return status;
}
