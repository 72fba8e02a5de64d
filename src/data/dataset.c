/* A dataset's life and description, and the two sources that need no file: arrays and a callback.
 */
#include "data/dataset.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/thread.h"
#include "base/versioned.h"
#include "triga/graph.h"

static trga_status check_field(const trga_dataset *data, const trga_field *field) {
    if (dtype_size(field->dtype) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "its `dtype` is not set to a type such as TRGA_F32");
    }
    TRY(shape_check(&field->shape, false));
    if (field->data != NULL && shape_elements(&field->shape) > SHAPE_MAX_ELEMENTS / data->size) {
        return FAIL(TRGA_ERROR_INVALID, "%" PRId64 " samples of shape %s cannot be in memory",
                    data->size, shape_text(&field->shape).chars);
    }
    for (const trga_field *other = data->fields; other < field; other++) {
        if (strcmp(other->name, field->name) == 0) {
            return FAIL(TRGA_ERROR_INVALID, "another field has the same name");
        }
    }
    return TRGA_OK;
}

/* The caller's fields are as far apart as its version of the struct is long. */
static trga_status copy_fields(trga_dataset *data, const trga_field *fields) {
    for (int i = 0; i < data->field_count; i++) {
        trga_field *field = &data->fields[i];
        TRY(OPTIONS_READ(field, (const char *)fields + (size_t)i * fields->size));
        if (field->name == NULL || field->name[0] == '\0') {
            return FAIL(TRGA_ERROR_INVALID, "field %d has no name", i);
        }
        trga_status status = check_field(data, field);
        if (status != TRGA_OK) {
            error_prefix("field \"%s\"", field->name);
            return status;
        }
        field->name = arena_copy_string(&data->memory, field->name);
        if (field->name == NULL) {
            return TRGA_ERROR_MEMORY;
        }
    }
    return TRGA_OK;
}

trga_status dataset_create(trga_dataset **created, const char *name, const trga_field *fields,
                           int field_count, int64_t size) {
    *created = NULL;
    if (field_count < 1) {
        return FAIL(TRGA_ERROR_INVALID, "%s has %d fields; it needs at least 1", name, field_count);
    }
    if (size < 1 || size > SHAPE_MAX_ELEMENTS) {
        return FAIL(TRGA_ERROR_INVALID, "%s has %" PRId64 " samples; it needs from 1 to 2^48", name,
                    size);
    }
    trga_dataset *data = NULL;
    TRY(ALLOCATE(data, 1));
    atomic_init(&data->references, 1);
    data->size = size;
    data->field_count = field_count;
    data->name = arena_copy_string(&data->memory, name);
    data->fields = arena_allocate(&data->memory, (size_t)field_count, sizeof *data->fields);
    trga_status status =
        data->name != NULL && data->fields != NULL ? copy_fields(data, fields) : TRGA_ERROR_MEMORY;
    if (status != TRGA_OK) {
        trga_dataset_free(data);
        return status;
    }
    *created = data;
    return TRGA_OK;
}

trga_dataset *dataset_retain(trga_dataset *data) {
    atomic_fetch_add(&data->references, 1);
    return data;
}

void trga_dataset_free(trga_dataset *dataset) {
    if (dataset != NULL && atomic_fetch_sub(&dataset->references, 1) == 1) {
        if (dataset->release != NULL) {
            dataset->release(dataset->state);
        }
        trga_dataset_free(dataset->parts[0]);
        trga_dataset_free(dataset->parts[1]);
        arena_release(&dataset->memory);
        memory_free(dataset);
    }
}

trga_status trga_dataset_from_arrays(trga_dataset **dataset, const trga_field *fields,
                                     int field_count, int64_t sample_count) {
    REQUIRE(dataset);
    *dataset = NULL;
    REQUIRE(fields);
    trga_dataset *data = NULL;
    TRY(dataset_create(&data, "the array dataset", fields, field_count, sample_count));
    for (int i = 0; i < field_count; i++) {
        if (data->fields[i].data == NULL) {
            error_set("field \"%s\": its `data` is NULL", data->fields[i].name);
            trga_dataset_free(data);
            return TRGA_ERROR_INVALID;
        }
    }
    *dataset = data;
    return TRGA_OK;
}

typedef struct callback {
    trga_sample_fn read;
    void *user;
    monitor turn; /* the loaders of a dataset's training and validation parts take turns */
} callback;

static trga_status read_from_callback(const trga_dataset *source, void *const *fields,
                                      int64_t index, const sample_context *context) {
    callback *call = source->state;
    monitor_lock(&call->turn);
    bool done = call->read(fields, index, context->epoch, call->user);
    monitor_unlock(&call->turn);
    return done ? TRGA_OK : FAIL(TRGA_ERROR_CALLBACK, "the callback returned false");
}

static void release_callback(void *state) {
    monitor_destroy(&((callback *)state)->turn);
}

trga_status trga_dataset_from_callback(trga_dataset **dataset, const trga_field *fields,
                                       int field_count, int64_t sample_count, trga_sample_fn read,
                                       void *user) {
    REQUIRE(dataset);
    *dataset = NULL;
    REQUIRE(fields);
    REQUIRE(read);
    trga_dataset *data = NULL;
    TRY(dataset_create(&data, "the callback dataset", fields, field_count, sample_count));
    for (int i = 0; i < field_count; i++) {
        data->fields[i].data = NULL;
    }
    callback *call =
        arena_copy(&data->memory, &(callback){.read = read, .user = user}, 1, sizeof *call);
    if (call == NULL || monitor_init(&call->turn, false) != TRGA_OK) {
        trga_dataset_free(data);
        return TRGA_ERROR_MEMORY;
    }
    data->read = read_from_callback;
    data->release = release_callback;
    data->state = call;
    *dataset = data;
    return TRGA_OK;
}

