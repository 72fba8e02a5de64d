/* Opens a model by name, or rebuilds a saved or downloaded one from the blueprint in its metadata.
 */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/versioned.h"
#include "formats/hub.h"
#include "formats/model_file.h"
#include "models/architecture.h"

/* All that decides a built-in model's parameters and what it computes from them. */
typedef struct blueprint {
    const architecture *architecture;
    trga_shape input_shape;
    int64_t outputs;
    bool regression;
    json_t *settings; /* complete; the blueprint's own */
} blueprint;

static const char *task_name(bool regression) {
    return regression ? "regression" : "classification";
}

static short_text builtin_names(void) {
    short_text names = {""};
    for (int i = 0; trga_builtin_model(i) != NULL; i++) {
        text_append(names.chars, sizeof names.chars, "%s%s", i > 0 ? ", " : "",
                    trga_builtin_model(i));
    }
    return names;
}

/* ---- Building ------------------------------------------------------------------------------- */

static trga_status check_sizes(const blueprint *b) {
    TRY(shape_check(&b->input_shape, false));
    if (b->input_shape.rank == TRGA_MAX_RANK || shape_elements(&b->input_shape) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "an input of shape %s must have at most %d dimensions, none of them 0",
                    shape_text(&b->input_shape).chars, TRGA_MAX_RANK - 1);
    }
    if (b->outputs < 1 || b->outputs > LARGEST_WIDTH) {
        return FAIL(TRGA_ERROR_INVALID, "it cannot have %" PRId64 " outputs; give from 1 to %d",
                    b->outputs, LARGEST_WIDTH);
    }
    return TRGA_OK;
}

static void define(trga_graph *graph, const blueprint *b, const trga_model_options *options) {
    trga_value *x = trga_input(graph, b->architecture->input_name, TRGA_F32,
                               shape_with(&b->input_shape, 0, TRGA_BATCH));
    trga_value *y = b->architecture->forward(x, b->outputs, b->settings);
    if (b->regression) {
        trga_output(y, "prediction");
        trga_loss(trga_mse(
            y, trga_target(graph, "target", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, b->outputs))));
    } else {
        trga_output(y, "logits");
        trga_loss(trga_cross_entropy(
            y, trga_target(graph, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)),
            TRGA_OPTIONS(trga_cross_entropy_options, .label_smoothing = options->label_smoothing,
                         .class_weights = options->class_weights)));
    }
}

/* Leaves the blueprint in the model's metadata, from where saving takes it. */
static trga_status record(trga_model *model, const blueprint *b) {
    json_t *config =
        json_pack("{s:[], s:I, s:s, s:O}", "input_shape", "outputs", (json_int_t)b->outputs, "task",
                  task_name(b->regression), "settings", b->settings);
    int failures = config == NULL;
    for (int axis = 0; axis < b->input_shape.rank; axis++) {
        failures += json_array_append_new(json_object_get(config, "input_shape"),
                                          json_integer(b->input_shape.dims[axis])) != 0;
    }
    char *text = NULL;
    trga_status status = failures == 0
                             ? json_print(&text, config, JSON_COMPACT)
                             : FAIL(TRGA_ERROR_MEMORY, "out of memory while writing JSON");
    if (status == TRGA_OK) {
        status = trga_model_set_metadata(model, MODEL_KEY_CONFIG, text);
    }
    memory_free(text);
    json_decref(config);
    TRY(status);
    return trga_model_set_metadata(model, MODEL_KEY_ARCHITECTURE, b->architecture->name);
}

