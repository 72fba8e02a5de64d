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

trga_task given_task(const settings *flags) {
    return given(&flags->task) ? (trga_task)(flags->task.integer + 1) : TRGA_TASK_INFER;
}

trga_task weights_task(const trga_weights *weights) {
    return task_member(trga_weights_metadata(weights, "triga.config"));
}

trga_task data_task(const trga_dataset *data) {
    return task_member(trga_dataset_preprocessing(data));
}

trga_task model_task(const trga_model *model) {
    return task_member(trga_model_metadata(model, "triga.config"));
}

bool model_reads_text(const trga_model *model) {
    trga_shape shape = trga_model_input(model, 0)->shape;
    return shape.rank > 1 && shape.dims[1] == TRGA_SEQUENCE;
}
