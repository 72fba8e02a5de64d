/* Opens a model by name, or rebuilds a saved or downloaded one from the blueprint in its metadata.
 */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/shape.h"
#include "base/versioned.h"
#include "data/tokenizers/tokenizer.h"
#include "formats/hub.h"
#include "formats/hub_config.h"
#include "formats/model_file.h"
#include "formats/tokenizer_files.h"
#include "models/transformer.h"

static int64_t usual_outputs(const blueprint *b) {
    bool is_text_score = b->architecture->transformer != NULL && b->task == TRGA_TASK_REGRESSION;
    return is_language_task(b->task) ? 0 : is_text_score ? 1 : b->architecture->usual_outputs;
}

static trga_status check_tokenizer(const blueprint *b, const trga_tokenizer *tokenizer) {
    int64_t vocabulary = setting_integer(b->settings, "vocab_size");
    if (tokenizer != NULL && trga_tokenizer_size(tokenizer) > vocabulary) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the tokenizer has %" PRId64
                    " tokens, and the model's \"vocab_size\" is only %" PRId64
                    "; use the tokenizer that the model was made for",
                    trga_tokenizer_size(tokenizer), vocabulary);
    }
    return TRGA_OK;
}

static trga_status set_tokenizer(trga_model *model, const trga_tokenizer *tokenizer) {
    return tokenizer != NULL
               ? trga_model_set_metadata(model, METADATA_TOKENIZER, tokenizer_document(tokenizer))
               : TRGA_OK;
}

/* ---- By name -------------------------------------------------------------------------------- */

static trga_status plan_from_options(blueprint *b, json_t *config,
                                     const trga_model_options *options) {
    const architecture *a = b->architecture;
    const transformer *t = a->transformer;
    b->task = t != NULL ? t->usual_task : TRGA_TASK_CLASSIFICATION;
    b->task = options->task != TRGA_TASK_INFER ? options->task : b->task;
    TRY(blueprint_check_options(b, options));
    b->input_shape = options->input_shape.rank != 0 ? options->input_shape : a->usual_input;
    b->outputs = options->outputs;
    if (b->outputs == 0 && t != NULL && !is_language_task(b->task)) {
        b->outputs = hub_config_label_count(config);
    }
    b->outputs = b->outputs != 0 ? b->outputs : usual_outputs(b);
    if (t != NULL && options->tokenizer != NULL) {
        TRY(transformer_size_for(config, t, options->tokenizer));
    }
    TRY(blueprint_resolve(b, config));
    return check_tokenizer(b, options->tokenizer);
}

static trga_status build_new(trga_model **model, blueprint *b, const trga_model_options *options) {
    const char *text = options->config != NULL ? options->config : "{}";
    json_t *config = NULL;
    TRY(json_parse(&config, JSON_OBJECT, text, strlen(text), "the model's config"));
    trga_status status = plan_from_options(b, config, options);
    json_decref(config);
    TRY(status);
    TRY(blueprint_build(model, b, options));
    return set_tokenizer(*model, options->tokenizer);
}

static trga_status open_builtin(trga_model **model, blueprint *b, trga_model_options options) {
    const architecture *a = b->architecture;
    if (path_exists(path_join(a->name, RUN_MODEL_FILE).chars)) {
        log_line(TRGA_LOG_WARNING,
                 "%s is the built-in model, with new weights; write ./%s for the run of that name",
                 a->name, a->name);
    }
    trga_tokenizer *own = NULL;
    if (options.tokenizer == NULL && a->tokenizer != NULL) {
        TRY(trga_tokenizer_open(&own, a->tokenizer));
        options.tokenizer = own;
    }
    trga_status status = build_new(model, b, &options);
    trga_tokenizer_free(own);
    if (status != TRGA_OK) {
        error_prefix("%s", a->name);
    }
    return status;
}

/* ---- From a file ---------------------------------------------------------------------------- */

static trga_status find_architecture(blueprint *b, const trga_weights *file) {
    const char *name = trga_weights_metadata(file, MODEL_KEY_ARCHITECTURE);
    bool is_ours = trga_weights_metadata(file, MODEL_KEY_VERSION) != NULL;
    b->architecture = name == NULL                                ? NULL
                      : strcmp(name, onnx_architecture.name) == 0 ? &onnx_architecture
                                                                  : architecture_find(name);
    if (name != NULL && b->architecture == NULL) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "its architecture is \"%.100s\", and triga %s has only %s; %s", name,
                    TRGA_VERSION, architecture_names().chars,
                    is_ours ? "upgrade triga" : "choose one of those");
    }
    return TRGA_OK;
}

