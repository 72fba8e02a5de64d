/* Finds a file of weights, matches its tensors to a model's parameters, and loads all or none. */
#include "formats/model_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "runtime/model.h"

trga_status trga_weights_open(trga_weights **weights, const char *path) {
    REQUIRE(weights);
    *weights = NULL;
    REQUIRE(path);
    if (!path_is_folder(path)) {
        return safetensors_open(weights, path);
    }
    file_path model = path_join(path, RUN_MODEL_FILE);
    if (path_exists(model.chars)) {
        return safetensors_open(weights, model.chars);
    }
    file_path replaced = path_join(path, RUN_REPLACED_MODEL_FILE);
    if (path_exists(replaced.chars)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: its run has not saved a model; that of the run before it is %s", path,
                    replaced.chars);
    }
    return FAIL(TRGA_ERROR_INVALID,
                "%s holds no " RUN_MODEL_FILE "; name a finished run's folder, or a file", path);
}

static trga_status check_version(const trga_weights *file) {
    const char *text = trga_weights_metadata(file, MODEL_KEY_VERSION);
    if (text == NULL) {
        return TRGA_OK;
    }
    if (text[0] < '1' || text[strspn(text, "0123456789")] != '\0') {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s: its format version is \"%.40s\"; the file is damaged, so fetch it again",
                    file->path.chars, text);
    }
    if (strtoll(text, NULL, 10) > MODEL_FORMAT_VERSION) {
        return FAIL(
            TRGA_ERROR_UNSUPPORTED,
            "%s has format version %.40s, and triga %s reads up to version %d; upgrade triga",
            file->path.chars, text, TRGA_VERSION, MODEL_FORMAT_VERSION);
    }
    return TRGA_OK;
}

trga_status model_file_open(trga_weights **file, const char *path) {
    TRY(trga_weights_open(file, path));
    trga_status status = check_version(*file);
    if (status != TRGA_OK) {
        trga_weights_free(*file);
        *file = NULL;
    }
    return status;
}

/* ---- Matching ------------------------------------------------------------------------------- */

/* What one parameter is to become. */
typedef struct staged {
    const stored_tensor *tensor;
    float *data;
} staged;

/* The first few mismatches of one kind, so that every kind has room in the message. */
typedef struct mismatches {
    char text[280];
    int listed;
    int count;
} mismatches;

static void note(mismatches *list, const char *name, const trga_shape *shape, const char *detail) {
    char item[sizeof list->text] = "";
    text_append(item, sizeof item, "%s%.120s %s%s", list->count > 0 ? ", " : "", name,
                shape_text(shape).chars, detail);
    if (list->listed == list->count++ && strlen(list->text) + strlen(item) < sizeof list->text) {
        text_append(list->text, sizeof list->text, "%s", item);
        list->listed++;
    }
}

static void report(char *message, const char *heading, const mismatches *list) {
    if (list->count > 0) {
        text_append(message, ERROR_MESSAGE_SIZE, "%s %s", heading, list->text);
        if (list->count > list->listed) {
            text_append(message, ERROR_MESSAGE_SIZE, " and %d more", list->count - list->listed);
        }
        text_append(message, ERROR_MESSAGE_SIZE, "; ");
    }
}

/* DistributedDataParallel and torch.compile each put a prefix on every name, in either order. */
static const char *unwrap(const char *name) {
    static const char *const wrappers[] = {"module.", "_orig_mod."};
    for (int i = 0; i < COUNT_OF(wrappers); i++) {
        if (strncmp(name, wrappers[i], strlen(wrappers[i])) == 0) {
            return name + strlen(wrappers[i]);
        }
    }
    return NULL;
}

static int find_parameter(const definition *d, const char *name) {
    int index = -1;
    for (; name != NULL && index < 0; name = unwrap(name)) {
        index = definition_find_parameter(d, name);
    }
    return index;
}

static void compare(mismatches *list, const stored_tensor *tensor, const trga_shape *wanted) {
    char detail[sizeof(short_text)] = "";
    if (!shape_equal(&tensor->info.shape, wanted)) {
        text_append(detail, sizeof detail, " where the model has %s", shape_text(wanted).chars);
    } else if (!dtype_is_float(tensor->info.dtype)) {
        text_append(detail, sizeof detail, " as %s, not F32, F16, BF16 or F64", tensor->dtype_name);
    } else {
        return;
    }
    note(list, tensor->info.name, &tensor->info.shape, detail);
}

