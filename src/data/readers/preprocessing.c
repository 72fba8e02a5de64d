/* Settles a preprocessing from its JSON, the options and the defaults. */
#include "data/readers/preprocessing.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "formats/json.h"

enum { USUAL_SIZE = 224, USUAL_RESIZE = 256 };

/* Whether the options ask for anything that only images have. */
static bool options_are_for_images(const trga_dataset_options *options) {
    return options->image_size != 0 || options->val_resize != 0 ||
           options->augment != TRGA_AUGMENT_NONE;
}

bool holds_an_image(const trga_shape *shape) {
    return shape->rank == 3 && (shape->dims[0] == 1 || shape->dims[0] == 3);
}

static bool member_is(const json_t *object, const char *key, const char *word) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL && strcmp(text, word) == 0;
}

static trga_status wrong(const char *key, const char *expected) {
    return FAIL(TRGA_ERROR_INVALID, "the preprocessing's \"%s\" must be %s", key, expected);
}

static trga_status read_side(int *side, const json_t *object, const char *key) {
    double number = json_number_value(json_object_get(object, key));
    if (!(number >= 1 && number <= LARGEST_IMAGE_SIZE && number == floor(number))) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the preprocessing's \"%s\" must be a whole number from 1 to %d", key,
                    LARGEST_IMAGE_SIZE);
    }
    *side = (int)number;
    return TRGA_OK;
}

static bool is_divisor(double number) {
    return number >= FLT_MIN && number <= FLT_MAX;
}

/* In F32 and in torchvision's order, so that the last bit agrees. */
static void fill_levels(preprocessing *p, int channel, float divide_by, float mean,
                        float deviation) {
    p->scale.divide_by = divide_by;
    p->scale.mean[channel] = mean;
    p->scale.deviation[channel] = deviation;
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        p->levels[channel][byte] = pixel_value((uint8_t)byte, divide_by, mean, deviation);
    }
}

static trga_status read_levels(preprocessing *p, const json_t *object) {
    const json_t *means = json_object_get(object, "mean");
    const json_t *deviations = json_object_get(object, "std");
    size_t channels = json_array_size(means);
    if ((channels != 1 && channels != 3) || json_array_size(deviations) != channels) {
        return wrong("mean", "a list of 1 or 3 numbers, and its \"std\" a list of as many");
    }
    for (size_t c = 0; c < channels; c++) {
        const json_t *mean = json_array_get(means, c);
        double deviation = json_number_value(json_array_get(deviations, c));
        if (!json_is_number(mean) || fabs(json_number_value(mean)) > FLT_MAX) {
            return wrong("mean", "a list of numbers");
        }
        if (!is_divisor(deviation)) {
            return wrong("std", "a list of positive numbers");
        }
        fill_levels(p, (int)c, UINT8_MAX, (float)json_number_value(mean), (float)deviation);
    }
    p->shape.dims[0] = (int64_t)channels;
    return TRGA_OK;
}

/* A new size alone keeps the share of the image that is cropped. */
static trga_status override_sizes(int *size, int *resize, const trga_dataset_options *options) {
    if (options->image_size > 0) {
        *resize =
            (int)min_i64(lround((double)options->image_size * *resize / *size), LARGEST_IMAGE_SIZE);
        *size = options->image_size;
    }
    *resize = options->val_resize > 0 ? options->val_resize : *resize;
    if (*resize < *size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "images resized to %d cannot be cropped to %d; make --val-resize at least "
                    "--image-size",
                    *resize, *size);
    }
    return TRGA_OK;
}

static trga_status read_image_kind(preprocessing *p, json_t *object,
                                   const trga_dataset_options *options) {
    int size = 0;
    TRY(read_side(&size, object, "size"));
    TRY(read_side(&p->resize, object, "resize"));
    TRY(override_sizes(&size, &p->resize, options));
    TRY(json_put(object, "size", json_integer(size)));
    TRY(json_put(object, "resize", json_integer(p->resize)));
    p->filter = member_is(object, "interpolation", "bicubic") ? FILTER_BICUBIC : FILTER_BILINEAR;
    if (p->filter == FILTER_BILINEAR && !member_is(object, "interpolation", "bilinear")) {
        return wrong("interpolation", "\"bilinear\" or \"bicubic\"");
    }
    p->shape = TRGA_SHAPE(0, size, size);
    return read_levels(p, object);
}

