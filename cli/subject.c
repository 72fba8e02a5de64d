/* Opens a model and its data so that they fit each other. */
#include "subject.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "files.h"
#include "setup.h"

/* The choices of --task are in the order of the library's enum, after TRGA_TASK_INFER. */
static const flag reading_table[] = {
    CLASSES_FLAG,
    FLAG("target", target, TEXT, "COLUMN", "the column of a table to predict"),
    FLAG("task", task, CHOICE, "classification|regression", "by default inferred from the target"),
    FLAG("image-size", image_size, COUNT, "N", "the side of the square that the model sees"),
    FLAG("val-resize", val_resize, COUNT, "N",
         "without augmentation, the short side before the centre is cropped"),
    SKIP_BAD_FLAG,
};

const flag_group reading_flags = FLAG_GROUP("Reading the data", reading_table);

/* ---- How samples are read ------------------------------------------------------------------- */

static json_t *parse_json(const char *text) {
    return text == NULL ? NULL : json_loads(text, 0, NULL);
}

bool preprocessing_is(const char *preprocessing, const char *kind) {
    json_t *object = parse_json(preprocessing);
    const char *own = json_string_value(json_object_get(object, "kind"));
    bool same = own != NULL && strcmp(own, kind) == 0;
    json_decref(object);
    return same;
}

double preprocessing_number(const char *preprocessing, const char *key, double otherwise) {
    json_t *object = parse_json(preprocessing);
    const json_t *member = json_object_get(object, key);
    double number = json_is_number(member) ? json_number_value(member) : otherwise;
    json_decref(object);
    return number;
}

static const char *lasting(const char *text) {
    return text == NULL ? NULL : text_of("%s", text);
}

static reading reading_of_model(const trga_model *model) {
    int64_t count = trga_model_class_count(model);
    const char **names = allocate_lasting((size_t)count, sizeof *names);
    for (int64_t i = 0; i < count; i++) {
        names[i] = lasting(trga_model_class_name(model, i));
    }
    return (reading){lasting(trga_model_metadata(model, "triga.preprocessing")),
                     names[0] != NULL ? names : NULL, count};
}

static reading reading_of_weights(const trga_weights *weights) {
    json_t *list = parse_json(trga_weights_metadata(weights, "triga.class_names"));
    size_t count = json_array_size(list);
    const char **names = allocate_lasting(count, sizeof *names);
    bool named = count > 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = lasting(json_string_value(json_array_get(list, i)));
        named = named && names[i] != NULL;
    }
    json_decref(list);
    return (reading){lasting(trga_weights_metadata(weights, "triga.preprocessing")),
                     named ? names : NULL, named ? (int64_t)count : 0};
}

/* Borrows from the data. */
static reading reading_of_data(const trga_dataset *data) {
    int64_t count = trga_dataset_class_count(data);
    const char **names = allocate_lasting((size_t)count, sizeof *names);
    for (int64_t i = 0; i < count; i++) {
        names[i] = trga_dataset_class_name(data, i);
    }
    return (reading){trga_dataset_preprocessing(data), names[0] != NULL ? names : NULL, count};
}

static trga_dataset_options options_to_read(reading how, const settings *flags) {
    trga_dataset_options options = TRGA_INIT(trga_dataset_options);
    options.preprocessing = how.preprocessing;
    options.class_names = how.class_names;
    options.class_count = how.class_count;
    options.skip_bad = flags->skip_bad.integer;
    return options;
}

/* ---- The data ------------------------------------------------------------------------------- */

