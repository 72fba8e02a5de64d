/* Lists an ONNX file as a table of weights, and describes its model in that table's metadata. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>

#include "base/dtype.h"
#include "formats/model_file.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/parameters.h"
#include "formats/tokenizer_files.h"
#include "graph/op.h"
#include "ops/attention.h"
#include "runtime/model.h"

typedef struct listing {
    trga_weights *weights;
    int own_part;
    const char *path;
    onnx_model *model;
    initializers found;
    stored_tensor *stored; /* by initializer */
    arena memory;
} listing;

bool is_onnx_path(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot != NULL && strcasecmp(dot, ".onnx") == 0;
}

/* ---- Where the elements are ----------------------------------------------------------------- */

static const char *external(const onnx_tensor *t, const char *key) {
    for (size_t i = 0; i < t->n_external_data; i++) {
        if (t->external_data[i]->key != NULL && strcmp(t->external_data[i]->key, key) == 0) {
            return t->external_data[i]->value;
        }
    }
    return NULL;
}

static bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

/* The model's folder is also that of the file that it links to, as in Hugging Face's cache. */
static trga_status check_location(const listing *l, const char *location, const char *path) {
    file_path slashed = path_format("/%s/", location);
    file_path real;
    file_path folder;
    file_path model;
    bool stays = location[0] != '/' && strstr(slashed.chars, "/../") == NULL;
    if (stays && (realpath(path, real.chars) == NULL || realpath(l->path, model.chars) == NULL ||
                  realpath(path_folder(l->path).chars, folder.chars) == NULL)) {
        return file_failure(path, "open the model's external data");
    }
    return stays && (is_within(real.chars, folder.chars) ||
                     is_within(real.chars, path_folder(model.chars).chars))
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID,
                      "its external data, %.200s, is outside the model's folder; move it there",
                      location);
}

static trga_status no_tensors(trga_weights *weights, const weights_part *part) {
    (void)weights;
    (void)part;
    return TRGA_OK;
}

static trga_status open_external(stored_tensor *stored, listing *l, const onnx_tensor *t) {
    const char *location = external(t, "location");
    const char *offset = external(t, "offset");
    if (location == NULL || (offset != NULL && offset[strspn(offset, "0123456789")] != '\0')) {
        return FAIL(TRGA_ERROR_INVALID, "its external data has no place" FILE_IS_DAMAGED);
    }
    file_path path = path_join(path_folder(l->path).chars, location);
    trga_weights *w = l->weights;
    stored->begin = offset != NULL ? strtoull(offset, NULL, 10) : 0;
    for (stored->part = 0; stored->part < w->part_count; stored->part++) {
        if (location[0] != '/' && strcmp(w->parts[stored->part].path, path.chars) == 0) {
            return TRGA_OK;
        }
    }
    TRY(check_location(l, location, path.chars));
    return weights_add_file(w, path.chars, no_tensors);
}

/* Leaves `stored` empty for a tensor whose elements were parsed with it. */
static trga_status locate(stored_tensor *stored, listing *l, const initializer *entry) {
    const onnx_tensor *t = entry->tensor;
    bool is_external = t->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    *stored = (stored_tensor){.info = {.name = t->name, .dtype = onnx_dtype(t->data_type)},
                              .part = l->own_part};
    stored->dtype_name = trga_dtype_name(stored->info.dtype);
    TRY(onnx_tensor_shape(&stored->info.shape, t));
    uint64_t bytes = (uint64_t)shape_elements(&stored->info.shape) * dtype_size(stored->info.dtype);
    if (!is_external && entry->span.count == 0) {
        return !entry->is_parameter || bytes == 0
                   ? TRGA_OK
                   : FAIL(TRGA_ERROR_UNSUPPORTED, "its elements are not stored as raw data");
    }
    stored->begin = (uint64_t)entry->span.first;
    TRY(is_external ? open_external(stored, l, t) : TRGA_OK);
    stored->end = add_saturating(stored->begin, bytes);
    if (stored->end > l->weights->parts[stored->part].size ||
        (!is_external && bytes != (uint64_t)entry->span.count)) {
        return FAIL(TRGA_ERROR_INVALID, "its data does not fit its shape, %s" FILE_IS_DAMAGED,
                    shape_text(&stored->info.shape).chars);
    }
    return TRGA_OK;
}

/* ---- The outline ---------------------------------------------------------------------------- */

