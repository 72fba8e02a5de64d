/* What a model says about itself. */
#include <string.h>

#include "base/utf8.h"
#include "runtime/model.h"

#define HAS(model, count, index)                                                                   \
    ((model) != NULL && (index) >= 0 && (index) < (model)->definition->count)

const trga_layer_info *trga_model_layer(const trga_model *model, int index) {
    return HAS(model, layer_count, index) ? &model->definition->layers[index] : NULL;
}

const trga_tensor_info *trga_model_parameter(const trga_model *model, int index) {
    return HAS(model, parameter_count, index) ? &model->definition->parameters[index].info : NULL;
}

const trga_tensor_info *trga_model_input(const trga_model *model, int index) {
    return HAS(model, input_count, index) ? &model->definition->inputs[index].info : NULL;
}

const trga_tensor_info *trga_model_output(const trga_model *model, int index) {
    return HAS(model, output_count, index) ? &model->definition->outputs[index].info : NULL;
}

int64_t trga_model_class_count(const trga_model *model) {
    return model != NULL ? model->definition->class_count : 0;
}

int64_t trga_model_longest_sequence(const trga_model *model) {
    return model != NULL ? model->definition->longest_sequence : 0;
}

const char *trga_model_class_name(const trga_model *model, int64_t index) {
    bool exists = index >= 0 && index < trga_model_class_count(model) && model->class_names != NULL;
    return exists ? model->class_names[index] : NULL;
}

trga_status model_set_class_names(trga_model *model, const char *const *names) {
    int64_t count = trga_model_class_count(model);
    const char **copies = arena_allocate(&model->text, (size_t)count, sizeof(char *));
    bool whole = copies != NULL;
    for (int64_t i = 0; whole && i < count; i++) {
        copies[i] = arena_copy_string(&model->text, names[i]);
        whole = copies[i] != NULL;
    }
    model->class_names = whole ? copies : model->class_names;
    return whole ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static metadata_entry *find_metadata(const trga_model *model, const char *key) {
    for (int i = 0; i < model->metadata_count; i++) {
        if (strcmp(model->metadata[i].key, key) == 0) {
            return &model->metadata[i];
        }
    }
    return NULL;
}

const char *trga_model_metadata(const trga_model *model, const char *key) {
    if (model != NULL && key != NULL && strcmp(key, METADATA_QUANTIZATION) == 0) {
        return quantization_name(model->definition->quantization);
    }
    const metadata_entry *entry = model != NULL && key != NULL ? find_metadata(model, key) : NULL;
    return entry != NULL ? entry->text : NULL;
}

trga_status trga_model_set_metadata(trga_model *model, const char *key, const char *text) {
    REQUIRE(model);
    REQUIRE(key);
    REQUIRE(text);
    if (!utf8_is_valid(key) || !utf8_is_valid(text)) {
        return FAIL(TRGA_ERROR_INVALID, "metadata \"%s\" could not be saved; give it in UTF-8",
                    key);
    }
    if (strcmp(key, METADATA_QUANTIZATION) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "\"%s\" is set by trga_model_quantize alone", key);
    }
    metadata_entry copy = {arena_copy_string(&model->text, key),
                           arena_copy_string(&model->text, text)};
    if (copy.key == NULL || copy.text == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    metadata_entry *entry = find_metadata(model, key);
    entry =
        entry != NULL ? entry : ARENA_APPEND(&model->text, model->metadata, model->metadata_count);
    if (entry == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *entry = copy;
    return TRGA_OK;
}
