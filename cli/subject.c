/* Opens a subject's model, and sizes it by its data or its weights. */
#include "subject.h"

#include <inttypes.h>
#include <string.h>

#include "files.h"
#include "precision.h"
#include "setup.h"
#include "subject_text.h"

static bool reopen(subject *opened) {
    trga_model_free(opened->model);
    opened->is_stand_in = false;
    return open_model(&opened->model, opened->name, &opened->options);
}

/* The model as it is before any data: with its own head, and the plain loss. */
static bool open_unsized(subject *opened) {
    trga_model_options options = opened->options;
    options.replace_head = false;
    options.label_smoothing = 0;
    trga_model_free(opened->model);
    opened->is_stand_in = false;
    return open_model(&opened->model, opened->name, &options);
}

static bool open_stand_in(subject *opened) {
    output_mute(true);
    trga_status status = trga_model_open(&opened->model, opened->name, NULL);
    output_mute(false);
    opened->is_stand_in = true;
    return succeeded(status);
}

bool subject_begin(subject *opened, settings *flags, const char *name, trga_model_options options) {
    options.config = flags->model_config.text;
    *opened = (subject){.name = name, .options = options};
    if (!precision_resolve(flags) ||
        !(is_builtin_model(name) ? open_stand_in(opened) : open_unsized(opened)) ||
        (given(&flags->weights) && !open_weights(&opened->weights, flags->weights.text))) {
        return false;
    }
    if (!model_reads_text(opened->model)) {
        return subject_refuse_text_flags(opened, flags);
    }
    return subject_open_given_tokenizer(opened, flags) &&
           (!(opened->is_stand_in || opened->tokenizer != NULL) || open_unsized(opened)) &&
           subject_settle_text(opened, flags);
}

/* Whether opening the model again with these options would give the same one. */
static bool is_sized(const trga_model *model, const trga_model_options *options) {
    if (options->class_weights != NULL || options->label_smoothing != 0) {
        return false;
    }
    if (is_language_task(options->task) || is_language_task(model_task(model))) {
        return options->task == model_task(model);
    }
    trga_shape batch = trga_model_input(model, 0)->shape;
    const trga_shape *sample = &options->input_shape;
    bool same_input =
        batch.rank == sample->rank + 1 &&
        memcmp(batch.dims + 1, sample->dims, (size_t)sample->rank * sizeof(int64_t)) == 0;
    return (same_input || model_reads_text(model)) &&
           trga_model_class_count(model) ==
               (options->task == TRGA_TASK_REGRESSION ? 0 : options->outputs);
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
static bool check_head(const trga_model *model, const trga_weights *weights, const char *path) {
    int64_t theirs = head_size(weights, model);
    trga_task their_task = weights_task(weights);
    trga_task task = model_task(model);
    if (is_language_task(task) || is_language_task(their_task)) {
        return their_task == TRGA_TASK_INFER || their_task == task ||
               REFUSE("%s has a head for another task; train it on this data first", path);
    }
    int64_t ours = trga_model_output(model, 0)->shape.dims[1];
    return theirs == 0 || theirs == ours ||
           REFUSE(
               "%s has %s, but %s are needed; name all its classes with --classes, or train it on "
               "this data first",
               path, text_plural(theirs, "output"), text_count(ours));
}

/* Weights bring their tokenizer, which must not displace the one that reads the data. */
static bool load_weights(subject *opened, const char *path) {
    const char *tokenizer = text_copy(trga_model_metadata(opened->model, TOKENIZER_KEY));
    return (opened->options.replace_head || check_head(opened->model, opened->weights, path)) &&
           succeeded(trga_model_load(opened->model, path)) &&
           (tokenizer == NULL ||
            succeeded(trga_model_set_metadata(opened->model, TOKENIZER_KEY, tokenizer)));
}

bool subject_place_model(subject *opened, const settings *flags) {
    if (!place_model(opened->model, flags) ||
        (given(&flags->weights) && !load_weights(opened, flags->weights.text))) {
        return false;
    }
    if (precision_is_int8(flags) &&
        !names_int8(trga_model_metadata(opened->model, QUANTIZATION_KEY))) {
        return REFUSE(NOT_INT8);
    }
    subject_warn_of_new_positions(opened);
    return true;
}

bool subject_size_model(subject *opened) {
    return succeeded(trga_model_options_for(&opened->options, opened->data)) &&
           ((!opened->is_stand_in && is_sized(opened->model, &opened->options)) || reopen(opened));
}

/* A file that triga saved records its model's sizes. Any other tells only its head's. */
static void size_from_weights(subject *opened) {
    const trga_weights *weights = opened->weights;
    trga_model_options *options = &opened->options;
    json_t *config = parse_json(trga_weights_metadata(weights, "triga.config"));
    const json_t *dims = opened->tokenizer == NULL ? json_object_get(config, "input_shape") : NULL;
    trga_shape *shape = &options->input_shape;
    for (; shape->rank < TRGA_MAX_RANK && (size_t)shape->rank < json_array_size(dims);
         shape->rank++) {
        shape->dims[shape->rank] = json_integer_value(json_array_get(dims, (size_t)shape->rank));
    }
    json_decref(config);
    options->task = weights_task(weights);
    bool language = is_language_task(options->task) || is_language_task(model_task(opened->model));
    options->outputs = language ? 0 : head_size(weights, opened->model);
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

void warn_of_random_weights(const char *name) {
    print_warning("%s has random weights; give --weights, or a run, for trained ones", name);
}

/* Leaves the options of a built-in model as --weights needs them. */
static bool size_alone(subject *opened) {
    if (opened->is_stand_in && !open_unsized(opened)) {
        return false;
    }
    if (opened->weights != NULL) {
        size_from_weights(opened);
    } else {
        warn_of_random_weights(opened->name);
    }
    return true;
}

bool subject_open_alone(subject *opened, settings *flags, const char *name) {
    if (!subject_begin(opened, flags, name, (trga_model_options)TRGA_INIT(trga_model_options))) {
        return false;
    }
    bool builtin = is_builtin_model(name);
    bool ready = (!builtin || size_alone(opened)) && choose_image_size(opened, flags) &&
                 (!builtin || reopen(opened)) && subject_place_model(opened, flags);
    if (ready) {
        mention_gpus(opened->model, flags);
    }
    return ready;
}

void subject_free(subject *opened) {
    trga_weights_free(opened->weights);
    trga_tokenizer_free(opened->tokenizer);
    trga_model_free(opened->model);
    trga_dataset_free(opened->data);
    trga_dataset_free(opened->held_out);
}