static trga_status match(staged *parameters, const definition *d, const trga_weights *file) {
    mismatches different = {.count = 0};
    mismatches missing = {.count = 0};
    mismatches unexpected = {.count = 0};
    for (int i = 0; i < file->tensor_count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        int index = find_parameter(d, tensor->info.name);
        if (index < 0 || parameters[index].tensor != NULL) {
            note(&unexpected, tensor->info.name, &tensor->info.shape, index < 0 ? "" : " (twice)");
        } else {
            parameters[index].tensor = tensor;
            compare(&different, tensor, &d->parameters[index].info.shape);
        }
    }
    for (int i = 0; i < d->parameter_count; i++) {
        if (parameters[i].tensor == NULL) {
            note(&missing, d->parameters[i].info.name, &d->parameters[i].info.shape, "");
        }
    }
    char message[ERROR_MESSAGE_SIZE] = "";
    report(message, "it has", &different);
    report(message, "missing", &missing);
    report(message, "unexpected", &unexpected);
    if (message[0] != '\0') {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s does not fit the model: %suse the model and sizes that it was saved from",
                    file->path.chars, message);
    }
    return TRGA_OK;
}

/* ---- Loading -------------------------------------------------------------------------------- */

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
static bool travels_with_weights(const char *key) {
    static const char *const others[] = {"format", MODEL_KEY_VERSION, MODEL_KEY_ARCHITECTURE,
                                         MODEL_KEY_CONFIG, MODEL_KEY_CLASS_NAMES};
    for (int i = 0; i < COUNT_OF(others); i++) {
        if (strcmp(key, others[i]) == 0) {
            return false;
        }
    }
    return true;
}

/* Builds the model's metadata anew, so that the old array stays intact for the caller to restore.
 */
static trga_status adopt_metadata(trga_model *model, const trga_weights *file, arena *scratch) {
    if (trga_weights_metadata(file, MODEL_KEY_VERSION) == NULL) {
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
        if (travels_with_weights(file->keys[i])) {
            TRY(trga_model_set_metadata(model, file->keys[i],
                                        trga_weights_metadata(file, file->keys[i])));
        }
    }
    return adopt_class_names(model, file, scratch);
}

/* The whole file is read before the first weight changes. */
static trga_status load(trga_model *model, const trga_weights *file, arena *scratch) {
    const definition *d = model->definition;
    staged *parameters = arena_allocate(scratch, (size_t)d->parameter_count, sizeof *parameters);
    if (parameters == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    TRY(match(parameters, d, file));
    TRY(adopt_metadata(model, file, scratch));
    TRY(model_materialize(model));
    for (staged *p = parameters; p < parameters + d->parameter_count; p++) {
        p->data =
            arena_allocate(scratch, (size_t)shape_elements(&p->tensor->info.shape), sizeof(float));
        TRY(p->data != NULL ? safetensors_read(file, p->tensor, p->data, TRGA_F32)
                            : TRGA_ERROR_MEMORY);
    }
    for (int i = 0; i < d->parameter_count; i++) {
        TRY(model_write_parameter(model, i, parameters[i].data));
    }
    return TRGA_OK;
}

trga_status model_file_load(trga_model *model, const trga_weights *file) {
    metadata_entry *metadata = model->metadata;
    int metadata_count = model->metadata_count;
    const char **class_names = model->class_names;
    arena scratch = {0};
    trga_status status = load(model, file, &scratch);
    arena_release(&scratch);
    if (status != TRGA_OK) {
        model->metadata = metadata;
        model->metadata_count = metadata_count;
        model->class_names = class_names;
    }
    return status;
}

trga_status trga_model_load(trga_model *model, const char *path) {
    REQUIRE(model);
    REQUIRE(path);
    trga_weights *file = NULL;
    TRY(model_file_open(&file, path));
    trga_status status = model_file_load(model, file);
    trga_weights_free(file);
    return status;
}