/* A model that cannot be run is refused before its weights, which may be gigabytes, are fetched. */
static trga_status check_before_download(blueprint *b, const char *name) {
    file_path config;
    trga_weights *described = NULL;
    TRY(hub_preview(&config, name));
    TRY(weights_create(&described, name));
    trga_status status = TRGA_OK;
    if (config.chars[0] != '\0' && hub_config_apply(described, config.chars) == TRGA_OK) {
        status = find_architecture(b, described);
    }
    trga_weights_free(described);
    if (status != TRGA_OK) {
        error_prefix("%s", name);
    }
    return status;
}

static trga_status plan_from_file(blueprint *b, const trga_weights *file) {
    const char *text = trga_weights_metadata(file, MODEL_KEY_CONFIG);
    bool is_ours = trga_weights_metadata(file, MODEL_KEY_VERSION) != NULL;
    TRY(find_architecture(b, file));
    TRY(error_restore(&file->config_error));
    if (b->architecture == NULL || text == NULL) {
        return is_ours ? FAIL(TRGA_ERROR_INVALID, "it was saved from a program's own graph; build "
                                                  "that graph and call trga_model_load")
                       : FAIL(TRGA_ERROR_INVALID,
                              "it holds weights, but does not say of what model; use --model NAME "
                              "--weights %s, where NAME is one of %s",
                              file->path.chars, architecture_names().chars);
    }
    return blueprint_parse(b, text);
}

/* Between a head for sequences and one for words, or from none. The loader finds which of the
 * head's layers the file has. */
static trga_status change_head(blueprint *b, bool has_a_head, const trga_model_options *options) {
    if (!options->replace_head) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "it has no trained head for the task %s; %strain it first, which sets replace_head",
            model_task_name(b->task), has_a_head ? "keep its own task, or " : "");
    }
    b->outputs = options->outputs != 0 ? options->outputs : usual_outputs(b);
    return TRGA_OK;
}

/* An ONNX file does not say what its outputs mean, so it is given any task that they fit. */
static trga_status adapt_import(blueprint *b, bool *new_head, const trga_model_options *options) {
    if (options->config != NULL || options->init_std != 0) {
        return FAIL(TRGA_ERROR_INVALID, "an imported model has its own config and weights");
    }
    b->task = options->task != TRGA_TASK_INFER ? options->task : b->task;
    TRY(blueprint_check_options(b, options));
    TRY(check_tokenizer(b, options->tokenizer));
    b->input_shape = options->input_shape.rank != 0 ? options->input_shape : b->input_shape;
    *new_head = options->outputs != 0 && options->outputs != b->outputs;
    bool has_head = json_string_length(json_object_get(b->settings, "head")) > 0;
    if (*new_head && !(options->replace_head && has_head)) {
        return FAIL(TRGA_ERROR_INVALID, "it has %" PRId64 " outputs, not %" PRId64 "; %s",
                    b->outputs, options->outputs,
                    has_head ? "keep those, or set replace_head" : "export it with that many");
    }
    b->outputs = *new_head ? options->outputs : b->outputs;
    return TRGA_OK;
}

/* Changes a saved model's blueprint as far as the options may. */
static trga_status adapt(blueprint *b, bool *new_head, const trga_weights *file,
                         const trga_model_options *options) {
    const char *name = b->architecture->name;
    if (b->architecture->import != NULL) {
        return adapt_import(b, new_head, options);
    }
    if (options->config != NULL) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "a saved model has its config already; for another, use --model %s --weights %s", name,
            file->path.chars);
    }
    if (options->init_std != 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a saved model has its weights already; to initialize new ones, use --model %s",
                    name);
    }
    trga_task saved = b->task;
    b->task = options->task != TRGA_TASK_INFER ? options->task : saved;
    TRY(blueprint_check_options(b, options));
    TRY(check_tokenizer(b, options->tokenizer));
    b->input_shape = options->input_shape.rank != 0 ? options->input_shape : b->input_shape;
    bool has_a_head =
        b->outputs != 0 || is_language_task(saved) || b->architecture->transformer == NULL;
    if (!has_a_head || is_language_task(saved) != is_language_task(b->task)) {
        *new_head = true;
        return change_head(b, has_a_head, options);
    }
    *new_head = options->outputs != 0 && options->outputs != b->outputs;
    if (*new_head && !options->replace_head) {
        return FAIL(TRGA_ERROR_INVALID,
                    "it has %" PRId64 " outputs, not %" PRId64 "; keep those, or set replace_head",
                    b->outputs, options->outputs);
    }
    if (b->task != saved && !*new_head) {
        bool regresses = saved == TRGA_TASK_REGRESSION;
        return FAIL(TRGA_ERROR_INVALID, "it is a %s; for a %s, use --model %s --weights %s",
                    regresses ? "regression" : "classifier",
                    regresses ? "classifier" : "regression", name, file->path.chars);
    }
    b->outputs = *new_head ? options->outputs : b->outputs;
    return TRGA_OK;
}

