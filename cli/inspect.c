/* `triga inspect`: shows the layers, tensors and metadata of a model or a file of weights. */
#include <string.h>

#include "precision.h"
#include "reading.h"
#include "setup.h"

enum { WIDEST_NAME = 60, LONGEST_VALUE = 200 };

/* A built-in model has no file, and a file that another program wrote has no model. */
typedef struct inspected {
    trga_model *model;
    trga_weights *file;
    bool with_ops;
} inspected;

static const trga_layer_info *layer_at(const inspected *it, int index) {
    return it->model == NULL ? NULL : trga_model_layer(it->model, index);
}

static const trga_tensor_info *tensor_at(const inspected *it, int index) {
    return it->file != NULL ? trga_weights_tensor(it->file, index)
                            : trga_model_parameter(it->model, index);
}

static const char *key_at(const inspected *it, int index) {
    return it->file == NULL ? NULL : trga_weights_metadata_key(it->file, index);
}

/* A tokenizer is a whole vocabulary, and an imported model's config a whole graph, so just their
 * sizes are shown. */
static const char *value_of(const inspected *it, const char *key) {
    const char *value = trga_weights_metadata(it->file, key);
    bool is_graph = strcmp(key, "triga.config") == 0 && strstr(value, "\"outline\":") != NULL;
    bool elided = (is_graph || strcmp(key, TOKENIZER_KEY) == 0) && strlen(value) > LONGEST_VALUE;
    return elided ? text_of("(%s, not shown)", text_bytes(strlen(value))) : value;
}

/* A file does not mark its statistics, so there PyTorch's names tell. */
static bool is_statistic(const inspected *it, const trga_tensor_info *tensor) {
    bool is_quantized =
        it->file != NULL && trga_weights_metadata(it->file, QUANTIZATION_KEY) != NULL;
    const char *dot = strrchr(tensor->name, '.');
    const char *last = dot != NULL ? dot + 1 : tensor->name;
    return tensor->is_statistic || strcmp(last, "running_mean") == 0 ||
           strcmp(last, "running_var") == 0 || strcmp(last, "num_batches_tracked") == 0 ||
           (is_quantized && strstr(last, "_scale") != NULL);
}

static int64_t count_values(const inspected *it, bool statistics) {
    int64_t count = 0;
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = tensor_at(it, i)) != NULL; i++) {
        count += is_statistic(it, tensor) == statistics ? count_elements(tensor->shape) : 0;
    }
    return count;
}

/* A file may also hold tensors that its model has no use for, such as GPT-2's masks. */
static int64_t total_parameters(const inspected *it) {
    return it->model != NULL ? count_parameters(it->model) : count_values(it, false);
}

static bool written_by_triga(const inspected *it) {
    for (int i = 0; key_at(it, i) != NULL; i++) {
        if (strncmp(key_at(it, i), "triga.", strlen("triga.")) == 0) {
            return true;
        }
    }
    return false;
}

static bool open_inspected(inspected *it, const settings *flags) {
    const char *name = flags->operand;
    trga_model_options options = TRGA_INIT(trga_model_options);
    options.config = flags->model_config.text;
    if (is_builtin_model(name)) {
        return succeeded(trga_model_open(&it->model, name, &options));
    }
    if (given(&flags->model_config)) {
        return REFUSE("--model-config does nothing for a saved model; drop it");
    }
    if (!open_weights(&it->file, name)) {
        return false;
    }
    if (it->with_ops) {
        return open_model(&it->model, name, &options);
    }
    if (written_by_triga(it) && trga_model_open(&it->model, name, &options) != TRGA_OK) {
        print_notice("No layers to show: %s", trga_error_message());
    }
    return true;
}

/* A dimension that is not known, such as the batch, is null. */
static json_t *shape_to_json(trga_shape shape) {
    json_t *dims = json_array();
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t dim = shape.dims[axis];
        json_array_append_new(dims, dim < 0 ? json_null() : json_integer(dim));
    }
    return dims;
}

static bool add_op(const trga_op_info *op, void *ops) {
    json_array_append_new(
        ops, json_pack("{ss so ss? ss so}", "op", op->name, "layer", json_text(op->layer), "input",
                       op->input == TRGA_SAME_DTYPE ? NULL : trga_dtype_name(op->input), "output",
                       trga_dtype_name(op->output), "shape", shape_to_json(op->shape)));
    return true;
}

