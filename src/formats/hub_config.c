#include "formats/hub_config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/model_file.h"

enum { LARGEST_IMAGE = 1 << 16 };

static trga_status refuse(const char *key, const char *wanted) {
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "triga needs its \"%s\" to be %s; to do without the config, use --model NAME "
                "--weights FILE",
                key, wanted);
}

/* Takes over `value`. */
static trga_status set_json(trga_weights *weights, const char *key, json_t *value) {
    char *text = NULL;
    trga_status status = json_print(&text, value, JSON_COMPACT);
    if (status == TRGA_OK) {
        status = weights_set_metadata(weights, key, text);
    }
    memory_free(text);
    json_decref(value);
    return status;
}

static const char *text_or(const json_t *object, const char *key, const char *usual) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : usual;
}

static bool is_per_channel(const json_t *list, int channels, double above) {
    bool valid = json_array_size(list) == (size_t)channels;
    for (size_t i = 0; valid && i < json_array_size(list); i++) {
        valid = json_is_number(json_array_get(list, i)) &&
                json_number_value(json_array_get(list, i)) > above;
    }
    return valid;
}

/* The defaults, and the rounding down, are timm's. */
static trga_status set_preprocessing(trga_weights *weights, const json_t *data, int channels,
                                     int size) {
    const json_t *crop = json_object_get(data, "crop_pct");
    double fraction = json_is_number(crop) ? json_number_value(crop) : 0.875;
    const char *interpolation = text_or(data, "interpolation", "bicubic");
    json_t *mean = json_object_get(data, "mean");
    json_t *std = json_object_get(data, "std");
    if (fraction < 0.1 || fraction > 1) {
        return refuse("crop_pct", "from 0.1 to 1");
    }
    if (strcmp(text_or(data, "crop_mode", "center"), "center") != 0) {
        return refuse("crop_mode", "\"center\"");
    }
    if (strcmp(interpolation, "bicubic") != 0 && strcmp(interpolation, "bilinear") != 0) {
        return refuse("interpolation", "\"bilinear\" or \"bicubic\"");
    }
    if (!is_per_channel(mean, channels, -HUGE_VAL)) {
        return refuse("mean", "a number for each channel");
    }
    if (!is_per_channel(std, channels, 0)) {
        return refuse("std", "a positive number for each channel");
    }
    return set_json(weights, MODEL_KEY_PREPROCESSING,
                    json_pack("{s:s, s:i, s:i, s:s, s:O, s:O}", "kind", "image", "size", size,
                              "resize", (int)floor(size / fraction), "interpolation", interpolation,
                              "mean", mean, "std", std));
}

/* timm has the names in a list, or in an object whose keys are the classes' numbers. */
static trga_status set_class_names(trga_weights *weights, const json_t *config, size_t classes) {
    json_t *labels = json_object_get(config, "label_names");
    labels = labels != NULL ? labels : json_object_get(config, "labels");
    if (labels == NULL || json_is_null(labels)) {
        return TRGA_OK;
    }
    json_t *names = json_array();
    bool valid = json_array_size(labels) + json_object_size(labels) == classes;
    for (size_t i = 0; valid && i < classes; i++) {
        char number[24];
        (void)snprintf(number, sizeof number, "%zu", i);
        json_t *name =
            json_is_array(labels) ? json_array_get(labels, i) : json_object_get(labels, number);
        valid = json_is_string(name) && json_array_append(names, name) == 0;
    }
    if (!valid) {
        json_decref(names);
        return refuse("label_names", "a name for each class");
    }
    return set_json(weights, MODEL_KEY_CLASS_NAMES, names);
}

/* Others could change what the model computes without changing the shape of any tensor. */
static trga_status check_variations(const json_t *config) {
    const json_t *arguments = json_object_get(config, "model_args");
    size_t harmless = 0;
    harmless += json_object_get(arguments, "num_classes") != NULL;
    harmless += json_object_get(arguments, "in_chans") != NULL;
    if (json_object_size(arguments) > harmless) {
        return refuse("model_args", "no more than num_classes and in_chans");
    }
    return strcmp(text_or(config, "global_pool", "avg"), "avg") == 0
               ? TRGA_OK
               : refuse("global_pool", "\"avg\"");
}

static trga_status apply_timm(trga_weights *weights, const json_t *config) {
    const json_t *data = json_object_get(config, "pretrained_cfg");
    data = data != NULL ? data : config; /* as older versions of timm have it */
    const json_t *count = json_object_get(config, "num_classes");
    json_int_t classes =
        json_integer_value(count != NULL ? count : json_object_get(data, "num_classes"));
    json_int_t channels = 0;
    json_int_t height = 0;
    json_int_t width = 0;
    if (json_unpack(json_object_get(data, "input_size"), "[III!]", &channels, &height, &width) !=
            0 ||
        (channels != 1 && channels != 3) || height != width || height < 1 ||
        height > LARGEST_IMAGE) {
        return refuse("input_size", "that of a square image with 1 or 3 channels");
    }
    if (classes < 1) {
        return refuse("num_classes", "at least 1");
    }
    TRY(check_variations(config));
    TRY(set_preprocessing(weights, data, (int)channels, (int)height));
    TRY(set_class_names(weights, config, (size_t)classes));
    return set_json(weights, MODEL_KEY_CONFIG,
                    json_pack("{s:[III], s:I, s:s, s:{}}", "input_shape", channels, height, width,
                              "outputs", classes, "task", "classification", "settings"));
}

int64_t hub_config_label_count(const json_t *config) {
    size_t named = json_object_size(json_object_get(config, "id2label"));
    return named > 0 ? (int64_t)named : json_integer_value(json_object_get(config, "num_labels"));
}

static trga_status apply(trga_weights *weights, const json_t *config) {
    const char *name = text_or(config, "architecture", NULL);
    if (name != NULL) {
        TRY(weights_set_metadata(weights, MODEL_KEY_ARCHITECTURE, name));
        return apply_timm(weights, config);
    }
    name = json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    name = name != NULL ? name : text_or(config, "model_type", NULL);
    return name != NULL ? weights_set_metadata(weights, MODEL_KEY_ARCHITECTURE, name) : TRGA_OK;
}

trga_status hub_config_apply(trga_weights *weights, const char *path) {
    json_t *config = NULL;
    TRY(json_read_object(&config, path, HUB_CONFIG_MAX_BYTES));
    trga_status status = apply(weights, config);
    json_decref(config);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
    }
    return status;
}