static trga_status rebuild(trga_model **model, blueprint *b, trga_weights **owned,
                           const trga_model_options *options) {
    const trga_weights *file = *owned;
    bool new_head = false;
    trga_status status = plan_from_file(b, file);
    trga_shape saved_input = b->input_shape;
    status = status == TRGA_OK ? adapt(b, &new_head, file, options) : status;
    status = status == TRGA_OK ? blueprint_build(model, b, options) : status;
    if (status != TRGA_OK && !shape_equal(&saved_input, &b->input_shape)) {
        error_prefix("it was made for inputs of shape %s", shape_text(&saved_input).chars);
    }
    if (status != TRGA_OK) {
        error_prefix("%s", file->path.chars);
        return status;
    }
    status = model_file_promise(*model, owned, new_head);
    if (status == TRGA_ERROR_INVALID && !shape_equal(&saved_input, &b->input_shape)) {
        error_prefix("on inputs of shape %s in place of %s", shape_text(&b->input_shape).chars,
                     shape_text(&saved_input).chars);
    }
    TRY(status);
    return set_tokenizer(*model, options->tokenizer);
}

static trga_status open_saved(trga_model **model, blueprint *b, const char *path,
                              const trga_model_options *options) {
    if (strpbrk(path, "/.") == NULL && !is_hub_name(path) && !path_exists(path)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "there is no model \"%.200s\"; name one of %s, a run folder, a .safetensors "
                    "or .onnx file, or hf:OWNER/NAME",
                    path, architecture_names().chars);
    }
    TRY(is_hub_name(path) ? check_before_download(b, path) : TRGA_OK);
    trga_weights *file = NULL;
    TRY(model_file_open(&file, path));
    trga_status status = rebuild(model, b, &file, options);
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
    trga_status status = b.architecture != NULL ? open_builtin(model, &b, o)
                                                : open_saved(model, &b, name_or_path, &o);
    json_decref(b.settings);
    if (status != TRGA_OK) {
        trga_model_free(*model);
        *model = NULL;
    }
    return status;
}

/* ---- Into a model that is open -------------------------------------------------------------- */

/* Leaves no architecture unless these are the name and config of a model of text. */
static blueprint transformer_blueprint(const char *name, const char *config) {
    blueprint b = {.architecture = name != NULL ? architecture_find(name) : NULL,
                   .settings = json_object()};
    if (b.architecture == NULL || b.architecture->transformer == NULL || config == NULL ||
        blueprint_parse(&b, config) != TRGA_OK) {
        b.architecture = NULL;
    }
    return b;
}

/* Tensors that fit do not show that the model is theirs. */
static void compare_settings(const trga_model *model, const trga_weights *file) {
    blueprint ours = transformer_blueprint(trga_model_metadata(model, MODEL_KEY_ARCHITECTURE),
                                           trga_model_metadata(model, MODEL_KEY_CONFIG));
    blueprint theirs = transformer_blueprint(trga_weights_metadata(file, MODEL_KEY_ARCHITECTURE),
                                             trga_weights_metadata(file, MODEL_KEY_CONFIG));
    if (ours.architecture != NULL && theirs.architecture != NULL) {
        transformer_warn_of_differences(ours.architecture->transformer, ours.settings,
                                        theirs.settings, file->path.chars);
    }
    json_decref(ours.settings);
    json_decref(theirs.settings);
}

trga_status trga_model_load(trga_model *model, const char *path) {
    REQUIRE(model);
    REQUIRE(path);
    trga_weights *file = NULL;
    TRY(model_file_open(&file, path));
    trga_status status = model_file_transfer(model, file);
    if (status == TRGA_OK) {
        compare_settings(model, file);
    }
    trga_weights_free(file);
    return status;
}
