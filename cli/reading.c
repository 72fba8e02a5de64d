/* Finds how samples are read, in the metadata of models, weights and data. */
#include "reading.h"

#include <string.h>

#include "files.h"

static const char *string_member(const char *object_text, const char *key) {
    json_t *object = parse_json(object_text);
    const char *member = text_copy(json_string_value(json_object_get(object, key)));
    json_decref(object);
    return member;
}

bool preprocessing_is(const char *preprocessing, const char *kind) {
    const char *own = string_member(preprocessing, "kind");
    return own != NULL && strcmp(own, kind) == 0;
}

double preprocessing_number(const char *preprocessing, const char *key, double otherwise) {
    json_t *object = parse_json(preprocessing);
    const json_t *member = json_object_get(object, key);
    double number = json_is_number(member) ? json_number_value(member) : otherwise;
    json_decref(object);
    return number;
}

/* Of a model's config, or of a preprocessing. */
static trga_task task_member(const char *object_text) {
    const char *name = string_member(object_text, "task");
    const char *next = TASK_NAMES;
    for (int task = TRGA_TASK_INFER + 1; name != NULL && *next != '\0'; task++) {
        size_t length = strcspn(next, "|");
        if (length == strlen(name) && strncmp(next, name, length) == 0) {
            return (trga_task)task;
        }
        next += length + (next[length] == '|');
    }
    return TRGA_TASK_INFER;
}

trga_task model_task(const trga_model *model) {
    return task_member(trga_model_metadata(model, "triga.config"));
}

bool model_reads_text(const trga_model *model) {
    trga_shape shape = trga_model_input(model, 0)->shape;
    return shape.rank > 1 && shape.dims[1] == TRGA_SEQUENCE;
}

reading reading_of_model(const trga_model *model) {
    trga_task task = model_task(model);
    int64_t count = is_language_task(task) ? 0 : trga_model_class_count(model);
    const char **names = allocate_lasting((size_t)count, sizeof *names);
    for (int64_t i = 0; i < count; i++) {
        names[i] = text_copy(trga_model_class_name(model, i));
    }
    return (reading){text_copy(trga_model_metadata(model, PREPROCESSING_KEY)),
                     names[0] != NULL ? names : NULL, count, task};
}

reading reading_of_weights(const trga_weights *weights) {
    json_t *list = parse_json(trga_weights_metadata(weights, "triga.class_names"));
    size_t count = json_array_size(list);
    const char **names = allocate_lasting(count, sizeof *names);
    bool named = count > 0;
    for (size_t i = 0; i < count; i++) {
        names[i] = text_copy(json_string_value(json_array_get(list, i)));
        named = named && names[i] != NULL;
    }
    json_decref(list);
    return (reading){text_copy(trga_weights_metadata(weights, PREPROCESSING_KEY)),
                     named ? names : NULL, named ? (int64_t)count : 0,
                     task_member(trga_weights_metadata(weights, "triga.config"))};
}

reading reading_of_data(const trga_dataset *data) {
    int64_t count = trga_dataset_class_count(data);
    const char **names = allocate_lasting((size_t)count, sizeof *names);
    for (int64_t i = 0; i < count; i++) {
        names[i] = trga_dataset_class_name(data, i);
    }
    const char *preprocessing = trga_dataset_preprocessing(data);
    trga_task task = task_member(preprocessing);
    if (!is_language_task(task)) {
        task = count > 0 ? TRGA_TASK_CLASSIFICATION : TRGA_TASK_REGRESSION;
    }
    return (reading){preprocessing, names[0] != NULL ? names : NULL, count, task};
}