const trga_dataset *dataset_locate(const trga_dataset *data, int64_t *index) {
    while (data->parts[0] != NULL) {
        *index = data->indices != NULL ? data->indices[*index] : data->first + *index;
        bool in_second = *index >= data->parts[0]->size;
        *index -= in_second ? data->parts[0]->size : 0;
        data = data->parts[in_second];
    }
    return data;
}

/* Whether all the sources behind `data` hold the field or, if not `all`, whether any does. */
static bool sources_hold(const trga_dataset *data, int field, bool all) {
    if (data->parts[0] == NULL) {
        return data->fields[field].data != NULL;
    }
    bool first = sources_hold(data->parts[0], field, all);
    return data->parts[1] == NULL || first != all ? first
                                                  : sources_hold(data->parts[1], field, all);
}

size_t field_bytes(const trga_field *field) {
    return (size_t)shape_elements(&field->shape) * dtype_size(field->dtype);
}

const void *field_sample(const trga_field *field, int64_t index) {
    return (const char *)field->data + (size_t)index * field_bytes(field);
}

int dataset_class_field(const trga_dataset *data) {
    for (int i = 0; i < data->field_count; i++) {
        const trga_field *field = &data->fields[i];
        if (field->is_target && !dtype_is_float(field->dtype) &&
            shape_elements(&field->shape) == 1 && sources_hold(data, i, true)) {
            return i;
        }
    }
    return -1;
}

int64_t dataset_label(const trga_dataset *data, int field, int64_t index) {
    const trga_field *labels = &dataset_locate(data, &index)->fields[field];
    int64_t label = 0;
    dtype_convert(&label, TRGA_I64, field_sample(labels, index), labels->dtype, 1);
    return label;
}

static trga_status check_sample_labels(const trga_dataset *source, const trga_field *labels,
                                       int64_t index, int64_t class_count) {
    const char *held = field_sample(labels, index);
    for (size_t at = 0, end = field_bytes(labels); at < end; at += dtype_size(labels->dtype)) {
        double label = 0;
        dtype_convert(&label, TRGA_F64, held + at, labels->dtype, 1);
        bool is_class = label >= 0 && label < (double)class_count && label == floor(label);
        if (!is_class && label != TRGA_IGNORE_LABEL) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: sample %" PRId64 " has label %.16g, but the model's %" PRId64
                        " classes are 0 to %" PRId64 "; correct the label or the number of classes",
                        source->name, index, label, class_count, class_count - 1);
        }
    }
    return TRGA_OK;
}

trga_status dataset_check_labels(const trga_dataset *data, int field, int64_t class_count) {
    if (!sources_hold(data, field, false)) {
        return TRGA_OK;
    }
    for (int64_t i = 0; i < data->size; i++) {
        int64_t index = i;
        const trga_dataset *source = dataset_locate(data, &index);
        if (source->fields[field].data != NULL) {
            TRY(check_sample_labels(source, &source->fields[field], index, class_count));
        }
    }
    return TRGA_OK;
}

trga_status trga_dataset_class_sizes(int64_t *sizes, int64_t class_count,
                                     const trga_dataset *dataset) {
    REQUIRE(sizes);
    REQUIRE(dataset);
    int field = dataset_class_field(dataset);
    if (field < 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has no classes to count: it does not hold one whole number per sample as "
                    "a target",
                    dataset->name);
    }
    if (class_count < 1 || (dataset->class_count > 0 && class_count != dataset->class_count)) {
        return FAIL(TRGA_ERROR_INVALID, "%s has %" PRId64 " classes, not %" PRId64, dataset->name,
                    dataset->class_count, class_count);
    }
    TRY(dataset_check_labels(dataset, field, class_count));
    memset(sizes, 0, (size_t)class_count * sizeof *sizes);
    for (int64_t i = 0; i < dataset->size; i++) {
        int64_t label = dataset_label(dataset, field, i);
        if (label != TRGA_IGNORE_LABEL) {
            sizes[label]++;
        }
    }
    return TRGA_OK;
}

const char *dataset_name(const trga_dataset *data) {
    return data->name;
}

const char *trga_dataset_preprocessing(const trga_dataset *dataset) {
    return dataset != NULL ? dataset->preprocessing : NULL;
}

trga_augment trga_dataset_augment(const trga_dataset *dataset) {
    int64_t first = 0;
    return dataset != NULL ? dataset_locate(dataset, &first)->augment : TRGA_AUGMENT_NONE;
}

int64_t trga_dataset_size(const trga_dataset *dataset) {
    return dataset != NULL ? dataset->size : 0;
}

const trga_field *trga_dataset_field(const trga_dataset *dataset, int index) {
    bool exists = dataset != NULL && index >= 0 && index < dataset->field_count;
    return exists ? &dataset->fields[index] : NULL;
}

int64_t trga_dataset_class_count(const trga_dataset *dataset) {
    return dataset != NULL ? dataset->class_count : 0;
}

const char *trga_dataset_class_name(const trga_dataset *dataset, int64_t index) {
    bool exists = index >= 0 && index < trga_dataset_class_count(dataset);
    return exists && dataset->class_names != NULL ? dataset->class_names[index] : NULL;
}