static trga_status build(trga_model **model, const blueprint *b,
                         const trga_model_options *options) {
    TRY(check_sizes(b));
    if (b->regression && options->label_smoothing != 0) {
        return FAIL(TRGA_ERROR_INVALID, "a regression has no labels to smooth; drop the smoothing");
    }
    if (b->regression && options->class_weights != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a regression has no classes to weigh; drop the class weights");
    }
    trga_graph *graph = NULL;
    TRY(trga_graph_create(&graph));
    define(graph, b, options);
    trga_status status = trga_model_create(
        model, graph, TRGA_OPTIONS(trga_model_options, .init_std = options->init_std));
    if (trga_graph_status(graph) != TRGA_OK) {
        error_prefix("on inputs of shape %s", shape_text(&b->input_shape).chars);
    }
    trga_graph_free(graph);
    TRY(status);
    return record(*model, b);
}

/* ---- By name -------------------------------------------------------------------------------- */

static trga_status plan_from_options(blueprint *b, const trga_model_options *options) {
    const architecture *a = b->architecture;
    b->input_shape = options->input_shape.rank != 0 ? options->input_shape : a->usual_input;
    b->outputs = options->outputs != 0 ? options->outputs : a->usual_outputs;
    b->regression = (options->task == TRGA_TASK_REGRESSION);
    json_t *given = NULL;
    if (options->config != NULL) {
        TRY(json_parse(&given, JSON_OBJECT, options->config, strlen(options->config),
                       "the model's config"));
    }
    trga_status status = architecture_resolve(b->settings, a, given);
    json_decref(given);
    return status;
}

static trga_status open_builtin(trga_model **model, blueprint *b,
                                const trga_model_options *options) {
    const char *name = b->architecture->name;
    if (path_exists(path_join(name, RUN_MODEL_FILE).chars)) {
        log_line(TRGA_LOG_WARNING,
                 "%s is the built-in model, with new weights; write ./%s for the run of that name",
                 name, name);
    }
    trga_status status = plan_from_options(b, options);
    if (status == TRGA_OK) {
        status = build(model, b, options);
    }
    if (status != TRGA_OK) {
        error_prefix("%s", name);
    }
    return status;
}

/* ---- From a file ---------------------------------------------------------------------------- */

static trga_status plan_from_config(blueprint *b, json_t *config) {
    json_t *dims = NULL;
    json_t *settings = NULL;
    json_int_t outputs = 0;
    const char *task = "";
    bool valid = json_unpack(config, "{s:o, s:I, s:s, s:o !}", "input_shape", &dims, "outputs",
                             &outputs, "task", &task, "settings", &settings) == 0;
    b->outputs = outputs;
    b->regression = strcmp(task, task_name(true)) == 0;
    if (!valid || !json_is_object(settings) || strcmp(task, task_name(b->regression)) != 0 ||
        json_array_size(dims) == 0 || json_array_size(dims) > TRGA_MAX_RANK) {
        return FAIL(TRGA_ERROR_INVALID,
                    "its " MODEL_KEY_CONFIG " is not one that triga %s writes; "
                    "upgrade triga, or fetch the file again",
                    TRGA_VERSION);
    }
    b->input_shape.rank = (int)json_array_size(dims);
    for (int axis = 0; axis < b->input_shape.rank; axis++) {
        b->input_shape.dims[axis] = json_integer_value(json_array_get(dims, (size_t)axis));
    }
    return architecture_resolve(b->settings, b->architecture, settings);
}

static trga_status plan_from_file(blueprint *b, const trga_weights *file) {
    const char *name = trga_weights_metadata(file, MODEL_KEY_ARCHITECTURE);
    const char *text = trga_weights_metadata(file, MODEL_KEY_CONFIG);
    bool is_ours = trga_weights_metadata(file, MODEL_KEY_VERSION) != NULL;
    b->architecture = name != NULL ? architecture_find(name) : NULL;
    if (name != NULL && b->architecture == NULL) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "its architecture is \"%.100s\", and triga %s has only %s; %s", name,
                    TRGA_VERSION, builtin_names().chars,
                    is_ours ? "upgrade triga" : "choose one of those");
    }
    TRY(error_restore(&file->config_error));
    if (name == NULL || text == NULL) {
        return is_ours ? FAIL(TRGA_ERROR_INVALID, "it was saved from a program's own graph; build "
                                                  "that graph and call trga_model_load")
                       : FAIL(TRGA_ERROR_INVALID,
                              "it holds weights, but does not say of what model; use --model NAME "
                              "--weights "
                              "%s, where NAME is one of %s",
                              file->path.chars, builtin_names().chars);
    }
    json_t *config = NULL;
    TRY(json_parse(&config, JSON_OBJECT, text, strlen(text), "its " MODEL_KEY_CONFIG));
    trga_status status = plan_from_config(b, config);
    json_decref(config);
    return status;
}

