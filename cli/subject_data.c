/* Opens a subject's data as its model reads samples, and holds a part of it out. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "files.h"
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

static trga_dataset_options options_to_read(const subject *opened, reading how,
                                            const settings *flags) {
    trga_dataset_options options = TRGA_INIT(trga_dataset_options);
    options.preprocessing = how.preprocessing;
    options.class_names = how.class_names;
    options.class_count = how.class_count;
    options.tokenizer = opened->tokenizer;
    options.skip_bad = flags->skip_bad.integer;
    return options;
}

/* Leaves the subject as it was after a failure. */
static trga_status read_data(subject *opened, const settings *flags, bool with_held_out,
                             bool learned_classes) {
    reading own_classes = {.preprocessing = opened->learned.preprocessing};
    trga_dataset_options options =
        options_to_read(opened, learned_classes ? opened->learned : own_classes, flags);
    options.classes_path = flags->classes.text;
    options.image_size =
        given(&flags->image_size) ? (int)flags->image_size.integer : opened->image_size;
    options.val_resize = (int)flags->val_resize.integer;
    options.augment = (trga_augment)flags->augment.integer;
    options.task = opened->task;
    options.target = flags->target.text;
    if (opened->tokenizer != NULL) {
        options.seq_len = opened->seq_len;
        options.text = opened->text_columns[0];
        options.text_pair = opened->text_columns[1];
    }

    trga_dataset *data = NULL;
    trga_dataset *held_out = NULL;
    expect_download(flags->data.text);
    output_mute(opened->data != NULL); /* its warnings have been given */
    trga_status status =
        trga_dataset_open(&data, with_held_out ? &held_out : NULL, flags->data.text, &options);
    output_mute(false);
    if (status == TRGA_OK) {
        trga_dataset_free(opened->data);
        trga_dataset_free(opened->held_out);
        opened->data = data;
        opened->held_out = held_out;
    }
    return status;
}

static int64_t find_class(const reading *how, const char *name) {
    for (int64_t i = 0; how->class_names != NULL && i < how->class_count; i++) {
        if (strcmp(how->class_names[i], name) == 0) {
            return i;
        }
    }
    return -1;
}

/* Whether the data's classes may be learned ones under other numbers. Where they have no names,
 * their count may be only what the format usually has. */
static bool may_renumber(const trga_dataset *data, const reading *learned) {
    reading own = reading_of_data(data);
    if (own.class_names == NULL) {
        return own.class_count > learned->class_count;
    }
    bool moved = own.class_count != learned->class_count;
    for (int64_t i = 0; i < own.class_count; i++) {
        int64_t place = find_class(learned, own.class_names[i]);
        if (place < 0) {
            return false;
        }
        moved = moved || place != i;
    }
    return moved;
}

/* Returns why the data cannot be read, or NULL. */
static const char *read_with_classes(subject *opened, const settings *flags, bool with_held_out) {
    bool learned = opened->learned.class_count > 0 && flags->classes.text == NULL;
    /* In training, what was learned of the classes is kept only if it fits the data's own. */
    bool may_differ = learned && opened->options.replace_head;
    if (read_data(opened, flags, with_held_out, learned && !may_differ) != TRGA_OK) {
        const char *problem = text_copy(trga_error_message());
        return may_differ && read_data(opened, flags, with_held_out, true) == TRGA_OK ? NULL
                                                                                      : problem;
    }
    if (may_differ && may_renumber(opened->data, &opened->learned)) {
        (void)read_data(opened, flags, with_held_out, true);
    }
    return NULL;
}

/* LeNet takes pixels that are divided by 255 and nothing else. */
static const char *without_normalization(const char *preprocessing) {
    json_t *object = parse_json(preprocessing);
    for (size_t i = 0; i < json_array_size(json_object_get(object, "mean")); i++) {
        (void)json_array_set_new(json_object_get(object, "mean"), i, json_real(0));
        (void)json_array_set_new(json_object_get(object, "std"), i, json_real(1));
    }
    const char *text = text_json(object);
    json_decref(object);
    return text;
}

/* What the data is has come out only by reading it. Returns whether to read it again. */
static bool suit_reading_to_model(subject *opened) {
    reading own = reading_of_data(opened->data);
    if (!is_builtin_model(opened->name) && opened->learned.preprocessing == NULL &&
        preprocessing_is(own.preprocessing, "image")) {
        trga_shape input = trga_model_input(opened->model, 0)->shape;
        opened->image_size =
            input.rank == 4 && input.dims[2] == input.dims[3] && input.dims[2] <= INT16_MAX
                ? (int)input.dims[2]
                : 0;
        return opened->image_size > 0;
    }
    if (strcmp(opened->name, "lenet") == 0 && opened->learned.preprocessing == NULL &&
        preprocessing_is(own.preprocessing, "image")) {
        opened->learned.preprocessing = without_normalization(own.preprocessing);
        return true;
    }
    if (opened->task == TRGA_TASK_INFER && own.task == TRGA_TASK_LM) {
        opened->task = TRGA_TASK_MLM; /* a causal model would have asked for TRGA_TASK_LM */
        return true;
    }
    return false;
}

/* A head of the right size is kept, whatever its rows were trained to mean. */
static void warn_of_other_classes(const subject *opened, const settings *flags) {
    const reading *learned = &opened->learned;
    reading own = reading_of_data(opened->data);
    bool named = learned->class_names != NULL;
    if (own.class_names == NULL || own.class_count != learned->class_count ||
        (!named && flags->classes.text != NULL)) {
        return;
    }
    for (int64_t i = 0; i < own.class_count; i++) {
        const char *before = named ? learned->class_names[i] : text_of("%" PRId64, i);
        if (strcmp(before, own.class_names[i]) != 0) {
            print_warning(
                "the model's class '%s' is taken for the data's '%s', and so on by position; "
                "if that is not meant, give the order with --classes",
                before, own.class_names[i]);
            return;
        }
    }
}

bool subject_open_data(subject *opened, const settings *flags, bool with_held_out) {
    const char *problem = read_with_classes(opened, flags, with_held_out);
    /* Unlike a table's, the weights of a model of text do not depend on the columns that it read.
     */
    if (problem != NULL && opened->tokenizer != NULL && opened->options.replace_head &&
        opened->learned.preprocessing != NULL) {
        print_notice(
            "%s is not laid out as the data that the model learned from, so it is read afresh.",
            flags->data.text);
        opened->learned.preprocessing = NULL;
        problem = read_with_classes(opened, flags, with_held_out);
    }
    if (problem == NULL && suit_reading_to_model(opened)) {
        problem = read_with_classes(opened, flags, with_held_out);
    }
    if (problem != NULL) {
        return REFUSE("%s", problem);
    }
    warn_of_other_classes(opened, flags);
    return true;
}

bool subject_open_validation(subject *opened, bool *took_part, const settings *flags) {
    trga_dataset_options options = options_to_read(opened, reading_of_data(opened->data), flags);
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
