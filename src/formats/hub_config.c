#include "formats/hub_config.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "formats/model_file.h"
#include "formats/tokenizer_files.h"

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

/* The names are in a list, or in an object whose keys are the classes' numbers. */
static trga_status set_class_names(trga_weights *weights, const json_t *config, const char *key,
                                   size_t classes) {
    const json_t *labels = json_object_get(config, key);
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
        return refuse(key, "a name for each class");
    }
    return set_json(weights, MODEL_KEY_CLASS_NAMES, names);
}

/* ---- timm ----------------------------------------------------------------------------------- */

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
    const char *key = json_object_get(config, "label_names") != NULL ? "label_names" : "labels";
    TRY(set_class_names(weights, config, key, (size_t)classes));
    return set_json(weights, MODEL_KEY_CONFIG,
                    json_pack("{s:[III], s:I, s:s, s:{}}", "input_shape", channels, height, width,
                              "outputs", classes, "task", "classification", "settings"));
}

/* ---- transformers --------------------------------------------------------------------------- */

int64_t hub_config_label_count(const json_t *config) {
    size_t named = json_object_size(json_object_get(config, "id2label"));
    return named > 0 ? (int64_t)named : json_integer_value(json_object_get(config, "num_labels"));
}

static const char *class_of(const json_t *config) {
    return json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
}

/* The oldest configs have no "model_type", and are told by their class or by a key of their own. */
static const char *model_type(const json_t *config) {
    const char *class = class_of(config) != NULL ? class_of(config) : "";
    bool is_bert = class[0] != '\0' ? fnmatch("Bert*", class, 0) == 0
                                    : json_object_get(config, "type_vocab_size") != NULL;
    bool is_gpt2 = class[0] != '\0' ? fnmatch("GPT2*", class, 0) == 0
                                    : json_object_get(config, "n_embd") != NULL;
    return text_or(config, "model_type", is_bert ? "bert" : is_gpt2 ? "gpt2" : "");
}

static const trga_tensor_info *find_tensor(const trga_weights *weights, const char *pattern) {
    for (int i = 0; i < weights->tensor_count; i++) {
        if (fnmatch(pattern, weights->tensors[i].info.name, 0) == 0) {
            return &weights->tensors[i].info;
        }
    }
    return NULL;
}

/* transformers calls classes that have no names LABEL_0, LABEL_1 and so on. */
static bool names_its_classes(const json_t *config) {
    json_t *labels = json_object_get(config, "id2label");
    for (void *at = json_object_iter(labels); at != NULL; at = json_object_iter_next(labels, at)) {
        const char *number = json_object_iter_key(at);
        if (strcmp(text_or(labels, number, ""), path_format("LABEL_%s", number).chars) != 0) {
            return true;
        }
    }
    return false;
}

/* The tensors tell the head more surely than the config does. No head is 0 outputs of a classifier.
 */
static trga_status find_bert_head(trga_task *task, int64_t *outputs, trga_weights *weights,
                                  const json_t *config) {
    const char *class = class_of(config);
    const char *problem = text_or(config, "problem_type", "");
    const trga_tensor_info *classifier = find_tensor(weights, "*classifier.weight");
    if (classifier == NULL || classifier->shape.rank != 2) {
        bool restores_words = find_tensor(weights, "*cls.predictions.transform.*") != NULL;
        *task = restores_words ? TRGA_TASK_MLM : TRGA_TASK_CLASSIFICATION;
        return TRGA_OK;
    }
    *task = TRGA_TASK_CLASSIFICATION;
    if (strcmp(problem, "multi_label_classification") == 0 ||
        (class != NULL && (strstr(class, "ForTokenClassification") != NULL ||
                           strstr(class, "ForMultipleChoice") != NULL))) {
        weights->foreign_head = "classifier.";
        return TRGA_OK;
    }
    *outputs = classifier->shape.dims[0];
    if (strcmp(problem, "regression") == 0 || (problem[0] == '\0' && *outputs == 1)) {
        *task = TRGA_TASK_REGRESSION; /* whose outputs are in the target's own units */
        return set_json(weights, MODEL_KEY_PREPROCESSING,
                        json_pack("{s:s, s:s, s:f, s:f}", "kind", "text", "task",
                                  model_task_name(*task), "target_mean", 0.0, "target_std", 1.0));
    }
    return names_its_classes(config)
               ? set_class_names(weights, config, "id2label", (size_t)*outputs)
               : TRGA_OK;
}

static trga_status set_tokenizer(trga_weights *weights, const char *folder) {
    char *document = NULL;
    TRY(tokenizer_files_read(&document, folder));
    trga_status status =
        document != NULL ? weights_set_metadata(weights, METADATA_TOKENIZER, document) : TRGA_OK;
    memory_free(document);
    return status;
}

/* The whole config goes on as the settings, which the architecture sifts. */
static trga_status apply_transformers(trga_weights *weights, json_t *config, const char *folder) {
    const char *type = model_type(config);
    trga_task task = TRGA_TASK_LM;
    int64_t outputs = 0;
    TRY(weights_set_metadata(weights, MODEL_KEY_ARCHITECTURE, type));
    TRY(strcmp(type, "bert") == 0 ? find_bert_head(&task, &outputs, weights, config) : TRGA_OK);
    if (class_of(config) == NULL) { /* which marks a config as one that transformers wrote */
        TRY(json_put(config, "architectures", json_array()));
    }
    TRY(set_json(weights, MODEL_KEY_CONFIG,
                 json_pack("{s:[], s:I, s:s, s:O}", "input_shape", "outputs", (json_int_t)outputs,
                           "task", model_task_name(task), "settings", config)));
    if (set_tokenizer(weights, folder) != TRGA_OK) {
        log_line(TRGA_LOG_WARNING, "%s; the model is left without a tokenizer",
                 trga_error_message());
    }
    return TRGA_OK;
}

/* ---- Either --------------------------------------------------------------------------------- */

static trga_status apply(trga_weights *weights, json_t *config, const char *folder) {
    const char *name = text_or(config, "architecture", NULL);
    if (name != NULL) {
        TRY(weights_set_metadata(weights, MODEL_KEY_ARCHITECTURE, name));
        return apply_timm(weights, config);
    }
    if (strcmp(model_type(config), "bert") == 0 || strcmp(model_type(config), "gpt2") == 0) {
        return apply_transformers(weights, config, folder);
    }
    name = class_of(config) != NULL ? class_of(config) : text_or(config, "model_type", NULL);
    return name != NULL ? weights_set_metadata(weights, MODEL_KEY_ARCHITECTURE, name) : TRGA_OK;
}

trga_status hub_config_apply(trga_weights *weights, const char *path) {
    json_t *config = NULL;
    TRY(json_read_object(&config, path, HUB_CONFIG_MAX_BYTES));
    trga_status status = apply(weights, config, path_folder(path).chars);
    json_decref(config);
    if (status != TRGA_OK) {
        error_prefix("%s", path);
    }
    return status;
}
