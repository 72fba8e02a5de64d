/* Saves a model's parameters and metadata. */
#include "formats/model_file.h"

#include <math.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "runtime/company.h"

static trga_status put_class_names(json_t *metadata, const trga_model *model) {
    json_t *names = json_array();
    trga_status status = TRGA_OK;
    for (int64_t i = 0; i < trga_model_class_count(model) && status == TRGA_OK; i++) {
        if (json_array_append_new(names, json_string(model->class_names[i])) != 0) {
            status = json_not_made("class name", model->class_names[i]);
        }
    }
    char *text = NULL;
    if (status == TRGA_OK) {
        status = json_print(&text, names, JSON_COMPACT);
    }
    if (status == TRGA_OK) {
        status = json_put(metadata, MODEL_KEY_CLASS_NAMES, json_string(text));
    }
    memory_free(text);
    json_decref(names);
    return status;
}

trga_status model_file_metadata(json_t *metadata, const trga_model *model) {
    for (int i = 0; i < model->metadata_count; i++) {
        TRY(json_put(metadata, model->metadata[i].key, json_string(model->metadata[i].text)));
    }
    const char *quantized = quantization_name(model->definition->quantization);
    TRY(quantized != NULL ? json_put(metadata, METADATA_QUANTIZATION, json_string(quantized))
                          : TRGA_OK);
    TRY(json_put(metadata, MODEL_KEY_VERSION, json_sprintf("%d", MODEL_FORMAT_VERSION)));
    (void)json_object_del(metadata, MODEL_KEY_CLASS_NAMES);
    return model->class_names != NULL ? put_class_names(metadata, model) : TRGA_OK;
}

typedef struct saving {
    trga_model *model;
    trga_tensor_info *tensors;
} saving;

static trga_status check_fits_fp16(const float *data, const trga_tensor_info *info) {
    const float rounds_to_infinity = 65520;
    for (int64_t i = 0, count = shape_elements(&info->shape); i < count; i++) {
        if (isfinite(data[i]) && fabsf(data[i]) >= rounds_to_infinity) {
            return FAIL(TRGA_ERROR_INVALID, "%s has %g, which is too large for fp16; use bf16",
                        info->name, data[i]);
        }
    }
    return TRGA_OK;
}

static trga_status fetch_parameter(void *data, int index, void *user) {
    const saving *s = user;
    const trga_tensor_info *info = &s->tensors[index];
    if (info->dtype == TRGA_F32) {
        return model_read_parameter(s->model, index, data);
    }
    float *whole = NULL;
    TRY(ALLOCATE(whole, shape_elements(&info->shape)));
    trga_status status = model_read_parameter(s->model, index, whole);
    if (status == TRGA_OK && info->dtype == TRGA_F16) {
        status = check_fits_fp16(whole, info);
    }
    dtype_convert(data, info->dtype, whole, TRGA_F32, shape_elements(&info->shape));
    memory_free(whole);
    return status;
}

/* The other processes of a divided model bring their parts of each tensor that is written. */
static trga_status contribute(trga_model *model) {
    const definition *d = model->definition;
    for (int i = 0; partition_divides(model->partition) && i < d->parameter_count; i++) {
        float *whole = NULL;
        TRY(ALLOCATE(whole, shape_elements(&d->parameters[i].info.shape)));
        trga_status status = model_read_parameter(model, i, whole);
        memory_free(whole);
        TRY(status);
    }
    return TRGA_OK;
}

static trga_status write_file(trga_model *model, const char *path, trga_dtype dtype) {
    TRY(model_materialize(model));
    int count = model->definition->parameter_count;
    trga_tensor_info *tensors = NULL;
    TRY(ALLOCATE(tensors, count));
    for (int i = 0; i < count; i++) {
        tensors[i] = model->definition->parameters[i].info;
        tensors[i].dtype = tensors[i].dtype == TRGA_F32 ? dtype : tensors[i].dtype;
    }
    json_t *metadata = json_object();
    trga_status status = model_file_metadata(metadata, model);
    if (status == TRGA_OK) {
        status = json_put(metadata, "format", json_string("pt")); /* transformers insists on it */
    }
    if (status == TRGA_OK) {
        status = safetensors_write(path, tensors, count, metadata, fetch_parameter,
                                   &(saving){model, tensors});
    }
    json_decref(metadata);
    memory_free(tensors);
    return status;
}

trga_status model_file_save(trga_model *model, const char *path, trga_dtype dtype) {
    trga_status own = company_leads(model) ? write_file(model, path, dtype) : contribute(model);
    return company_settle(model, own, "the saving of a model");
}

trga_status trga_model_save(trga_model *model, const char *path) {
    REQUIRE(model);
    REQUIRE(path);
    return model_file_save(model, path, TRGA_F32);
}