/* Makes the tensor a parameter with no elements, or a constant that has all its own. */
static trga_status outline_tensor(listing *l, int index, uint64_t *total) {
    const stored_tensor *stored = &l->stored[index];
    const initializer *entry = &l->found.all[index];
    onnx_tensor *t = entry->tensor;
    uint64_t bytes = stored->end - stored->begin;
    t->n_external_data = 0;
    t->doc_string = NULL;
    t->has_data_location = entry->is_parameter && bytes > 0;
    t->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    if (entry->is_parameter || bytes == 0) {
        return TRGA_OK;
    }
    if ((*total += bytes) > LARGEST_OUTLINE) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "with it, the constants are over %s",
                    text_bytes(LARGEST_OUTLINE).chars);
    }
    const weights_part *part = &l->weights->parts[stored->part];
    t->has_raw_data = true;
    t->raw_data = (ProtobufCBinaryData){bytes, arena_allocate(&l->memory, bytes, 1)};
    return t->raw_data.data != NULL
               ? file_read_at(part->descriptor, part->path, t->raw_data.data, bytes, stored->begin)
               : TRGA_ERROR_MEMORY;
}

static void drop_remarks(onnx_port **ports, size_t count) {
    for (size_t i = 0; i < count; i++) {
        ports[i]->doc_string = NULL;
        ports[i]->base.n_unknown_fields = 0;
    }
}

static trga_status make_outline(char **outline, listing *l) {
    onnx_graph g = *l->model->graph;
    g.n_initializer = (size_t)l->found.count;
    g.initializer = arena_allocate(&l->memory, g.n_initializer, sizeof(onnx_tensor *));
    l->stored = arena_allocate(&l->memory, g.n_initializer, sizeof *l->stored);
    if (g.initializer == NULL || l->stored == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    uint64_t total = 0;
    for (int i = 0; i < l->found.count; i++) {
        g.initializer[i] = l->found.all[i].tensor;
        trga_status status = locate(&l->stored[i], l, &l->found.all[i]);
        status = status == TRGA_OK ? outline_tensor(l, i, &total) : status;
        if (status != TRGA_OK) {
            error_prefix("initializer '%.200s'", g.initializer[i]->name);
            return status;
        }
    }
    for (size_t i = 0; i < g.n_node; i++) { /* which may be stack traces, with their paths */
        g.node[i]->doc_string = NULL;
    }
    drop_remarks(g.input, g.n_input);
    drop_remarks(g.output, g.n_output);
    g.doc_string = NULL;
    g.n_value_info = g.n_sparse_initializer = g.n_quantization_annotation = 0;
    onnx_model bare = ONNX__MODEL_PROTO__INIT;
    bare.n_opset_import = l->model->n_opset_import;
    bare.opset_import = l->model->opset_import;
    bare.graph = &g;
    return onnx_to_outline(outline, &bare, &l->memory);
}

/* ---- The model ------------------------------------------------------------------------------ */

static bool is_causal(const definition *d) {
    for (const node *n = d->graph->first; n != NULL; n = n->next) {
        if (n->op == &op_attention && ((const attention_attributes *)n->attributes)->causal) {
            return true;
        }
    }
    return false;
}

static trga_status infer_task(trga_task *task, const definition *d, const trga_shape *output) {
    bool is_text = port_has_sequence(&d->inputs[0]);
    bool per_token = is_text && output->rank == 3 && output->dims[1] == TRGA_SEQUENCE;
    if ((output->rank != 2 && !per_token) || output->dims[0] != TRGA_BATCH ||
        output->dims[output->rank - 1] < 1) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "its first output is %s, but must be [batch, outputs], or for a language "
                    "model [batch, sequence, vocabulary]",
                    shape_text(output).chars);
    }
    *task = per_token             ? (is_causal(d) ? TRGA_TASK_LM : TRGA_TASK_MLM)
            : output->dims[1] > 1 ? TRGA_TASK_CLASSIFICATION
                                  : TRGA_TASK_REGRESSION;
    return TRGA_OK;
}

/* The last layer with parameters, if it makes the outputs and is not the whole model. */
static const char *find_head(const definition *d, int64_t outputs) {
    for (int i = d->layer_count - 1; i >= 0; i--) {
        const trga_layer_info *layer = &d->layers[i];
        if (layer->parameters > 0) {
            int weight = definition_find_parameter(d, path_format("%s.weight", layer->name).chars);
            const trga_shape *shape = weight >= 0 ? &d->parameters[weight].info.shape : NULL;
            return shape != NULL && shape->rank >= 2 && shape->dims[0] == outputs &&
                           d->parameter_count > 2
                       ? layer->name
                       : "";
        }
    }
    return "";
}