static bool report_json(const inspected *it) {
    json_t *ops = it->with_ops ? json_array() : NULL;
    if (it->with_ops && !succeeded(trga_model_list_ops(it->model, add_op, ops))) {
        json_decref(ops);
        return false;
    }
    json_t *layers = json_array();
    const trga_layer_info *layer = NULL;
    for (int i = 0; (layer = layer_at(it, i)) != NULL; i++) {
        json_array_append_new(layers, json_pack("{so ss so sI}", "name", json_text(layer->name),
                                                "kind", layer->kind, "output_shape",
                                                shape_to_json(layer->output_shape), "parameters",
                                                (json_int_t)layer->parameters));
    }
    json_t *tensors = json_array();
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = tensor_at(it, i)) != NULL; i++) {
        json_t *entry =
            json_pack("{so ss so}", "name", json_text(tensor->name), "dtype",
                      trga_dtype_name(tensor->dtype), "shape", shape_to_json(tensor->shape));
        if (is_statistic(it, tensor)) {
            json_object_set_new(entry, "statistic", json_true());
        }
        json_array_append_new(tensors, entry);
    }
    json_t *metadata = json_object();
    const char *key = NULL;
    for (int i = 0; (key = key_at(it, i)) != NULL; i++) {
        json_object_set_new(metadata, key, json_text(value_of(it, key)));
    }
    print_json(json_pack("{sI sI so so so so*}", "parameters", (json_int_t)total_parameters(it),
                         "statistics", (json_int_t)count_values(it, true), "layers", layers,
                         "tensors", tensors, "metadata", metadata, "ops", ops));
    return true;
}

static int widened(int width, const char *name) {
    int length = (int)strnlen(name, WIDEST_NAME);
    return length > width ? length : width;
}

static int layer_width(const inspected *it) {
    int width = (int)strlen("layer");
    for (int i = 0; layer_at(it, i) != NULL; i++) {
        width = widened(width, layer_at(it, i)->name);
    }
    return width;
}

static void print_layers(const inspected *it) {
    int width = layer_width(it);
    print_result("%-*s  %-14s %-26s %13s", width, "layer", "kind", "output", "parameters");
    const trga_layer_info *layer = NULL;
    for (int i = 0; (layer = layer_at(it, i)) != NULL; i++) {
        print_result("%-*s  %-14s %-26s %13s", width, layer->name, layer->kind,
                     text_shape(layer->output_shape), text_count(layer->parameters));
    }
    print_result("%s", "");
}

static bool print_op(const trga_op_info *op, void *width) {
    print_result("%-*s  %-20s %-5s %-6s %s", *(int *)width, op->layer, op->name,
                 op->input == TRGA_SAME_DTYPE ? "" : trga_dtype_name(op->input),
                 trga_dtype_name(op->output), text_shape(op->shape));
    return true;
}

static bool print_ops(const inspected *it) {
    int width = layer_width(it);
    print_result("%-*s  %-20s %-5s %-6s %s", width, "layer", "op", "input", "output", "shape");
    bool listed = succeeded(trga_model_list_ops(it->model, print_op, &width));
    print_result("%s", "");
    return listed;
}

static void print_tensors(const inspected *it) {
    int width = (int)strlen("tensor");
    for (int i = 0; tensor_at(it, i) != NULL; i++) {
        width = widened(width, tensor_at(it, i)->name);
    }
    print_result("%-*s  %-5s %s", width, "tensor", "type", "shape");
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = tensor_at(it, i)) != NULL; i++) {
        print_result("%-*s  %-5s %s%s", width, tensor->name, trga_dtype_name(tensor->dtype),
                     text_shape(tensor->shape), is_statistic(it, tensor) ? "  statistic" : "");
    }
    print_result("%s", "");
}

static void print_metadata(const inspected *it) {
    const char *key = NULL;
    for (int i = 0; (key = key_at(it, i)) != NULL; i++) {
        const char *value = value_of(it, key);
        print_result("%s: %.*s%s", key, LONGEST_VALUE, value,
                     strlen(value) > LONGEST_VALUE ? "... (--json has all of it)" : "");
    }
    print_result("%s", "");
}

static bool report(const inspected *it) {
    if (layer_at(it, 0) != NULL) {
        print_layers(it);
    }
    if (it->with_ops && !print_ops(it)) {
        return false;
    }
    print_tensors(it);
    if (key_at(it, 0) != NULL) {
        print_metadata(it);
    }
    int64_t statistics = count_values(it, true);
    print_result("%s%s", text_plural(total_parameters(it), "parameter"),
                 statistics > 0 ? text_of(" and %s", text_plural(statistics, "statistic")) : "");
    return true;
}

static int inspect(settings *flags) {
    inspected it = {.with_ops = given(&flags->precision) || given(&flags->opt_level)};
    bool done = precision_resolve(flags) && check_model_name(flags->operand) &&
                open_inspected(&it, flags) && (!it.with_ops || precision_apply(it.model, flags));
    if (done) {
        output_release();
        done = (flags->json.integer ? report_json : report)(&it);
    }
    trga_model_free(it.model);
    trga_weights_free(it.file);
    return done ? EXIT_DONE : EXIT_USAGE;
}

static const flag model_table[] = {MODEL_CONFIG_FLAG};
static const flag_group model_flags = FLAG_GROUP("Model", model_table);

const command inspect_command = {
    .name = "inspect",
    .operand = "MODEL",
    .usage = "MODEL [FLAGS]",
    .summary = "Show a model's layers, tensors and metadata",
    .details =
        "MODEL is a built-in name, a run, any .safetensors, .pt or .onnx file, a Hugging Face "
        "folder, or hf:OWNER/NAME. With a precision, it also lists each op and its types.",
    .example = "triga inspect lenet",
    .groups = (const flag_group *const[]){&model_flags, &precision_flags, &format_flags, NULL},
    .run = inspect,
};
