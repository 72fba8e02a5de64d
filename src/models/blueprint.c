#include "models/blueprint.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/shape.h"
#include "formats/model_file.h"
#include "models/transformer.h"

/* ---- Reading -------------------------------------------------------------------------------- */

static trga_status add_preset(json_t *given, const char *text) {
    json_t *preset = NULL;
    TRY(json_parse(&preset, JSON_OBJECT, text, strlen(text), "the preset"));
    int failed = json_object_update_missing(given, preset);
    json_decref(preset);
    return failed ? json_out_of_memory() : TRGA_OK;
}

trga_status blueprint_resolve(blueprint *b, json_t *given) {
    const architecture *a = b->architecture;
    TRY(a->transformer != NULL ? transformer_keep_settings(given, a) : TRGA_OK);
    TRY(a->preset != NULL ? add_preset(given, a->preset) : TRGA_OK);
    TRY(settings_resolve(b->settings, a->settings, given));
    return a->transformer != NULL ? transformer_check_heads(a->transformer, b->settings) : TRGA_OK;
}

static bool has_task(const blueprint *b, trga_task task) {
    const architecture *a = b->architecture;
    if (task <= TRGA_TASK_INFER || task > TRGA_TASK_MLM) {
        return false;
    }
    if (a->import != NULL) { /* whose output is for sequences or for words, and stays so */
        return is_language_task(task) == (b->outputs == 0);
    }
    return a->transformer != NULL ? a->transformer->classes[task] != NULL : !is_language_task(task);
}

static trga_status read_config(blueprint *b, json_t *config) {
    json_t *dims = NULL;
    json_t *settings = NULL;
    const char *task = "";
    bool valid =
        json_object_size(config) == 4 &&
        JSON_TAKE(config, {"input_shape", .any = &dims}, {"outputs", .integer = &b->outputs},
                  {"task", .text = &task}, {"settings", .any = &settings});
    task = valid ? task : "";
    b->task = model_task_from_name(task);
    if (!valid || !json_is_object(settings) || !has_task(b, b->task) ||
        (b->architecture->import == NULL &&
         (json_array_size(dims) == 0) != (b->architecture->transformer != NULL)) ||
        json_array_size(dims) > TRGA_MAX_RANK) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its " MODEL_KEY_CONFIG " is not one that triga %s writes; "
                    "upgrade triga, or fetch the file again",
                    TRGA_VERSION);
    }
    b->input_shape.rank = (int)json_array_size(dims);
    for (int axis = 0; axis < b->input_shape.rank; axis++) {
        b->input_shape.dims[axis] = json_integer_value(json_array_get(dims, (size_t)axis));
    }
    return blueprint_resolve(b, settings);
}

trga_status blueprint_parse(blueprint *b, const char *text) {
    json_t *config = NULL;
    TRY(json_parse(&config, JSON_OBJECT, text, strlen(text), "its " MODEL_KEY_CONFIG));
    trga_status status = read_config(b, config);
    json_decref(config);
    return status;
}

/* ---- Checking ------------------------------------------------------------------------------- */

static trga_status refuse_task(const blueprint *b) {
    short_text tasks = {""};
    for (trga_task task = TRGA_TASK_CLASSIFICATION; task <= TRGA_TASK_MLM; task++) {
        if (has_task(b, task)) {
            text_append(tasks.chars, sizeof tasks.chars, "%s%s",
                        tasks.chars[0] != '\0' ? " or " : "", model_task_name(task));
        }
    }
    return FAIL(TRGA_ERROR_INVALID,
                "it has no head for the task %s; use it for %s, or another model",
                model_task_name(b->task), tasks.chars);
}

trga_status blueprint_check_options(const blueprint *b, const trga_model_options *options) {
    bool takes_text = b->architecture->import != NULL ? b->input_shape.rank == 0
                                                      : b->architecture->transformer != NULL;
    if (!has_task(b, b->task)) {
        return refuse_task(b);
    }
    if (takes_text && options->input_shape.rank != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it takes text, not inputs of shape %s; give it text, or "
                    "use another model",
                    shape_text(&options->input_shape).chars);
    }
    if (!takes_text && options->tokenizer != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it takes no text; drop the tokenizer, or use bert or gpt2");
    }
    if (is_language_task(b->task) && options->outputs != 0) {
        return FAIL(TRGA_ERROR_INVALID, "a language model has an output for each token of its "
                                        "vocabulary; drop the number of outputs");
    }
    if (b->task == TRGA_TASK_REGRESSION && options->label_smoothing != 0) {
        return FAIL(TRGA_ERROR_INVALID, "a regression has no labels to smooth; drop the smoothing");
    }
    if (b->task != TRGA_TASK_CLASSIFICATION && options->class_weights != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "a %s has no classes to weigh; drop the class weights",
                    b->task == TRGA_TASK_REGRESSION ? "regression" : "language model");
    }
    return TRGA_OK;
}