/* Changes a saved model's blueprint as far as the options may. */
static trga_status adapt(blueprint *b, bool *new_head, const trga_weights *file,
                         const trga_model_options *options) {
    if (options->config != NULL) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "a saved model has its config already; for another, use --model %s --weights %s",
            b->architecture->name, file->path.chars);
    }
    if (options->init_std != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a saved model has its weights already; to initialize new ones, use --model %s",
                    b->architecture->name);
    }
    *new_head = options->outputs != 0 && options->outputs != b->outputs;
    if (*new_head && !options->replace_head) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it has %" PRId64 " outputs, not %" PRId64 "; keep those, or set replace_head",
                    b->outputs, options->outputs);
    }
    if ((options->task == TRGA_TASK_REGRESSION) && !b->regression && !*new_head) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it is a classifier; for a regression, use --model %s --weights %s",
                    b->architecture->name, file->path.chars);
    }
    b->outputs = *new_head ? options->outputs : b->outputs;
    b->regression |= (options->task == TRGA_TASK_REGRESSION);
    b->input_shape = options->input_shape.rank != 0 ? options->input_shape : b->input_shape;
    return TRGA_OK;
}

static trga_status rebuild(trga_model **model, blueprint *b, const trga_weights *file,
                           const trga_model_options *options) {
    bool new_head = false;
    trga_status status = plan_from_file(b, file);
    trga_shape saved_input = b->input_shape;
    status = status == TRGA_OK ? adapt(b, &new_head, file, options) : status;
    status = status == TRGA_OK ? build(model, b, options) : status;
    if (status != TRGA_OK) {
        error_prefix("%s", file->path.chars);
        return status;
    }
    status = new_head ? model_file_transfer(*model, file) : model_file_load(*model, file);
    if (status == TRGA_ERROR_INVALID && !shape_equal(&saved_input, &b->input_shape)) {
        error_prefix("on inputs of shape %s in place of %s", shape_text(&b->input_shape).chars,
                     shape_text(&saved_input).chars);
    }
    return status;
}

static trga_status open_saved(trga_model **model, blueprint *b, const char *path,
                              const trga_model_options *options) {
    if (strpbrk(path, "/.") == NULL && !is_hub_name(path) && !path_exists(path)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "there is no model \"%.200s\"; name one of %s, a run folder, a .safetensors "
                    "file or hf:OWNER/NAME",
                    path, builtin_names().chars);
    }
    trga_weights *file = NULL;
    TRY(model_file_open(&file, path));
    trga_status status = rebuild(model, b, file, options);
    trga_weights_free(file);
    return status;
}

trga_status trga_model_open(trga_model **model, const char *name_or_path,
                            const trga_model_options *options) {
    REQUIRE(model);
    *model = NULL;
    REQUIRE(name_or_path);
    trga_model_options o;
    TRY(OPTIONS_READ(&o, options));
    blueprint b = {.architecture = architecture_find(name_or_path), .settings = json_object()};
    trga_status status = b.architecture != NULL ? open_builtin(model, &b, &o)
                                                : open_saved(model, &b, name_or_path, &o);
    json_decref(b.settings);
    if (status != TRGA_OK) {
        trga_model_free(*model);
        *model = NULL;
    }
    return status;
}
