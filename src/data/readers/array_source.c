/* Samples stay in memory in their file's type, and are preprocessed as they are read. */
#include "data/readers/array_source.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "data/readers/preprocessing.h"

enum { IMAGE, LABEL, FIELD_COUNT };
enum { USUAL_CLASS_COUNT = 10 };

typedef struct array_state {
    sample_array images;
    preprocessing preprocessing;
} array_state;

static trga_status read_image(const trga_dataset *source, void *const *fields, int64_t index,
                              const sample_context *context) {
    const array_state *state = source->state;
    return preprocess_array(fields[IMAGE], &state->preprocessing, &state->images, index, context);
}

static void release_images(void *state) {
    memory_free(((array_state *)state)->images.contents);
}

double array_element(const sample_array *array, int64_t index) {
    double element = 0;
    dtype_convert(&element, TRGA_F64, array->elements + (size_t)index * dtype_size(array->dtype),
                  array->dtype, 1);
    return element;
}

static trga_status check_pair(const array_pair *pair, bool is_regression) {
    if (!is_regression && shape_elements(&pair->labels.shape) != 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has %s values for each sample, not one label; is it a file of images? If "
                    "it is one-hot, save its argmax",
                    pair->labels_path.chars, shape_text(&pair->labels.shape).chars);
    }
    if (pair->images.shape.rank == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has one value for each sample, not an image; is it a file of labels?",
                    pair->images_path.chars);
    }
    if (pair->images.count != pair->labels.count) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has %" PRId64 " images, but %s has %" PRId64
                    " labels; use two files of the same set",
                    pair->images_path.chars, pair->images.count, pair->labels_path.chars,
                    pair->labels.count);
    }
    return TRGA_OK;
}

trga_status array_check_finite(const sample_array *array, const char *path, int64_t first) {
    int64_t per_sample = shape_elements(&array->shape);
    int64_t count = dtype_is_float(array->dtype) ? array->count * per_sample : 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite((float)array_element(array, i))) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: sample %" PRId64 " holds %g, which is not a finite F32; correct it",
                        path, first + i / per_sample, array_element(array, i));
        }
    }
    return TRGA_OK;
}

static trga_status check_labels(const sample_array *labels, const char *path,
                                const class_list *classes) {
    for (int64_t i = 0; i < labels->count; i++) {
        double label = array_element(labels, i);
        if (!(label >= 0 && label == floor(label))) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: sample %" PRId64 " has label %.10g; labels are whole numbers from 0, "
                        "so correct it",
                        path, i, label);
        }
        if (label >= (double)classes->count) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: sample %" PRId64 " has label %.10g, but the %" PRId64
                        " classes are 0 to %" PRId64 "; correct it, or name every class in %s",
                        path, i, label, classes->count, classes->count - 1,
                        classes->path != NULL ? classes->path : "a file given with --classes");
        }
    }
    return TRGA_OK;
}

static trga_status check_targets(const array_pair *pair, class_list *classes, bool is_regression) {
    if (!is_regression) {
        classes->count = classes->count > 0 ? classes->count : USUAL_CLASS_COUNT;
        return check_labels(&pair->labels, pair->labels_path.chars, classes);
    }
    if (classes->count > 0) {
        return FAIL(TRGA_ERROR_INVALID, "%s: a regression has no classes; leave them out",
                    pair->labels_path.chars);
    }
    return array_check_finite(&pair->labels, pair->labels_path.chars, 0);
}

static trga_status choose_preprocessing(preprocessing *p, const array_pair *pair,
                                        const trga_dataset_options *options, arena *memory) {
    const sample_array *images = &pair->images;
    pixel_view view = {0};
    bool has_pixels = array_pixels(&view, images, 0);
    const char *usual = images->dtype == TRGA_U8 ? DIVIDE_BY_255 : DIVIDE_BY_1;
    if (has_pixels && view.channels == 3 && pair->expects_photographs) {
        usual = NULL;
    }
    TRY(preprocessing_create(
        p, options, usual,
        &TRGA_SHAPE(view.channels, max_i64(view.height, 1), max_i64(view.width, 1)), memory));
    if (p->divide_by > 0) {
        p->shape = images->shape.rank == 2 ? shape_with(&images->shape, 0, 1) : images->shape;
    } else if (!has_pixels) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has samples of %s %s, which cannot be resized, augmented or normalized as "
                    "images; those are U8, with 1 or 3 channels",
                    pair->images_path.chars, trga_dtype_name(images->dtype),
                    shape_text(&images->shape).chars);
    }
    return TRGA_OK;
}

