/* A model's quantization, which is a matter of its definition. */
#include <string.h>

#include "passes/quantize.h"
#include "runtime/model.h"

static const char *const names[] = {[QUANTIZATION_DYNAMIC] = "dynamic",
                                    [QUANTIZATION_STATIC] = "static",
                                    [QUANTIZATION_AWARE] = "aware"};

const char *quantization_name(quantization kind) {
    return names[kind];
}

bool quantization_from_name(quantization *kind, const char *name) {
    *kind = QUANTIZATION_NONE;
    for (int i = QUANTIZATION_DYNAMIC; name != NULL && i < COUNT_OF(names); i++) {
        *kind = strcmp(name, names[i]) == 0 ? (quantization)i : *kind;
    }
    return name == NULL || *kind != QUANTIZATION_NONE;
}

trga_status definition_check_for_integers(const definition *d) {
    return definition_uses(d, TRGA_F16) || definition_uses(d, TRGA_BF16)
               ? FAIL(TRGA_ERROR_UNSUPPORTED, INTEGERS_NEED_FP32)
               : TRGA_OK;
}

/* What has been set since the model was made. */
static trga_status take_settings(definition *d, const definition *present) {
    d->precision = present->precision;
    d->level = present->level;
    d->tf32 = present->tf32;
    d->local_statistics = present->local_statistics;
    for (int i = 0; !definition_has_integers(present) && i < d->parameter_count; i++) {
        int id = d->parameters[i].value;
        d->graph->values[id]->trainable = present->graph->values[id]->trainable;
    }
    d->layer_precisions = present->layer_precisions == NULL
                              ? NULL
                              : arena_copy(&d->graph->arena, present->layer_precisions,
                                           (size_t)d->layer_count, sizeof(trga_dtype));
    definition_place_variables(d);
    return d->layer_precisions != NULL || present->layer_precisions == NULL ? TRGA_OK
                                                                            : TRGA_ERROR_MEMORY;
}

trga_status model_define_quantized(definition **made, const trga_model *model, quantization kind,
                                   const bool *in_float) {
    *made = NULL;
    if (kind == QUANTIZATION_DYNAMIC || kind == QUANTIZATION_STATIC) {
        TRY(definition_check_for_integers(model->definition));
    }
    definition *floats = NULL;
    TRY(definition_clone(&floats, model_float_definition(model)));
    trga_status status = take_settings(floats, model->definition);
    if (status == TRGA_OK && kind == QUANTIZATION_NONE) {
        *made = floats;
        return TRGA_OK;
    }
    status = status == TRGA_OK ? definition_quantize(made, floats, kind, in_float) : status;
    definition_free(floats);
    return status;
}

static trga_status make_twin(trga_model *twin, const trga_model *model, quantization kind,
                             const bool *in_float) {
    twin->seed = model->seed;
    twin->batches_consumed = model->batches_consumed;
    twin->epochs_begun = model->epochs_begun;
    TRY(model_define_quantized(&twin->definition, model, kind, in_float));
    TRY(definition_clone(&twin->floats, model_float_definition(model)));
    TRY(model_place(twin, model->asked.devices, &model->asked.options));
    for (int i = 0; i < model->metadata_count; i++) {
        TRY(trga_model_set_metadata(twin, model->metadata[i].key, model->metadata[i].text));
    }
    return model->class_names != NULL ? model_set_class_names(twin, model->class_names) : TRGA_OK;
}

trga_status model_create_twin(trga_model **made, const trga_model *model, quantization kind,
                              const bool *in_float) {
    TRY(model_allocate(made));
    trga_status status = make_twin(*made, model, kind, in_float);
    if (status != TRGA_OK) {
        trga_model_free(*made);
        *made = NULL;
    }
    return status;
}