static trga_status read_array_kind(preprocessing *p, const json_t *object) {
    double divide_by = json_number_value(json_object_get(object, "divide_by"));
    if (!is_divisor(divide_by)) {
        return wrong("divide_by", "a positive number");
    }
    p->divide_by = (float)divide_by;
    for (int c = 0; c < COUNT_OF(p->levels); c++) {
        fill_levels(p, c, p->divide_by, 0, 1);
    }
    return TRGA_OK;
}

/* The kind "image" for samples of [channels, height, width]. With `divide_by` it scales them as the
 * kind "array" does, and with 0 as ImageNet's models expect. */
static json_t *default_for(const trga_shape *shape, double divide_by) {
    bool keeps_size =
        divide_by > 0 || max_i64(shape->dims[1], shape->dims[2]) <= LARGEST_SMALL_IMAGE;
    int own = (int)min_i64(min_i64(shape->dims[1], shape->dims[2]), LARGEST_IMAGE_SIZE);
    double scale = divide_by / UINT8_MAX;
    bool is_gray = shape->dims[0] == 1;
    json_t *mean = divide_by == 0 ? json_pack("[fff]", 0.485, 0.456, 0.406)
                                  : json_pack(is_gray ? "[f]" : "[fff]", 0.0, 0.0, 0.0);
    json_t *deviation = divide_by == 0 ? json_pack("[fff]", 0.229, 0.224, 0.225)
                                       : json_pack(is_gray ? "[f]" : "[fff]", scale, scale, scale);
    return json_pack("{ss si si ss so so}", "kind", "image", "size", keeps_size ? own : USUAL_SIZE,
                     "resize", keeps_size ? own : USUAL_RESIZE, "interpolation", "bilinear", "mean",
                     mean, "std", deviation);
}

/* May replace `*object`, which is NULL for the default. */
static trga_status settle(preprocessing *p, json_t **object, const trga_dataset_options *options) {
    bool is_array = member_is(*object, "kind", "array");
    if (is_array) {
        TRY(read_array_kind(p, *object));
        if (!options_are_for_images(options)) {
            return TRGA_OK;
        }
    }
    if (is_array || *object == NULL) {
        json_decref(*object);
        *object = default_for(&p->shape, p->divide_by);
        p->divide_by = 0;
    }
    if (*object == NULL) {
        return json_out_of_memory();
    }
    if (!member_is(*object, "kind", "image")) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model's preprocessing is not for images or arrays; give it data of the "
                    "kind that it was trained on");
    }
    return read_image_kind(p, *object, options);
}

static trga_status check_options(const trga_dataset_options *options) {
    const int sides[] = {options->image_size, options->val_resize};
    for (int i = 0; i < COUNT_OF(sides); i++) {
        if (sides[i] < 0 || sides[i] > LARGEST_IMAGE_SIZE) {
            return FAIL(TRGA_ERROR_INVALID, "%s is %d; give from 1 to %d pixels",
                        i == 0 ? "--image-size" : "--val-resize", sides[i], LARGEST_IMAGE_SIZE);
        }
    }
    if ((unsigned)options->augment > TRGA_AUGMENT_IMAGENET) {
        return FAIL(TRGA_ERROR_INVALID, "`augment` is %d, which is not a trga_augment",
                    (int)options->augment);
    }
    return TRGA_OK;
}

trga_status preprocessing_create(preprocessing *p, const trga_dataset_options *options,
                                 const char *usual, const trga_shape *shape, arena *memory) {
    TRY(check_options(options));
    *p = (preprocessing){.shape = *shape, .augment = options->augment};
    const char *given = options->preprocessing != NULL ? options->preprocessing : usual;
    json_t *object = NULL;
    if (given != NULL) {
        TRY(json_parse(&object, JSON_OBJECT, given, strlen(given), "the preprocessing"));
    }
    char *text = NULL;
    trga_status status = settle(p, &object, options);
    if (status == TRGA_OK) {
        status = json_print(&text, object, JSON_COMPACT);
    }
    if (status == TRGA_OK) {
        p->text = arena_copy_string(memory, text);
        status = p->text != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
    }
    memory_free(text);
    json_decref(object);
    return status;
}