/* Leaves the subject as it was after a failure. */
static trga_status read_data(subject *opened, const settings *flags, bool with_held_out,
                             bool learned_classes) {
    reading own_classes = {.preprocessing = opened->learned.preprocessing};
    trga_dataset_options options =
        options_to_read(learned_classes ? opened->learned : own_classes, flags);
    options.classes_path = flags->classes.text;
    options.image_size = (int)flags->image_size.integer;
    options.val_resize = (int)flags->val_resize.integer;
    options.augment = (trga_augment)flags->augment.integer;
    options.task = given(&flags->task) ? (trga_task)(flags->task.integer + 1) : TRGA_TASK_INFER;
    options.target = flags->target.text;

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

static bool read_with_classes(subject *opened, const settings *flags, bool with_held_out) {
    bool learned = opened->learned.class_count > 0 && flags->classes.text == NULL;
    if (!learned || !opened->options.replace_head) {
        return succeeded(read_data(opened, flags, with_held_out, learned));
    }
    /* What was learned of the classes is kept if it fits; otherwise the data has its own. */
    if (read_data(opened, flags, with_held_out, false) != TRGA_OK) {
        const char *message = lasting(trga_error_message());
        return read_data(opened, flags, with_held_out, true) == TRGA_OK || REFUSE("%s", message);
    }
    if (may_renumber(opened->data, &opened->learned)) {
        (void)read_data(opened, flags, with_held_out, true);
    }
    return true;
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
    if (!read_with_classes(opened, flags, with_held_out)) {
        return false;
    }
    const char *preprocessing = trga_dataset_preprocessing(opened->data);
    if (strcmp(opened->name, "lenet") == 0 && opened->learned.preprocessing == NULL &&
        preprocessing_is(preprocessing, "image")) {
        opened->learned.preprocessing = without_normalization(preprocessing);
        if (!read_with_classes(opened, flags, with_held_out)) {
            return false;
        }
    }
    warn_of_other_classes(opened, flags);
    return true;
}

bool subject_open_validation(subject *opened, bool *took_part, const settings *flags) {
    trga_dataset_options options = options_to_read(reading_of_data(opened->data), flags);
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

/* ---- The model ------------------------------------------------------------------------------ */

bool subject_begin(subject *opened, const settings *flags, const char *name,
                   trga_model_options options) {
    options.config = flags->model_config.text;
    *opened = (subject){.name = name, .options = options};
    if (!is_builtin_model(name)) {
        options.replace_head = false;
        if (!open_model(&opened->model, name, &options)) {
            return false;
        }
        opened->learned = reading_of_model(opened->model);
    }
    if (given(&flags->weights)) {
        trga_weights *weights = NULL;
        if (!open_weights(&weights, flags->weights.text)) {
            return false;
        }
        reading learned = reading_of_weights(weights);
        trga_weights_free(weights);
        if (opened->model == NULL || learned.preprocessing != NULL) {
            opened->learned = learned;
        }
    }
    return true;
}

static void size_from_data(trga_model_options *options, const trga_dataset *data) {
    options->outputs = trga_dataset_class_count(data);
    const trga_field *field = NULL;
    for (int i = 0; (field = trga_dataset_field(data, i)) != NULL; i++) {
        if (!field->is_target) {
            options->input_shape = field->shape;
        } else if (trga_dataset_class_count(data) == 0) {
            options->task = TRGA_TASK_REGRESSION;
            options->outputs = count_elements(field->shape);
        }
    }
}

/* Whether opening the model again with these options would give the same one. */
static bool is_sized(const trga_model *model, const trga_model_options *options) {
    trga_shape batch = trga_model_input(model, 0)->shape;
    const trga_shape *sample = &options->input_shape;
    return options->class_weights == NULL &&
           trga_model_class_count(model) ==
               (options->task == TRGA_TASK_REGRESSION ? 0 : options->outputs) &&
           batch.rank == sample->rank + 1 &&
           memcmp(batch.dims + 1, sample->dims, (size_t)sample->rank * sizeof(int64_t)) == 0;
}

/* The length of the file's tensor for the model's last parameter, which is its head's bias; or 0.
 */
static int64_t head_size(const trga_weights *weights, const trga_model *model) {
    const char *bias = "";
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        bias = trga_model_parameter(model, i)->name;
    }
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = trga_weights_tensor(weights, i)) != NULL; i++) {
        size_t length = strlen(tensor->name);
        if (length >= strlen(bias) && strcmp(tensor->name + length - strlen(bias), bias) == 0) {
            return count_elements(tensor->shape); /* with or without a prefix such as "module." */
        }
    }
    return 0;
}

/* The library would keep the model's untrained head, which only training can make up for. */
static bool check_head(const trga_model *model, const char *path) {
    trga_weights *weights = NULL;
    if (!open_weights(&weights, path)) {
        return false;
    }
    int64_t theirs = head_size(weights, model);
    int64_t ours = trga_model_output(model, 0)->shape.dims[1];
    trga_weights_free(weights);
    return theirs == 0 || theirs == ours ||
           REFUSE(
               "%s has %s, but %s are needed; name all its classes with --classes, or train it on "
               "this data first",
               path, text_plural(theirs, "output"), text_count(ours));
}

