#include "formats/model_match.h"

#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "formats/tensor_names.h"

/* ---- Reporting ------------------------------------------------------------------------------ */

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

static void compare(mismatches *list, const stored_tensor *tensor, const trga_tensor_info *wanted) {
    char detail[sizeof(short_text)] = "";
    if (!shape_equal(&tensor->info.shape, &wanted->shape)) {
        text_append(detail, sizeof detail, " where the model has %s",
                    shape_text(&wanted->shape).chars);
    } else if (!dtype_is_float(tensor->info.dtype) && tensor->info.dtype != wanted->dtype) {
        text_append(detail, sizeof detail, " as %s, not F32, F16, BF16 or F64", tensor->dtype_name);
    } else {
        return;
    }
    note(list, tensor->info.name, &tensor->info.shape, detail);
}

static trga_status check_fit(const match *parameters, const mismatches *unexpected,
                             const definition *d, const trga_weights *file) {
    mismatches different = {.count = 0};
    mismatches missing = {.count = 0};
    for (int i = 0; i < d->parameter_count; i++) {
        const trga_tensor_info *wanted = &d->parameters[i].info;
        if (parameters[i].kept) {
            continue;
        }
        if (parameters[i].tensor == NULL) {
            note(&missing, wanted->name, &wanted->shape, "");
        } else {
            compare(&different, parameters[i].tensor, wanted);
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

/* ---- Heads ---------------------------------------------------------------------------------- */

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
static int64_t stored_outputs(const match *parameters, const definition *d, int index) {
    const stored_tensor *tensor = parameters[index].tensor;
    trga_shape wanted = d->parameters[index].info.shape;
    if (tensor == NULL || tensor->info.shape.rank == 0) {
        return -1;
    }
    wanted.dims[0] = tensor->info.shape.dims[0];
    return shape_equal(&wanted, &tensor->info.shape) ? wanted.dims[0] : -1;
}

/* Keeps the last layer if the file's differs just in its number of outputs, and there is something
 * else to load. */
static void keep_resized_head(model_match *m) {
    const definition *d = m->definition;
    const trga_layer_info *head = find_head(d);
    if (head == NULL) {
        return;
    }
    const char *dot = head->name[0] != '\0' ? "." : "";
    int weight = definition_find_parameter(d, path_format("%s%sweight", head->name, dot).chars);
    int bias = definition_find_parameter(d, path_format("%s%sbias", head->name, dot).chars);
    int64_t outputs = weight >= 0 ? stored_outputs(m->parameters, d, weight) : -1;
    if (outputs < 0 || outputs == d->parameters[weight].info.shape.dims[0] ||
        (bias >= 0 && stored_outputs(m->parameters, d, bias) != outputs) ||
        d->parameter_count == 1 + (bias >= 0)) {
        return;
    }
    m->parameters[weight].kept = true;
    m->parameters[bias >= 0 ? bias : weight].kept = true;
    text_append(m->notice.chars, sizeof m->notice.chars,
                "its head, %s, has %" PRId64
                " outputs, and is replaced by the model's own, with %" PRId64,
                head->name, outputs, d->parameters[weight].info.shape.dims[0]);
}

/* Counts the model's parameters in one of the family's heads, or just those that have a tensor. */
static int count_in_head(const model_match *m, const naming *n, const char *head, bool paired) {
    int count = 0;
    for (int i = 0; i < m->definition->parameter_count; i++) {
        count += naming_head(n, m->definition->parameters[i].info.name) == head &&
                 (!paired || m->parameters[i].tensor != NULL);
    }
    return count;
}

/* Keeps the heads of which the file has nothing. */
static void keep_absent_heads(model_match *m, const naming *n) {
    for (const char *const *head = n->heads; *head != NULL; head++) {
        if (count_in_head(m, n, *head, false) == 0 || count_in_head(m, n, *head, true) > 0) {
            continue;
        }
        for (int i = 0; i < m->definition->parameter_count; i++) {
            m->parameters[i].kept |=
                naming_head(n, m->definition->parameters[i].info.name) == *head;
        }
        text_append(m->notice.chars, sizeof m->notice.chars, "%s%.*s",
                    m->other_task ? " and "
                                  : "it has no head for this task, so the model's own is used: ",
                    (int)strlen(*head) - 1, *head);
        m->other_task = true;
    }
}

/* ---- Pairing -------------------------------------------------------------------------------- */

static trga_status check_copy(const trga_weights *file, const stored_tensor *copy,
                              const stored_tensor *original) {
    bool same = shape_equal(&copy->info.shape, &original->info.shape) &&
                dtype_is_float(copy->info.dtype) && dtype_is_float(original->info.dtype);
    trga_status status = TRGA_OK;
    if (same) {
        size_t count = (size_t)shape_elements(&copy->info.shape);
        float *both = NULL;
        TRY(ALLOCATE(both, 2 * count));
        status = weights_read(file, copy, both, TRGA_F32);
        status = status == TRGA_OK ? weights_read(file, original, both + count, TRGA_F32) : status;
        same = memcmp((const char *)both, (const char *)(both + count), count * sizeof *both) == 0;
        memory_free(both);
    }
    TRY(status);
    return same ? TRGA_OK
                : FAIL(TRGA_ERROR_INVALID,
                       "%s: its %s differs from %s, to which the model ties it; set "
                       "\"tie_word_embeddings\" to false in the config",
                       file->path.chars, copy->info.name, original->info.name);
}

/* Whether the tensor is one that the model does without. */
static bool is_spare(const model_match *m, const naming *n, const char *name) {
    const char *head = naming_head(n, name);
    return naming_is_buffer(n, name) || (head != NULL && count_in_head(m, n, head, false) == 0);
}

static bool is_foreign(const trga_weights *file, const char *name) {
    return file->foreign_head != NULL &&
           strncmp(name, file->foreign_head, strlen(file->foreign_head)) == 0;
}

static void pair(model_match *m, mismatches *unexpected, const naming *n) {
    for (int i = 0; i < m->file->tensor_count; i++) {
        const trga_tensor_info *info = &m->file->tensors[i].info;
        file_path name = naming_translate(n, m->definition, info->name);
        int index = definition_find_parameter(m->definition, name.chars);
        if (is_foreign(m->file, name.chars)) {
            continue;
        }
        if (index >= 0 && m->parameters[index].tensor == NULL) {
            m->parameters[index].tensor = &m->file->tensors[i];
        } else if (index >= 0 ||
                   (!is_spare(m, n, name.chars) && naming_original(n, name.chars) == NULL)) {
            note(unexpected, info->name, &info->shape, index < 0 ? "" : " (twice)");
        }
    }
}

/* A file may have a tied parameter under either of its names, or both. */
static trga_status pair_copies(model_match *m, const naming *n) {
    const definition *d = m->definition;
    for (int i = 0; n->ties[0].copy != NULL && i < m->file->tensor_count; i++) {
        const stored_tensor *copy = &m->file->tensors[i];
        file_path name = naming_translate(n, d, copy->info.name);
        const char *original = naming_original(n, name.chars);
        int index = original != NULL ? definition_find_parameter(d, original) : -1;
        if (index < 0 || definition_find_parameter(d, name.chars) >= 0 ||
            is_spare(m, n, name.chars)) {
            continue;
        }
        if (m->parameters[index].tensor == NULL) {
            m->parameters[index].tensor = copy;
        } else {
            TRY(check_copy(m->file, copy, m->parameters[index].tensor));
        }
    }
    return TRGA_OK;
}

trga_status model_match_find(model_match *m, bool any_head, arena *scratch) {
    const naming *n = naming_of(m->definition);
    m->parameters =
        arena_allocate(scratch, (size_t)m->definition->parameter_count, sizeof *m->parameters);
    if (m->parameters == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    mismatches unexpected = {.count = 0};
    pair(m, &unexpected, n);
    TRY(pair_copies(m, n));
    if (any_head) {
        keep_absent_heads(m, n);
        keep_resized_head(m);
    }
    return check_fit(m->parameters, &unexpected, m->definition, m->file);
}