static trga_status describe(listing *l, const definition *d, const value *y, const char *outline) {
    trga_task task = TRGA_TASK_INFER;
    TRY(infer_task(&task, d, &y->type.shape));
    const port *input = &d->inputs[0];
    int64_t outputs = y->type.shape.rank == 2 ? y->type.shape.dims[1] : 0;
    int64_t vocabulary = 0;
    for (int i = 0; i < d->input_count; i++) {
        vocabulary = max_i64(vocabulary, d->inputs[i].class_count);
    }
    json_t *dims = json_array();
    for (int axis = 1; !port_has_sequence(input) && axis < input->info.shape.rank; axis++) {
        (void)json_array_append_new(dims, json_integer(input->info.shape.dims[axis]));
    }
    json_t *config =
        json_pack("{so sI ss s{ss sI ss}}", "input_shape", dims, "outputs", (json_int_t)outputs,
                  "task", model_task_name(task), "settings", "head", find_head(d, outputs),
                  "vocab_size", (json_int_t)vocabulary, "outline", outline);
    char *text = NULL;
    trga_status status =
        config != NULL ? json_print(&text, config, JSON_COMPACT) : json_out_of_memory();
    status = status == TRGA_OK ? weights_set_metadata(l->weights, MODEL_KEY_CONFIG, text) : status;
    memory_free(text);
    json_decref(config);
    return status;
}

/* With a definition, only those that it has. */
static trga_status add_parameters(listing *l, const definition *d) {
    for (int i = 0; i < l->found.count; i++) {
        stored_tensor *stored = &l->stored[i];
        if (l->found.all[i].is_parameter &&
            (d == NULL || definition_find_parameter(d, stored->info.name) >= 0)) {
            int64_t columns_first[] = {1, stored->info.shape.dims[0]};
            stored->strides = l->found.all[i].transposed ? columns_first : NULL;
            TRY(weights_add_tensor(l->weights, stored));
            stored->strides = NULL;
            l->weights->tensors[l->weights->tensor_count - 1].part = stored->part;
        }
    }
    return TRGA_OK;
}

static trga_status add_metadata(listing *l) {
    static const char *const kept[] = {MODEL_KEY_CLASS_NAMES, MODEL_KEY_PREPROCESSING,
                                       METADATA_TOKENIZER};
    for (size_t i = 0; i < l->model->n_metadata_props; i++) {
        const Onnx__StringStringEntryProto *entry = l->model->metadata_props[i];
        for (int j = 0; entry->key != NULL && entry->value != NULL && j < COUNT_OF(kept); j++) {
            TRY(strcmp(entry->key, kept[j]) == 0
                    ? weights_set_metadata(l->weights, entry->key, entry->value)
                    : TRGA_OK);
        }
    }
    const char *losses = NULL;
    TRY(onnx_describe_losses(&losses, l->model, &l->found, &l->memory));
    TRY(losses[0] != '\0' ? weights_set_metadata(l->weights, METADATA_TRAINING_WARNING, losses)
                          : TRGA_OK);
    return weights_set_metadata(l->weights, MODEL_KEY_ARCHITECTURE, ONNX_ARCHITECTURE);
}

static trga_status list(listing *l, const uint8_t *bytes, size_t size) {
    onnx_spans spans = {0};
    char *outline = NULL;
    TRY(onnx_parse(&l->model, &spans, bytes, size, &l->memory));
    TRY(onnx_find_parameters(&l->found, l->model, &spans, &l->memory));
    TRY(make_outline(&outline, l));
    TRY(add_metadata(l));

    definition *d = NULL;
    TRY(trga_graph_create(&d));
    const value *y = onnx_translate(d, outline, &(onnx_sizes){.head = NULL});
    error_save(&l->weights->config_error,
               y != NULL ? describe(l, d, y, outline) : trga_graph_status(d));
    trga_status status = add_parameters(l, y != NULL ? d : NULL);
    trga_graph_free(d);
    return status;
}

trga_status onnx_list(trga_weights *weights, const weights_part *part) {
    size_t size = part->size;
    if (size == 0) {
        return FAIL(TRGA_ERROR_INVALID, "it is empty; export or fetch it again");
    }
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, part->descriptor, 0);
    if (bytes == MAP_FAILED) {
        return file_failure(part->path, "map it");
    }
    listing l = {.weights = weights, .own_part = weights->part_count - 1, .path = part->path};
    trga_status status = list(&l, bytes, size);
    arena_release(&l.memory);
    munmap(bytes, size);
    return status;
}
