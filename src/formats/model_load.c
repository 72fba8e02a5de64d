/* Matches the tensors of a file to a model's parameters, and loads all or none. */
#include "formats/model_file.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "runtime/model.h"

/* ---- Matching ------------------------------------------------------------------------------- */

/* What one parameter is to become. */
typedef struct staged {
    const stored_tensor *tensor;
    bool kept; /* as it is, though the file has such a tensor */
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

/* The last layer with parameters, or NULL. */
static const trga_layer_info *find_head(const definition *d) {
    for (int i = d->layer_count - 1; i >= 0; i--) {
        if (d->layers[i].parameters > 0) {
            return &d->layers[i];
        }
    }
    return NULL;
}

/* The first dimension of the file's tensor, if the others are the parameter's; else -1. */
static int64_t stored_outputs(const staged *parameters, const definition *d, int index) {
    const stored_tensor *tensor = parameters[index].tensor;
    trga_shape wanted = d->parameters[index].info.shape;
    if (tensor == NULL || tensor->info.shape.rank == 0) {
        return -1;
    }
    wanted.dims[0] = tensor->info.shape.dims[0];
    return shape_equal(&wanted, &tensor->info.shape) ? wanted.dims[0] : -1;
}

/* Marks the head's parameters as kept if the file's differ just in their number of outputs, and
 * there is something else to load. Returns the index of its weight if so, and otherwise -1. */
static int keep_other_head(staged *parameters, const definition *d) {
    const trga_layer_info *head = find_head(d);
    if (head == NULL) {
        return -1;
    }
    const char *dot = head->name[0] != '\0' ? "." : "";
    int weight = definition_find_parameter(d, path_format("%s%sweight", head->name, dot).chars);
    int bias = definition_find_parameter(d, path_format("%s%sbias", head->name, dot).chars);
    int64_t outputs = weight >= 0 ? stored_outputs(parameters, d, weight) : -1;
    if (outputs < 0 || outputs == d->parameters[weight].info.shape.dims[0] ||
        (bias >= 0 && stored_outputs(parameters, d, bias) != outputs) ||
        d->parameter_count == 1 + (bias >= 0)) {
        return -1;
    }
    parameters[weight].kept = true;
    parameters[bias >= 0 ? bias : weight].kept = true;
    return weight;
}

/* Pairs tensors with parameters by name. PyTorch's count of batches has no use with a momentum. */
static void pair(staged *parameters, mismatches *unexpected, const definition *d,
                 const trga_weights *file) {
    for (int i = 0; i < file->tensor_count; i++) {
        const trga_tensor_info *info = &file->tensors[i].info;
        int index = find_parameter(d, info->name);
        if (index >= 0 && parameters[index].tensor == NULL) {
            parameters[index].tensor = &file->tensors[i];
        } else if (fnmatch("*.num_batches_tracked", info->name, 0) != 0 &&
                   strcmp(info->name, "num_batches_tracked") != 0) {
            note(unexpected, info->name, &info->shape, index < 0 ? "" : " (twice)");
        }
    }
}

static trga_status check_fit(const staged *parameters, const mismatches *unexpected,
                             const definition *d, const trga_weights *file) {
    mismatches different = {.count = 0};
    mismatches missing = {.count = 0};
    for (int i = 0; i < d->parameter_count; i++) {
        const trga_tensor_info *wanted = &d->parameters[i].info;
        if (parameters[i].tensor == NULL) {
            note(&missing, wanted->name, &wanted->shape, "");
        } else if (!parameters[i].kept) {
            compare(&different, parameters[i].tensor, &wanted->shape);
        }
    }
    char message[ERROR_MESSAGE_SIZE] = "";
    report(message, "it has", &different);
    report(message, "missing", &missing);
    report(message, "unexpected", unexpected);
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
    int size = 0;
    int resize = 0;
    int64_t side = input->shape.dims[2];
    char *text = NULL;
    trga_status status = TRGA_OK;
    if (json_parse(&object, JSON_OBJECT, saved, strlen(saved), MODEL_KEY_PREPROCESSING) ==
            TRGA_OK &&
        json_unpack(object, "{s:s, s:i, s:i}", "kind", &kind, "size", &size, "resize", &resize) ==
            0 &&
        strcmp(kind, "image") == 0 && size > 0 && size != side) {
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
static trga_status adopt_metadata(trga_model *model, const trga_weights *file) {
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
        if (travels_with_weights(file->keys[i])) {
            TRY(trga_model_set_metadata(model, file->keys[i],
                                        trga_weights_metadata(file, file->keys[i])));
        }
    }
    return rescale_preprocessing(model);
}

/* The whole file is read before the first weight changes. */
static trga_status load(trga_model *model, const trga_weights *file, bool any_head,
                        arena *scratch) {
    const definition *d = model->definition;
    staged *parameters = arena_allocate(scratch, (size_t)d->parameter_count, sizeof *parameters);
    if (parameters == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    mismatches unexpected = {.count = 0};
    TRY(error_restore(&file->config_error));
    pair(parameters, &unexpected, d, file);
    int head = any_head ? keep_other_head(parameters, d) : -1;
    TRY(check_fit(parameters, &unexpected, d, file));
    TRY(adopt_metadata(model, file));
    if (head < 0) {
        TRY(adopt_class_names(model, file, scratch));
    }
    TRY(model_materialize(model));
    for (staged *p = parameters; p < parameters + d->parameter_count; p++) {
        if (!p->kept) {
            p->data = arena_allocate(scratch, (size_t)shape_elements(&p->tensor->info.shape),
                                     sizeof(float));
            TRY(p->data != NULL ? weights_read(file, p->tensor, p->data, TRGA_F32)
                                : TRGA_ERROR_MEMORY);
        }
    }
    for (int i = 0; i < d->parameter_count; i++) {
        TRY(parameters[i].kept ? TRGA_OK : model_write_parameter(model, i, parameters[i].data));
    }
    if (head >= 0) {
        log_line(TRGA_LOG_INFO,
                 "%s: its head, %s, has %" PRId64
                 " outputs, and is replaced by the model's own, with %" PRId64,
                 file->path.chars, find_head(d)->name, stored_outputs(parameters, d, head),
                 d->parameters[head].info.shape.dims[0]);
    }
    return TRGA_OK;
}

static trga_status load_or_restore(trga_model *model, const trga_weights *file, bool any_head) {
    metadata_entry *metadata = model->metadata;
    int metadata_count = model->metadata_count;
    const char **class_names = model->class_names;
    arena scratch = {0};
    trga_status status = load(model, file, any_head, &scratch);
    arena_release(&scratch);
    if (status != TRGA_OK) {
        model->metadata = metadata;
        model->metadata_count = metadata_count;
        model->class_names = class_names;
    }
    return status;
}

trga_status model_file_load(trga_model *model, const trga_weights *file) {
    return load_or_restore(model, file, false);
}

trga_status model_file_transfer(trga_model *model, const trga_weights *file) {
    return load_or_restore(model, file, true);
}

trga_status trga_model_load(trga_model *model, const char *path) {
    REQUIRE(model);
    REQUIRE(path);
    trga_weights *file = NULL;
    TRY(model_file_open(&file, path));
    trga_status status = model_file_transfer(model, file);
    trga_weights_free(file);
    return status;
}
