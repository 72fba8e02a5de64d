/* An initializer of floats is a parameter if a layer has it as a weight. Any other is one too,
 * unless it is a setting of an op, a buffer, or something that the exporter made. */
#include "formats/onnx/parameters.h"

#include <fnmatch.h>
#include <string.h>

#include "base/dtype.h"
#include "formats/json.h"

#define KIND_NOTE "pkg.torch.export.graph_signature.InputSpec.kind"
#define FOLDED_NOTE "pkg.onnxscript.optimizer.folded_from"

typedef struct usage {
    int count, as_vector; /* the second are its uses as a norm's weight, or a bias */
    bool as_weight, as_setting, as_statistic;
    const char *kind;        /* as the dynamo exporter notes it, or NULL */
    const onnx_node *matmul; /* that multiplies by it */
    const char *folded_from;
} usage;

typedef struct search {
    onnx_graph *graph;
    initializers *found;
    json_t *places; /* by name */
    usage *usages;
    json_t *compared; /* the names of what is, or is cut to be, compared */
    bool is_pytorchs, has_notes;
    arena *memory;
} search;

static int place_of(const search *s, const char *name) {
    const json_t *place = json_object_get(s->places, name);
    return place != NULL ? (int)json_integer_value(place) : -1;
}

static bool matches(const char *name, const char *const *patterns) {
    for (; *patterns != NULL; patterns++) {
        if (fnmatch(*patterns, name, 0) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_pytorchs(const onnx_model *model) {
    return model->producer_name != NULL && strcmp(model->producer_name, "pytorch") == 0;
}

static bool is_generated(const char *name) {
    return matches(name,
                   (const char *const[]){"onnx::*", "val_[0-9]*", "/*", "*weight_bias", NULL});
}

static trga_status add(search *s, initializer entry) {
    initializer *added = ARENA_APPEND(s->memory, s->found->all, s->found->count);
    if (added == NULL || json_object_set_new_nocheck(s->places, entry.tensor->name,
                                                     json_integer(s->found->count - 1)) != 0) {
        return FAIL(TRGA_ERROR_MEMORY, "out of memory while reading the initializers");
    }
    *added = entry;
    return TRGA_OK;
}

static trga_status add_copy(search *s, int original, const char *name) {
    initializer copy = s->found->all[original];
    copy.tensor = arena_copy(s->memory, copy.tensor, 1, sizeof *copy.tensor);
    if (copy.tensor == NULL || (copy.tensor->name = arena_copy_string(s->memory, name)) == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    return add(s, copy);
}

/* The TorchScript exporter stores equal tensors once, and gives the others as its Identity. */
static trga_status restore_copies(search *s) {
    onnx_graph *g = s->graph;
    size_t kept = 0;
    for (size_t i = 0; i < g->n_node; i++) {
        onnx_node *n = g->node[i];
        bool is_copy = onnx_node_is(n, "Identity") && n->n_input == 1 && n->n_output == 1 &&
                       place_of(s, n->input[0]) >= 0 && place_of(s, n->output[0]) < 0 &&
                       n->output[0][0] != '/' && strncmp(n->name, "node_", strlen("node_")) != 0;
        TRY(is_copy ? add_copy(s, place_of(s, n->input[0]), n->output[0]) : TRGA_OK);
        g->node[kept] = n;
        kept += !is_copy;
    }
    g->n_node = kept;
    return TRGA_OK;
}

/* ---- Uses ---- */

static void note_use(usage *u, const onnx_node *n, size_t input, const onnx_tensor *tensor) {
    static const char *const layers[] = {"Conv", "Gemm", "*Normalization", "PRelu", NULL};
    static const char *const settings[] = {"Clip", "Pow", "Resize", "Dropout", "Pad", NULL};
    bool is_matrix = tensor->n_dims == 2;
    u->count++;
    u->as_vector += onnx_node_is(n, "Add") || matches(n->op_type, layers);
    u->matmul = onnx_node_is(n, "MatMul") && input == 1 && is_matrix ? n : u->matmul;
    u->as_statistic |= onnx_node_is(n, "BatchNormalization") && input > 0;
    u->as_setting |= input > 0 && matches(n->op_type, settings);
    u->as_weight |= u->matmul != NULL || (input > 0 && matches(n->op_type, layers)) ||
                    (onnx_node_is(n, "Gather") && input == 0 && is_matrix);
}

static trga_status find_uses(search *s) {
    const onnx_graph *g = s->graph;
    s->usages = arena_allocate(s->memory, (size_t)s->found->count, sizeof *s->usages);
    if (s->usages == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (size_t i = 0; i < g->n_node; i++) {
        for (size_t j = 0; j < g->node[i]->n_input; j++) {
            int place = place_of(s, g->node[i]->input[j]);
            if (place >= 0) {
                note_use(&s->usages[place], g->node[i], j, s->found->all[place].tensor);
            }
        }
    }
    for (size_t i = 0; i < g->n_value_info; i++) {
        int place = place_of(s, g->value_info[i]->name);
        if (place >= 0) {
            s->usages[place].kind = onnx_port_note(g->value_info[i], KIND_NOTE, s->memory);
            s->has_notes |= s->usages[place].kind != NULL;
            s->usages[place].folded_from = onnx_port_note(g->value_info[i], FOLDED_NOTE, s->memory);
        }
    }
    return TRGA_OK;
}

/* Such as a triangle of ones that is a buffer, which the TorchScript exporter does not mark. */
static void find_compared(search *s) {
    static const char *const tests[] = {"Equal", "Less*", "Greater*", NULL};
    static const char *const cuts[] = {"Slice", "Unsqueeze", "Expand", "Cast", NULL};
    for (size_t i = s->graph->n_node; i-- > 0;) {
        const onnx_node *n = s->graph->node[i];
        if (n->n_input > 0 && n->n_output > 0 &&
            (matches(n->op_type, tests) ||
             (matches(n->op_type, cuts) && json_object_get(s->compared, n->output[0]) != NULL))) {
            (void)json_object_set_new_nocheck(s->compared, n->input[0], json_true());
        }
    }
}

/* Each batch norm gets tensors of its own, where the dynamo exporter has merged equal ones. */
static trga_status separate_norms(search *s, onnx_node *n, int listed) {
    static const char *const parts[] = {"", "weight", "bias", "running_mean", "running_var"};
    for (size_t i = 1; n->n_output > 0 && i < n->n_input && i < COUNT_OF(parts); i++) {
        int place = place_of(s, n->input[i]);
        if (place >= 0 && place < listed && s->usages[place].count > 1) {
            short_text name = {""};
            text_append(name.chars, sizeof name.chars, "onnx::%.150s.%s", n->output[0], parts[i]);
            TRY(add_copy(s, place, name.chars));
            n->input[i] = s->found->all[s->found->count - 1].tensor->name;
        }
    }
    return TRGA_OK;
}

/* ---- Linear layers whose weights were transposed, and lost their names ---- */

/* From a note such as "['fc.weight']", or else from the name of the bias that is added next. */
static short_text former_name(const search *s, const usage *u, size_t next) {
    short_text name = {""};
    const char *note = u->folded_from;
    if (note != NULL && fnmatch("\\['*weight'\\]", note, 0) == 0 && strchr(note, ',') == NULL) {
        text_append(name.chars, sizeof name.chars, "%.*s", (int)strlen(note) - 4, note + 2);
        return name;
    }
    const onnx_node *add = next < s->graph->n_node ? s->graph->node[next] : NULL;
    for (size_t i = 0; add != NULL && onnx_node_is(add, "Add") && add->n_input == 2 && i < 2; i++) {
        const char *bias = add->input[i];
        if (strcmp(add->input[1 - i], u->matmul->output[0]) == 0 && place_of(s, bias) >= 0 &&
            fnmatch("*bias", bias, 0) == 0) {
            text_append(name.chars, sizeof name.chars, "%.*sweight",
                        (int)(strlen(bias) - strlen("bias")), bias);
        }
    }
    return name;
}

/* Gives the weight its name and shape back, and returns the node that transposes it; or NULL. */
static trga_status restore_weight(onnx_node **transpose, search *s, size_t index) {
    const onnx_node *n = s->graph->node[index];
    int place = n->n_input == 2 && n->n_output == 1 ? place_of(s, n->input[1]) : -1;
    *transpose = NULL;
    if (place < 0 || s->usages[place].matmul != n || s->usages[place].count > 1 ||
        !is_generated(n->input[1])) {
        return TRGA_OK;
    }
    short_text name = former_name(s, &s->usages[place], index + 1);
    if (name.chars[0] == '\0' || place_of(s, name.chars) >= 0) {
        return TRGA_OK;
    }
    initializer *weight = &s->found->all[place];
    onnx_tensor *t = weight->tensor;
    *transpose = arena_copy(s->memory, n, 1, sizeof *n);
    t->dims = arena_copy(s->memory, (int64_t[]){t->dims[1], t->dims[0]}, 2, sizeof(int64_t));
    t->name = arena_copy_string(s->memory, name.chars);
    char *op_type = arena_copy_string(s->memory, "Transpose");
    if (*transpose == NULL || t->dims == NULL || t->name == NULL || op_type == NULL ||
        json_object_set_new_nocheck(s->places, t->name, json_integer(place)) != 0) {
        return TRGA_ERROR_MEMORY;
    }
    weight->transposed = true;
    (*transpose)->op_type = op_type;
    (*transpose)->input = &t->name;
    (*transpose)->output = &n->input[1];
    (*transpose)->n_input = 1;
    (*transpose)->n_attribute = 0;
    return TRGA_OK;
}

static trga_status restore_weights(search *s) {
    onnx_graph *g = s->graph;
    onnx_node **nodes = arena_allocate(s->memory, 2 * g->n_node, sizeof(onnx_node *));
    if (nodes == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    size_t count = 0;
    for (size_t i = 0; i < g->n_node; i++) {
        TRY(restore_weight(&nodes[count], s, i));
        count += nodes[count] != NULL;
        nodes[count++] = g->node[i];
    }
    g->node = nodes;
    g->n_node = count;
    return TRGA_OK;
}

/* ---- Deciding ---- */

static void decide(const search *s, initializer *entry, const usage *u) {
    const onnx_tensor *t = entry->tensor;
    bool is_noted = u->kind != NULL && strcmp(u->kind, "PARAMETER") == 0;
    bool is_named =
        s->has_notes ? is_noted : !is_generated(t->name) && (t->n_dims > 0 || s->is_pytorchs);
    bool is_free = is_named && !u->as_setting && json_object_get(s->compared, t->name) == NULL;
    bool is_weight = u->as_statistic || (u->as_weight && (u->kind == NULL || is_noted));
    entry->is_parameter =
        dtype_is_float(onnx_dtype(t->data_type)) && ((is_weight && t->n_dims > 0) || is_free);
    entry->nameless = entry->is_parameter && is_generated(t->name);
    entry->may_be_merged =
        entry->is_parameter && s->has_notes && t->n_dims == 1 && u->as_vector > 1;
}

static trga_status search_graph(search *s, const onnx_spans *spans) {
    onnx_graph *g = s->graph;
    for (int i = 0; i < spans->count; i++) {
        TRY(add(s, (initializer){.tensor = g->initializer[i], .span = spans->of[i]}));
    }
    TRY(restore_copies(s));
    TRY(find_uses(s));
    int listed = s->found->count;
    for (size_t i = 0; s->has_notes && i < g->n_node; i++) {
        TRY(onnx_node_is(g->node[i], "BatchNormalization") ? separate_norms(s, g->node[i], listed)
                                                           : TRGA_OK);
    }
    TRY(find_uses(s));
    TRY(restore_weights(s));
    find_compared(s);
    for (int i = 0; i < s->found->count; i++) {
        decide(s, &s->found->all[i], &s->usages[i]);
    }
    return TRGA_OK;
}

trga_status onnx_find_parameters(initializers *found, onnx_model *model, const onnx_spans *spans,
                                 arena *memory) {
    search s = {.graph = model->graph,
                .found = found,
                .places = json_object(),
                .compared = json_object(),
                .is_pytorchs = is_pytorchs(model),
                .memory = memory};
    trga_status status = search_graph(&s, spans);
    json_decref(s.places);
    json_decref(s.compared);
    return status;
}

/* ---- What an export for inference has lost ---- */

static bool has_node(const onnx_graph *g, const char *op_type) {
    for (size_t i = 0; i < g->n_node; i++) {
        if (onnx_node_is(g->node[i], op_type)) {
            return true;
        }
    }
    return false;
}

trga_status onnx_describe_losses(const char **text, const onnx_model *model,
                                 const initializers *found, arena *memory) {
    bool folded = false;
    const char *nameless = NULL;
    const char *shared = NULL;
    for (int index = 0; index < found->count; index++) {
        const initializer *i = &found->all[index];
        folded |=
            i->nameless &&
            matches(i->tensor->name, (const char *const[]){"onnx::Conv_*", "*weight_bias", NULL});
        shared = i->may_be_merged ? i->tensor->name : shared;
        nameless = nameless == NULL && i->nameless ? i->tensor->name : nameless;
    }
    bool lacks_dropout = !has_node(model->graph, "Dropout") &&
                         (nameless != NULL || !has_node(model->graph, "BatchNormalization"));
    char line[ERROR_MESSAGE_SIZE] = "";
    if (folded) {
        text_append(line, sizeof line, "its batch norms were folded into its convolutions; ");
    }
    if (nameless != NULL) {
        text_append(line, sizeof line, "weights such as %.100s have lost their names; ", nameless);
    }
    if (shared != NULL) {
        text_append(line, sizeof line,
                    "several layers share %.100s, as they do when equal tensors are merged; ",
                    shared);
    }
    if (lacks_dropout) {
        text_append(line, sizeof line, "it has no dropout, which an export for inference drops; ");
    }
    char whole[ERROR_MESSAGE_SIZE] = "";
    if (is_pytorchs(model) && line[0] != '\0') {
        text_append(whole, sizeof whole,
                    "about the ONNX model: %sif the module is not so, export module.train() with "
                    "optimize=False, or with dynamo=False, do_constant_folding=False and "
                    "training=TrainingMode.TRAINING",
                    line);
    }
    *text = arena_copy_string(memory, whole);
    return *text != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}
