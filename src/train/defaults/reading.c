/* Finds how samples are read, in the metadata of models, weights and data. */
#include "train/defaults/reading.h"

#include <inttypes.h>
#include <string.h>

#include "data/dataset.h"
#include "data/readers/text_settings.h"
#include "formats/model_file.h"
#include "models/blueprint.h"

/* A new language model leaves the statistics of letter pairs behind far sooner on short samples. */
enum { NEW_LM_SEQ_LEN = 64 };

/* Metadata that makes no sense says nothing here, and is refused by whatever relies on it. */
static const char *text_member(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

/* Of a model's config, or of a preprocessing. */
static trga_status read_task(trga_task *task, const char *text) {
    json_t *object = NULL;
    TRY(json_decode_if_any(&object, text));
    *task = model_task_from_name(text_member(object, "task"));
    json_decref(object);
    return TRGA_OK;
}

static trga_status read_preprocessing(reading *r, const char *text) {
    json_t *object = NULL;
    TRY(json_decode_if_any(&object, text));
    const char *kind = text_member(object, "kind");
    r->preprocessing = text;
    r->kind = strcmp(kind, "image") == 0   ? SAMPLES_IMAGES
              : strcmp(kind, "table") == 0 ? SAMPLES_TABLE
                                           : SAMPLES_OTHER;
    r->image_size = json_integer_value(json_object_get(object, "size"));
    r->seq_len = json_integer_value(json_object_get(object, "seq_len"));
    json_decref(object);
    return TRGA_OK;
}

static trga_status reading_of_model(reading *r, const trga_model *model) {
    TRY(model_task(&r->task, model));
    r->class_count = is_language_task(r->task) ? 0 : trga_model_class_count(model);
    r->class_names = r->class_count > 0 ? model->class_names : NULL;
    return read_preprocessing(r, trga_model_metadata(model, MODEL_KEY_PREPROCESSING));
}

static trga_status copy_class_names(reading *r, const json_t *list, arena *memory) {
    size_t count = json_array_size(list);
    const char **names = arena_allocate(memory, count, sizeof *names);
    TRY(names != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    for (size_t i = 0; i < count; i++) {
        if (!json_is_string(json_array_get(list, i))) {
            return TRGA_OK;
        }
        names[i] = arena_copy_string(memory, json_string_value(json_array_get(list, i)));
        TRY(names[i] != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    r->class_names = count > 0 ? names : NULL;
    r->class_count = (int64_t)count;
    return TRGA_OK;
}

static trga_status reading_of_weights(reading *r, const trga_weights *weights, arena *memory) {
    json_t *list = NULL;
    TRY(json_decode_if_any(&list, trga_weights_metadata(weights, MODEL_KEY_CLASS_NAMES)));
    trga_status status = copy_class_names(r, list, memory);
    json_decref(list);
    TRY(status);
    TRY(read_task(&r->task, trga_weights_metadata(weights, MODEL_KEY_CONFIG)));
    return read_preprocessing(r, trga_weights_metadata(weights, MODEL_KEY_PREPROCESSING));
}

trga_status reading_learned(reading *learned, const trga_model *model, const trga_weights *weights,
                            arena *memory) {
    *learned = (reading){0};
    if (weights != NULL &&
        (model_is_new(model) || trga_weights_metadata(weights, MODEL_KEY_PREPROCESSING) != NULL)) {
        return reading_of_weights(learned, weights, memory);
    }
    return model_is_new(model) ? TRGA_OK : reading_of_model(learned, model);
}

trga_status reading_of_data(reading *own, const trga_dataset *data) {
    *own = (reading){.class_names = data->class_names, .class_count = data->class_count};
    TRY(read_task(&own->task, data->preprocessing));
    if (!is_language_task(own->task)) {
        own->task = own->class_count > 0 ? TRGA_TASK_CLASSIFICATION : TRGA_TASK_REGRESSION;
    }
    return read_preprocessing(own, data->preprocessing);
}

bool model_reads_text(const trga_model *model) {
    const trga_tensor_info *first = trga_model_input(model, 0);
    return first != NULL && first->shape.rank > 1 && first->shape.dims[1] == TRGA_SEQUENCE;
}

const char *model_architecture(const trga_model *model) {
    const char *name = trga_model_metadata(model, MODEL_KEY_ARCHITECTURE);
    return name != NULL ? name : "";
}

trga_status model_task(trga_task *task, const trga_model *model) {
    return read_task(task, trga_model_metadata(model, MODEL_KEY_CONFIG));
}

trga_status choose_seq_len(int64_t *seq_len, int64_t given, const trga_model *model,
                           const trga_weights *weights, const reading *learned) {
    int64_t positions = trga_model_longest_sequence(model);
    if (positions > 0 && given > positions) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--seq-len %" PRId64 " is more than the %" PRId64
                    " positions that the model has; give at most that",
                    given, positions);
    }
    trga_task task = TRGA_TASK_INFER;
    TRY(model_task(&task, model));
    bool is_new_lm = model_is_new(model) && weights == NULL && task == TRGA_TASK_LM;
    int64_t usual = learned->seq_len > 0 ? learned->seq_len
                    : is_new_lm          ? NEW_LM_SEQ_LEN
                                         : USUAL_SEQ_LEN;
    *seq_len = given != 0 ? given : positions > 0 ? min_i64(usual, positions) : usual;
    return TRGA_OK;
}