static bool place_and_load(subject *opened, const settings *flags) {
    const char *path = flags->weights.text;
    return place_model(opened->model, flags) &&
           (path == NULL || ((opened->options.replace_head || check_head(opened->model, path)) &&
                             succeeded(trga_model_load(opened->model, path))));
}

bool subject_finish_model(subject *opened, const settings *flags) {
    size_from_data(&opened->options, opened->data);
    if (opened->model == NULL || !is_sized(opened->model, &opened->options)) {
        trga_model_free(opened->model);
        if (!open_model(&opened->model, opened->name, &opened->options)) {
            return false;
        }
    }
    return place_and_load(opened, flags);
}

/* A file that triga saved records its model's sizes. Any other tells only its head's. */
static void size_from_weights(trga_model_options *options, const trga_weights *weights,
                              const trga_model *model) {
    json_t *config = parse_json(trga_weights_metadata(weights, "triga.config"));
    const json_t *dims = json_object_get(config, "input_shape");
    const char *task = json_string_value(json_object_get(config, "task"));
    trga_shape *shape = &options->input_shape;
    for (; shape->rank < TRGA_MAX_RANK && (size_t)shape->rank < json_array_size(dims);
         shape->rank++) {
        shape->dims[shape->rank] = json_integer_value(json_array_get(dims, (size_t)shape->rank));
    }
    options->task =
        task != NULL && strcmp(task, "regression") == 0 ? TRGA_TASK_REGRESSION : TRGA_TASK_INFER;
    options->outputs = head_size(weights, model);
    json_decref(config);
}

/* Weights from elsewhere do not say what size of image they were trained on. */
static bool choose_image_size(subject *opened, const settings *flags) {
    trga_shape *shape = &opened->options.input_shape;
    trga_shape usual = trga_model_input(opened->model, 0)->shape;
    if (!is_builtin_model(opened->name) || shape->rank != 0 || usual.rank != 4) {
        return !given(&flags->image_size) ||
               REFUSE("--image-size does nothing here, where the model's input is known; drop it");
    }
    int64_t side = given(&flags->image_size) ? flags->image_size.integer : usual.dims[2];
    if (!given(&flags->image_size) && given(&flags->weights)) {
        print_warning("%s does not record its input, so images are read at %" PRId64
                      " pixels; give --image-size if it was trained on another",
                      flags->weights.text, side);
    }
    *shape = TRGA_SHAPE(usual.dims[1], side, side);
    return true;
}

bool subject_open_alone(subject *opened, const settings *flags, const char *name) {
    *opened = (subject){.name = name, .options = TRGA_INIT(trga_model_options)};
    opened->options.config = flags->model_config.text;
    if (!open_model(&opened->model, name, &opened->options)) {
        return false;
    }
    if (is_builtin_model(name) && !given(&flags->weights)) {
        print_warning("%s has random weights; give --weights, or a run, for trained ones", name);
    } else if (is_builtin_model(name)) {
        trga_weights *weights = NULL;
        if (!open_weights(&weights, flags->weights.text)) {
            return false;
        }
        size_from_weights(&opened->options, weights, opened->model);
        trga_weights_free(weights);
    }
    if (!choose_image_size(opened, flags)) {
        return false;
    }
    if (is_builtin_model(name)) {
        trga_model_free(opened->model);
        if (!open_model(&opened->model, name, &opened->options)) {
            return false;
        }
    }
    return place_and_load(opened, flags);
}

void subject_free(subject *opened) {
    trga_model_free(opened->model);
    trga_dataset_free(opened->data);
    trga_dataset_free(opened->held_out);
}

const char *subject_architecture(const subject *opened) {
    const char *saved =
        opened->model == NULL ? NULL : trga_model_metadata(opened->model, "triga.architecture");
    return saved != NULL ? saved : opened->name;
}

double subject_rmse(const subject *opened, double loss) {
    return sqrt(loss) *
           preprocessing_number(trga_dataset_preprocessing(opened->data), "target_std", 1);
}
