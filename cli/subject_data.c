/* Opens a subject's data as its model reads samples, and holds a part of it out. */
#include <inttypes.h>
#include <math.h>

#include "setup.h"
#include "subject.h"

static const flag reading_table[] = {
    CLASSES_FLAG,
    FLAG("target", target, TEXT, "COLUMN", "the column of a table to predict"),
    FLAG("task", task, CHOICE, TASK_NAMES,
         "lm predicts each next token, and mlm masked ones; by default inferred from the model and "
         "the data"),
    TEXT_FLAG,
    SEQ_LEN_FLAG,
    TOKENIZER_FLAG,
    FLAG("image-size", image_size, COUNT, "N", "the side of the square that the model sees"),
    FLAG("val-resize", val_resize, COUNT, "N",
         "without augmentation, the short side before the centre is cropped"),
    SKIP_BAD_FLAG,
};

const flag_group reading_flags = FLAG_GROUP("Reading the data", reading_table);

static trga_dataset_options options_to_read(const subject *opened, const settings *flags) {
    trga_dataset_options options = TRGA_INIT(trga_dataset_options);
    options.tokenizer = opened->tokenizer;
    options.skip_bad = flags->skip_bad.integer;
    return options;
}

/* Naming an optimizer leaves the model's own recipe, and its augmentation with it. */
bool subject_open_data(subject *opened, const settings *flags, bool with_held_out) {
    trga_dataset_options options = options_to_read(opened, flags);
    options.replace_head = opened->options.replace_head;
    options.weights = opened->weights;
    options.classes_path = flags->classes.text;
    options.image_size = (int)flags->image_size.integer;
    options.val_resize = (int)flags->val_resize.integer;
    options.augment = options.replace_head && !given(&flags->augment) && !given(&flags->optimizer)
                          ? TRGA_AUGMENT_USUAL
                          : (trga_augment)flags->augment.integer;
    options.task = given_task(flags);
    options.target = flags->target.text;
    options.seq_len = opened->seq_len;
    options.text = opened->text_columns[0];
    options.text_pair = opened->text_columns[1];
    expect_download(flags->data.text);
    return succeeded(trga_dataset_open_for(&opened->data, with_held_out ? &opened->held_out : NULL,
                                           flags->data.text, opened->model, &options));
}

bool subject_open_validation(subject *opened, bool *took_part, const settings *flags) {
    trga_dataset_options options = options_to_read(opened, flags);
    options.preprocessing = trga_dataset_preprocessing(opened->data);
    options.class_count = trga_dataset_class_count(opened->data);
    const char **names = allocate_lasting((size_t)options.class_count, sizeof *names);
    for (int64_t i = 0; i < options.class_count; i++) {
        names[i] = trga_dataset_class_name(opened->data, i);
    }
    options.class_names = names[0] != NULL ? names : NULL;
    trga_dataset *whole = NULL;
    expect_download(flags->val_data.text);
    if (!succeeded(trga_dataset_open(&whole, &opened->held_out, flags->val_data.text, &options))) {
        return false;
    }
    *took_part = opened->held_out != NULL;
    if (*took_part) {
        trga_dataset_free(whole);
    } else {
        opened->held_out = whole;
    }
    return true;
}

const char *subject_fingerprint(const subject *opened) {
    return text_of("%016" PRIx64, trga_dataset_fingerprint(opened->data));
}

trga_status subject_split(subject *opened, double fraction, int64_t seed) {
    trga_dataset *rest = NULL;
    trga_dataset *held_out = NULL;
    trga_status status =
        trga_dataset_split(&rest, &held_out, opened->data, fraction, (uint64_t)seed);
    if (status == TRGA_OK) {
        trga_dataset_free(opened->data);
        trga_dataset_free(opened->held_out);
        opened->data = rest;
        opened->held_out = held_out;
    }
    return status;
}

double subject_rmse(const subject *opened, double loss) {
    const trga_dataset *read = opened->data != NULL ? opened->data : opened->held_out;
    return sqrt(loss) * preprocessing_number(trga_dataset_preprocessing(read), "target_std", 1);
}

int64_t subject_seq_len(const subject *opened) {
    return (int64_t)preprocessing_number(trga_dataset_preprocessing(opened->data), "seq_len", 0);
}