static trga_status check_sizes(const blueprint *b) {
    TRY(shape_check(&b->input_shape, false));
    if (b->input_shape.rank == TRGA_MAX_RANK || shape_elements(&b->input_shape) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "an input of shape %s must have at most %d dimensions, none of them 0",
                    shape_text(&b->input_shape).chars, TRGA_MAX_RANK - 1);
    }
    if (!is_language_task(b->task) && (b->outputs < 1 || b->outputs > LARGEST_WIDTH)) {
        return FAIL(TRGA_ERROR_INVALID, "it cannot have %" PRId64 " outputs; give from 1 to %d",
                    b->outputs, LARGEST_WIDTH);
    }
    return TRGA_OK;
}

/* ---- Building ------------------------------------------------------------------------------- */

static trga_value *forward(trga_graph *graph, const blueprint *b) {
    const architecture *a = b->architecture;
    if (a->import != NULL || a->transformer != NULL) {
        return (a->import != NULL ? a->import : a->transformer->forward)(graph, b);
    }
    trga_value *x =
        trga_input(graph, a->input_name, TRGA_F32, shape_with(&b->input_shape, 0, TRGA_BATCH));
    return a->forward(x, b->outputs, b->settings);
}

static void define(trga_graph *graph, const blueprint *b, const trga_model_options *options) {
    trga_value *y = forward(graph, b);
    if (b->task == TRGA_TASK_REGRESSION) {
        trga_output(y, "prediction");
        trga_loss(trga_mse(
            y, trga_target(graph, "target", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, b->outputs))));
        return;
    }
    trga_value *labels = is_language_task(b->task)
                             ? trga_target(graph, "labels", TRGA_I64, TOKENS_SHAPE)
                             : trga_target(graph, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    trga_output(y, "logits");
    trga_loss(trga_cross_entropy(y, labels,
                                 TRGA_OPTIONS(trga_cross_entropy_options,
                                              .label_smoothing = options->label_smoothing,
                                              .class_weights = options->class_weights)));
}

/* Leaves the blueprint in the model's metadata, from where saving takes it. */
static trga_status record(trga_model *model, const blueprint *b) {
    json_t *config =
        json_pack("{s:[], s:I, s:s, s:O}", "input_shape", "outputs", (json_int_t)b->outputs, "task",
                  model_task_name(b->task), "settings", b->settings);
    int failures = config == NULL;
    for (int axis = 0; axis < b->input_shape.rank; axis++) {
        failures += json_array_append_new(json_object_get(config, "input_shape"),
                                          json_integer(b->input_shape.dims[axis])) != 0;
    }
    char *text = NULL;
    trga_status status =
        failures == 0 ? json_print(&text, config, JSON_COMPACT) : json_out_of_memory();
    if (status == TRGA_OK) {
        status = trga_model_set_metadata(model, MODEL_KEY_CONFIG, text);
    }
    memory_free(text);
    json_decref(config);
    TRY(status);
    return trga_model_set_metadata(model, MODEL_KEY_ARCHITECTURE, b->architecture->name);
}

trga_status blueprint_build(trga_model **model, const blueprint *b,
                            const trga_model_options *options) {
    TRY(check_sizes(b));
    trga_graph *graph = NULL;
    TRY(trga_graph_create(&graph));
    define(graph, b, options);
    trga_status status = trga_model_create(
        model, graph, TRGA_OPTIONS(trga_model_options, .init_std = options->init_std));
    if (trga_graph_status(graph) != TRGA_OK && b->input_shape.rank != 0) {
        error_prefix("on inputs of shape %s", shape_text(&b->input_shape).chars);
    }
    trga_graph_free(graph);
    TRY(status);
    return record(*model, b);
}
