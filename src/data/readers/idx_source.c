/* Images stay in memory in their file's type, and become F32 as they are read. */
#include "data/readers/idx_source.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "base/dtype.h"
#include "base/shape.h"

enum { IMAGE, LABEL, FIELD_COUNT };
enum { USUAL_CLASS_COUNT = 10 };

/* A division, since multiplying by 1 / 255 differs from PyTorch in the last bit. */
static void scale_pixels(float *restrict to, const uint8_t *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = (float)from[i] / 255.0F;
    }
}

static trga_status read_image(const trga_dataset *source, void *const *fields, int64_t index,
                              int64_t epoch) {
    (void)epoch;
    const idx_array *images = source->state;
    int64_t count = shape_elements(&images->shape);
    const uint8_t *from = images->elements + (size_t)(index * count) * dtype_size(images->dtype);
    if (images->dtype == TRGA_U8) {
        scale_pixels(fields[IMAGE], from, count);
    } else {
        dtype_convert(fields[IMAGE], TRGA_F32, from, images->dtype, count);
    }
    return TRGA_OK;
}

static void release_images(void *images) {
    memory_free(((idx_array *)images)->contents);
}

static double element_at(const idx_array *array, int64_t index) {
    double element = 0;
    dtype_convert(&element, TRGA_F64, array->elements + (size_t)index * dtype_size(array->dtype),
                  array->dtype, 1);
    return element;
}

static trga_status check_pair(const idx_pair *pair) {
    if (shape_elements(&pair->labels.shape) != 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s has %s values for each sample, not one label; is it a file of images?",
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

static trga_status check_pixels(const idx_array *images, const char *path) {
    int64_t per_image = shape_elements(&images->shape);
    int64_t count = dtype_is_float(images->dtype) ? images->count * per_image : 0;
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite((float)element_at(images, i))) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: sample %" PRId64 " holds %g, which is not a finite F32; correct it",
                        path, i / per_image, element_at(images, i));
        }
    }
    return TRGA_OK;
}

static trga_status check_labels(const idx_array *labels, const char *path,
                                const class_list *classes) {
    for (int64_t i = 0; i < labels->count; i++) {
        double label = element_at(labels, i);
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

static trga_status fill(trga_dataset *data, idx_pair *pair, const class_list *classes) {
    TRY(classes_assign(data, classes));
    int64_t *labels = arena_allocate(&data->memory, (size_t)data->size, sizeof *labels);
    data->state = arena_copy(&data->memory, &pair->images, 1, sizeof pair->images);
    if (labels == NULL || data->state == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    dtype_convert(labels, TRGA_I64, pair->labels.elements, pair->labels.dtype, data->size);
    data->fields[LABEL].data = labels;
    data->preprocessing = pair->images.dtype == TRGA_U8 ? "{\"kind\":\"array\",\"divide_by\":255}"
                                                        : "{\"kind\":\"array\",\"divide_by\":1}";
    data->identity = XXH3_64bits(pair->images.contents, pair->images.size);
    data->read = read_image;
    data->release = release_images;
    pair->images.contents = NULL;
    return TRGA_OK;
}

trga_status idx_source_create(trga_dataset **created, const char *name, idx_pair *pair,
                              class_list classes) {
    classes.count = classes.count > 0 ? classes.count : USUAL_CLASS_COUNT;
    TRY(check_pair(pair));
    TRY(check_labels(&pair->labels, pair->labels_path.chars, &classes));
    TRY(check_pixels(&pair->images, pair->images_path.chars));

    const trga_shape *shape = &pair->images.shape;
    const trga_field fields[FIELD_COUNT] = {
        [IMAGE] = TRGA_FIELD(.name = "image", .dtype = TRGA_F32,
                             .shape = shape->rank == 2 ? shape_with(shape, 0, 1) : *shape),
        [LABEL] = TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64),
    };
    TRY(dataset_create(created, name, fields, FIELD_COUNT, pair->images.count));
    trga_status status = fill(*created, pair, &classes);
    if (status != TRGA_OK) {
        trga_dataset_free(*created);
        *created = NULL;
    }
    return status;
}

void idx_pair_release(idx_pair *pair) {
    memory_free(pair->images.contents);
    memory_free(pair->labels.contents);
}
