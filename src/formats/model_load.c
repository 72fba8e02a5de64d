/* Loads a file's tensors and metadata into a model: all or none. */
#include "formats/model_file.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "formats/model_match.h"
#include "runtime/model.h"

/* ---- Metadata ------------------------------------------------------------------------------- */

static trga_status set_class_names(trga_model *model, const json_t *list, arena *scratch) {
    int64_t count = trga_model_class_count(model);
    if (count == 0) {
        return TRGA_OK;
    }
    if ((int64_t)json_array_size(list) != count) {
        return FAIL(TRGA_ERROR_INVALID, "it names %zu classes, and the model has %" PRId64,
                    json_array_size(list), count);
    }
    const char **names = arena_allocate(scratch, (size_t)count, sizeof *names);
    if (names == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t i = 0; i < count; i++) {
        names[i] = json_string_value(json_array_get(list, (size_t)i));
        if (names[i] == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "the name of class %" PRId64 " is not text", i);
        }
    }
    return model_set_class_names(model, names);
}

static trga_status adopt_class_names(trga_model *model, const trga_weights *file, arena *scratch) {
    const char *text = trga_weights_metadata(file, MODEL_KEY_CLASS_NAMES);
    if (text == NULL) {
        return TRGA_OK;
    }
    json_t *list = NULL;
    trga_status status = json_parse(&list, JSON_ARRAY, text, strlen(text), MODEL_KEY_CLASS_NAMES);
    if (status == TRGA_OK) {
        status = set_class_names(model, list, scratch);
    }
    json_decref(list);
    if (status != TRGA_OK) {
        error_prefix("%s", file->path.chars);
    }
    return status;
}

/* Other keys describe the file, or an architecture, and the model has its own. */
static bool travels_with_weights(const char *key, bool other_task) {
    static const char *const others[] = {
        "format",         MODEL_KEY_VERSION,     MODEL_KEY_ARCHITECTURE,
        MODEL_KEY_CONFIG, MODEL_KEY_CLASS_NAMES, METADATA_QUANTIZATION};
    for (int i = 0; i < COUNT_OF(others); i++) {
        if (strcmp(key, others[i]) == 0) {
            return false;
        }
    }
    return !other_task || strcmp(key, MODEL_KEY_PREPROCESSING) != 0;
}

/* Images for a model of another size are cropped to that size, with the same margin in proportion.
 */
static trga_status rescale_preprocessing(trga_model *model) {
    const char *saved = trga_model_metadata(model, MODEL_KEY_PREPROCESSING);
    const trga_tensor_info *input = trga_model_input(model, 0);
    if (saved == NULL || input == NULL || input->shape.rank != 4 ||
        input->shape.dims[2] != input->shape.dims[3]) {
        return TRGA_OK;
    }
    json_t *object = NULL;
    const char *kind = "";
    int64_t size = 0;
    int64_t resize = 0;
    int64_t side = input->shape.dims[2];
    char *text = NULL;
    trga_status status = json_decode_if_any(&object, saved);
    if (JSON_TAKE(object, {"kind", .text = &kind}, {"size", .integer = &size},
                  {"resize", .integer = &resize}) &&
        strcmp(kind, "image") == 0 && size > 0 && size != side && resize == (int)resize) {
        (void)json_integer_set(json_object_get(object, "size"), side);
        (void)json_integer_set(json_object_get(object, "resize"), side * resize / size);
        status = json_print(&text, object, JSON_COMPACT);
    }
    if (text != NULL) {
        status = trga_model_set_metadata(model, MODEL_KEY_PREPROCESSING, text);
    }
    memory_free(text);
    json_decref(object);
    return status;
}

/* Builds the model's metadata anew, so that the old array stays intact for the caller to restore.
 */
static trga_status adopt_metadata(trga_model *model, const trga_weights *file, bool other_task) {
    if (trga_weights_metadata(file, MODEL_KEY_VERSION) == NULL &&
        trga_weights_metadata(file, MODEL_KEY_CONFIG) == NULL) {
        return TRGA_OK;
    }
    const metadata_entry *own = model->metadata;
    int own_count = model->metadata_count;
    model->metadata = NULL;
    model->metadata_count = 0;
    for (int i = 0; i < own_count; i++) {
        TRY(trga_model_set_metadata(model, own[i].key, own[i].text));
    }
    for (int i = 0; i < file->key_count; i++) {
        if (travels_with_weights(file->keys[i], other_task)) {
            TRY(trga_model_set_metadata(model, file->keys[i],
                                        trga_weights_metadata(file, file->keys[i])));
        }
    }
    return rescale_preprocessing(model);
}

/* ---- Quantization --------------------------------------------------------------------------- */

/* Gives a model like `model` that is quantized as the file is, or NULL if neither is at all. The
 * file's types say which weights are in float. */
