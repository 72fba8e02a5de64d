/* Reads what later commands need of a run's config.json. */
#include "past_run.h"

#include <string.h>

#include "files.h"
#include "processes.h"

static const char *lasting_string(const json_t *object, const char *key) {
    return text_copy(json_string_value(json_object_get(object, key)));
}

const char *run_folder(const char *weights) {
    const char *slash = strrchr(weights, '/');
    if (strcmp(slash == NULL ? weights : slash + 1, "model.safetensors") != 0) {
        return weights;
    }
    return slash == NULL ? "." : text_of("%.*s", (int)(slash - weights), weights);
}

bool read_past_run(past_run *run, const char *weights) {
    const char *path = text_of("%s/config.json", run_folder(weights));
    json_t *file = NULL;
    bool shared = share_file(&file, path);
    if (file == NULL) {
        return shared;
    }
    const json_t *flags = json_object_get(file, "triga");
    const json_t *model_config = json_object_get(flags, "model_config");
    *run = (past_run){
        .flags = json_is_object(flags) ? text_json(flags) : NULL,
        .data = lasting_string(flags, "data"),
        .val_data = lasting_string(flags, "val_data"),
        .classes = lasting_string(flags, "classes"),
        .model_config = json_is_object(model_config) ? text_json(model_config) : NULL,
        .val_split = json_number_value(json_object_get(flags, "val_split")),
        .label_smoothing = json_number_value(json_object_get(flags, "label_smoothing")),
        .seed = json_integer_value(json_object_get(flags, "seed")),
        .warmup = json_integer_value(json_object_get(flags, "warmup")),
        .skip_bad = json_is_true(json_object_get(flags, "skip_bad")),
        .class_weights = json_is_string(json_object_get(flags, "class_weights")),
    };
    json_decref(file);
    return true;
}