static trga_status fill(trga_dataset *data, array_pair *pair, const preprocessing *p) {
    trga_field *field = &data->fields[LABEL];
    void *labels = arena_allocate(&data->memory, (size_t)data->size, field_bytes(field));
    array_state *state =
        arena_copy(&data->memory, &(array_state){pair->images, *p}, 1, sizeof *state);
    data->preprocessing = arena_copy_string(&data->memory, p->text);
    if (labels == NULL || state == NULL || data->preprocessing == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    dtype_convert(labels, field->dtype, pair->labels.elements, pair->labels.dtype,
                  data->size * shape_elements(&field->shape));
    field->data = labels;
    state->preprocessing.text = data->preprocessing;
    data->state = state;
    data->identity = XXH3_64bits(pair->images.contents, pair->images.size);
    data->augment = p->augment;
    data->is_costly = p->divide_by == 0;
    data->read = read_image;
    if (pair->images.dtype == TRGA_U8) {
        data->pixels = p->scale;
        data->pixels.channels = p->divide_by > 0 ? 1 : (int)p->shape.dims[0];
    }
    data->release = release_images;
    pair->images.contents = NULL;
    return TRGA_OK;
}

static trga_status create(trga_dataset **created, const char *name, array_pair *pair,
                          const trga_dataset_options *options, class_list classes, arena *memory) {
    bool is_regression = options->task == TRGA_TASK_REGRESSION;
    preprocessing p;
    TRY(check_pair(pair, is_regression));
    TRY(check_targets(pair, &classes, is_regression));
    TRY(array_check_finite(&pair->images, pair->images_path.chars, 0));
    TRY(choose_preprocessing(&p, pair, options, memory));

    const trga_field label = TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64);
    const trga_field values = TRGA_FIELD(.name = "target", .is_target = true, .dtype = TRGA_F32,
                                         .shape = TRGA_SHAPE(shape_elements(&pair->labels.shape)));
    const trga_field fields[FIELD_COUNT] = {
        [IMAGE] = TRGA_FIELD(.name = "image", .dtype = TRGA_F32, .shape = p.shape),
        [LABEL] = is_regression ? values : label,
    };
    TRY(dataset_create(created, name, fields, FIELD_COUNT, pair->images.count));
    TRY(classes_assign(*created, &classes));
    return fill(*created, pair, &p);
}

trga_status array_source_create(trga_dataset **created, const char *name, array_pair *pair,
                                const trga_dataset_options *options, class_list classes) {
    arena memory = {0};
    *created = NULL;
    trga_status status = create(created, name, pair, options, classes, &memory);
    arena_release(&memory);
    if (status != TRGA_OK) {
        trga_dataset_free(*created);
        *created = NULL;
    }
    return status;
}

trga_status array_sources_check_alike(const trga_dataset *a, const trga_dataset *b) {
    const sample_array *first = &((const array_state *)a->state)->images;
    const sample_array *second = &((const array_state *)b->state)->images;
    if (first->dtype != second->dtype || !shape_equal(&first->shape, &second->shape)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has images of %s %s, but %s of %s %s; use files of the same set", a->name,
                    trga_dtype_name(first->dtype), shape_text(&first->shape).chars, b->name,
                    trga_dtype_name(second->dtype), shape_text(&second->shape).chars);
    }
    return TRGA_OK;
}

void array_pair_release(array_pair *pair) {
    memory_free(pair->images.contents);
    memory_free(pair->labels.contents);
}