static trga_status twin_for(trga_model **twin, const trga_model *model, const trga_weights *file) {
    const char *name = trga_weights_metadata(file, METADATA_QUANTIZATION);
    quantization kind = QUANTIZATION_NONE;
    *twin = NULL;
    if (!quantization_from_name(&kind, name)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "%s is quantized as \"%.40s\", which triga %s does not know; upgrade triga",
                    file->path.chars, name, TRGA_VERSION);
    }
    if (kind == QUANTIZATION_NONE && model->definition->quantization == QUANTIZATION_NONE) {
        return TRGA_OK;
    }
    if (model->references > 1) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "%s: a quantized model cannot be loaded while there is a trainer; load it first",
            file->path.chars);
    }
    const definition *floats = model_float_definition(model);
    bool *in_float = NULL;
    TRY(ALLOCATE(in_float, floats->parameter_count));
    for (int i = 0; kind != QUANTIZATION_AWARE && i < file->tensor_count; i++) {
        int index = definition_find_parameter(floats, file->tensors[i].info.name);
        if (index >= 0) {
            in_float[index] = file->tensors[i].info.dtype != TRGA_I8;
        }
    }
    trga_status status = model_create_twin(twin, model, kind, in_float);
    memory_free(in_float);
    if (status != TRGA_OK) {
        error_prefix("%s", file->path.chars);
    }
    return status;
}

static void become(trga_model *model, trga_model *twin) {
    trga_model_trim(model);
    model_forget_promise(model);
    model_swap_bodies(model, twin);
}

/* A scale that is not a positive number would give garbage with no error. */
static trga_status check_scales(const float *data, const model_match *m, int index) {
    const definition *d = m->definition;
    const trga_tensor_info *info = &d->parameters[index].info;
    for (int64_t i = 0; d->parameters[index].is_scale && i < shape_elements(&info->shape); i++) {
        if (!(data[i] >= FLT_MIN && data[i] <= FLT_MAX)) {
            return FAIL(TRGA_ERROR_INVALID, "%s: its %s has %g, which is no scale" FILE_IS_DAMAGED,
                        m->file->path.chars, info->name, data[i]);
        }
    }
    return TRGA_OK;
}

/* ---- Loading -------------------------------------------------------------------------------- */

static bool has_tensor(int index, const void *user) {
    const model_match *m = user;
    return !m->parameters[index].kept;
}

static trga_status read_tensor(float *data, int index, const void *user) {
    const model_match *m = user;
    TRY(weights_read(m->file, m->parameters[index].tensor, data, TRGA_F32));
    return check_scales(data, m, index);
}

/* The tensors are left to read. */
static trga_status load(model_match *m, trga_model *model, bool any_head, arena *scratch) {
    const trga_weights *file = m->file;
    TRY(error_restore(&file->config_error));
    TRY(model_match_find(m, any_head && !definition_has_integers(m->definition), scratch));
    TRY(adopt_metadata(model, file, m->other_task));
    return m->notice.chars[0] != '\0' ? TRGA_OK : adopt_class_names(model, file, scratch);
}

static void mention_head(const model_match *m) {
    if (m->notice.chars[0] != '\0') {
        log_line(TRGA_LOG_INFO, "%s: %s", m->file->path.chars, m->notice.chars);
    }
}

trga_status model_file_transfer(trga_model *model, const trga_weights *file) {
    metadata_entry *metadata = model->metadata;
    int metadata_count = model->metadata_count;
    const char **class_names = model->class_names;
    trga_model *twin = NULL;
    TRY(twin_for(&twin, model, file));
    trga_model *taker = twin != NULL ? twin : model;
    arena scratch = {0};
    model_match m = {.definition = taker->definition, .file = file};
    trga_status status = load(&m, model, true, &scratch);
    status = status == TRGA_OK
                 ? model_take_weights(taker, &(weight_source){has_tensor, read_tensor, &m})
                 : status;
    if (status == TRGA_OK && twin != NULL) {
        become(model, twin);
    }
    trga_model_free(twin);
    arena_release(&scratch);
    if (status != TRGA_OK) {
        model->metadata = metadata;
        model->metadata_count = metadata_count;
        model->class_names = class_names;
        return status;
    }
    mention_head(&m);
    return TRGA_OK;
}

typedef struct promise {
    model_match match; /* first, as the source's `user` */
    trga_weights *file;
    arena memory;
} promise;

static void forget(void *user) {
    promise *p = user;
    trga_weights_free(p->file);
    arena_release(&p->memory);
    memory_free(p);
}

trga_status model_file_promise(trga_model *model, trga_weights **file, bool any_head) {
    trga_model *twin = NULL;
    TRY(twin_for(&twin, model, *file));
    if (twin != NULL) {
        become(model, twin);
        trga_model_free(twin);
    }
    promise *p = NULL;
    TRY(ALLOCATE(p, 1));
    p->match = (model_match){.definition = model->definition, .file = *file};
    model->promised = (weight_source){has_tensor, read_tensor, p};
    model->forget = forget;
    TRY(load(&p->match, model, any_head, &p->memory));
    mention_head(&p->match);
    p->file = *file;
    *file = NULL;
    return TRGA_OK;
}
