#include "models/hub_files.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "formats/model_file.h"
#include "formats/tokenizer_files.h"
#include "models/transformer.h"

static trga_status put_labels(json_t *config, const trga_model *model, const blueprint *b) {
    bool regresses = b->task == TRGA_TASK_REGRESSION;
    TRY(json_put(config, "problem_type",
                 json_string(regresses ? "regression" : "single_label_classification")));
    TRY(json_put(config, "id2label", json_object()));
    TRY(json_put(config, "label2id", json_object()));
    for (int64_t i = 0; i < b->outputs; i++) {
        short_text number = {""};
        short_text unnamed = {""};
        text_append(number.chars, sizeof number.chars, "%" PRId64, i);
        text_append(unnamed.chars, sizeof unnamed.chars, "LABEL_%" PRId64, i);
        const char *name = trga_model_class_name(model, i);
        name = name != NULL ? name : unnamed.chars;
        TRY(json_put(json_object_get(config, "id2label"), number.chars, json_string(name)));
        TRY(json_put(json_object_get(config, "label2id"), name, json_integer(i)));
    }
    return TRGA_OK;
}

static trga_status describe(json_t *config, const trga_model *model, const blueprint *b) {
    const transformer *t = b->architecture->transformer;
    TRY(json_put(config, "architectures", json_pack("[s]", t->classes[b->task])));
    TRY(json_put(config, "model_type", json_string(t->model_type)));
    TRY(json_put(config, "dtype", json_string("float32")));
    json_t *all = b->settings;
    for (void *at = json_object_iter(all); at != NULL; at = json_object_iter_next(all, at)) {
        TRY(json_put(config, json_object_iter_key(at), json_incref(json_object_iter_value(at))));
    }
    for (int i = 0; i < COUNT_OF(t->tokens) && t->tokens[i].setting != NULL; i++) {
        if (setting_integer(all, t->tokens[i].setting) >= setting_integer(all, "vocab_size")) {
            TRY(json_put(config, t->tokens[i].setting, json_null()));
        }
    }
    return is_language_task(b->task) ? TRGA_OK : put_labels(config, model, b);
}

trga_status hub_files_describe(json_t *config, const trga_model *model) {
    const char *name = trga_model_metadata(model, MODEL_KEY_ARCHITECTURE);
    const char *text = trga_model_metadata(model, MODEL_KEY_CONFIG);
    blueprint b = {.architecture = name != NULL ? architecture_find(name) : NULL};
    if (b.architecture == NULL || b.architecture->transformer == NULL || text == NULL) {
        return TRGA_OK;
    }
    b.settings = json_object();
    trga_status status = blueprint_parse(&b, text);
    if (status == TRGA_OK) {
        status = describe(config, model, &b);
    }
    json_decref(b.settings);
    return status;
}

trga_status hub_files_write_tokenizer(const char *folder, const trga_model *model) {
    const char *document = trga_model_metadata(model, METADATA_TOKENIZER);
    return document != NULL
               ? tokenizer_files_write(folder, document, trga_model_longest_sequence(model))
               : TRGA_OK;
}
