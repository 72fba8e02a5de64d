/* Translates an outline: links its nodes, declares its inputs, and runs the rule of each node that
 * its first output needs. */
#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "formats/onnx/importer.h"

enum { OLDEST_OPSET = 13, MOST_TENSORS = 200000, USUAL_LENGTH = 224 };

/* ---- Linking -------------------------------------------------------------------------------- */

static bool has_term(const importer *im, const char *name) {
    return json_object_get(im->places, name) != NULL;
}

static term *find_term(const importer *im, const char *name) {
    const json_t *place = json_object_get(im->places, name);
    return place != NULL ? &im->terms[json_integer_value(place)] : NULL;
}

static trga_status add_term(term **added, importer *im, const char *name) {
    if (has_term(im, name)) {
        return FAIL(TRGA_ERROR_INVALID, "two tensors are named '%.100s'" FILE_IS_DAMAGED, name);
    }
    *added = &im->terms[im->term_count];
    **added = (term){.name = name, .dtype = TRGA_F32};
    int place = im->term_count++;
    return name[0] == '\0' ||
                   json_object_set_new_nocheck(im->places, name, json_integer(place)) == 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_MEMORY, "out of memory while reading the graph");
}

static const char *step_name(const step *s) {
    return s->node->name[0] != '\0' ? s->node->name : s->node->output[0];
}

static const rule *find_rule(const onnx_node *n) {
    static const rule *const tables[] = {arithmetic_rules, movement_rules, index_rules, layer_rules,
                                         image_rules};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const rule *r = tables[i]; r->op_type != NULL; r++) {
            if (onnx_node_is(n, r->op_type)) {
                return r;
            }
        }
    }
    return NULL;
}

static trga_status link_step(step *s, importer *im, const onnx_node *n) {
    *s = (step){.im = im,
                .node = n,
                .rule = find_rule(n),
                .in = arena_allocate(&im->memory, n->n_input, sizeof(term *)),
                .out = arena_allocate(&im->memory, n->n_output, sizeof(term *)),
                .in_count = (int)n->n_input,
                .out_count = (int)n->n_output};
    if (s->in == NULL || s->out == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int least = s->rule != NULL ? s->rule->least_inputs : 0;
    bool is_list = s->rule != NULL && (s->rule->scalar != NULL || onnx_node_is(n, "Concat") ||
                                       s->rule->binary != NULL);
    bool is_whole = s->in_count >= least && s->out_count > 0;
    for (int i = 0; is_whole && i < s->in_count; i++) {
        s->in[i] = find_term(im, n->input[i]);
        is_whole = has_term(im, n->input[i]) || (n->input[i][0] == '\0' && i >= least && !is_list);
    }
    if (!is_whole) {
        return FAIL(TRGA_ERROR_INVALID,
                    "node '%.100s' (%.100s) lacks an output or an input, or comes before the node "
                    "that makes it",
                    n->name, n->op_type);
    }
    for (int i = 0; i < s->out_count; i++) {
        TRY(add_term(&s->out[i], im, n->output[i]));
        s->out[i]->producer = s;
    }
    return TRGA_OK;
}

/* ---- Inputs --------------------------------------------------------------------------------- */

static int64_t fixed_length(const Onnx__TensorShapeProto__Dimension *dim) {
    bool is_fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
    return is_fixed && dim->dim_value > 0 ? dim->dim_value : 0;
}

/* Each input has its own ids at the probes. A mask has only 0 and 1, and its rows begin with 1. */
static trga_status declare_tokens(importer *im, term *t, const Onnx__TensorShapeProto *shape) {
    if (shape->n_dim != 2 || fixed_length(shape->dim[0]) > 0 || fixed_length(shape->dim[1]) > 0 ||
        im->token_input_count == MOST_TOKEN_INPUTS) {
        return UNSUPPORTED("whole numbers must be [batch, sequence]; export it with both axes "
                           "dynamic, and with no other such input than ids and masks");
    }
    uint32_t state = (uint32_t)im->token_input_count;
    uint32_t kinds = strstr(t->name, "mask") != NULL ? 2 : 4;
    for (int probe = 0; probe < PROBES; probe++) {
        batch_dims size = probe_sizes[probe];
        TRY(numbers_make(&t->at[probe], im, TRGA_SHAPE(size.rows, size.length)));
        for (int64_t i = 0; i < size.rows * size.length; i++) {
            state = state * 1664525 + 1013904223;
            t->at[probe].data[i] = i % size.length == 0 ? 1 : (state >> 24) % kinds;
        }
    }
    t->is_known = t->varies = true;
    t->has_ids = kinds > 2;
    t->ids = trga_input(im->model, t->name, TRGA_I64, TRGA_SHAPE(TRGA_BATCH, TRGA_SEQUENCE));
    im->token_inputs[im->token_input_count++] = t;
    return graph_status(im->graph);
}

static trga_status declare_floats(importer *im, term *t, const Onnx__TensorShapeProto *shape) {
    if (shape->n_dim < 2 || shape->n_dim > TRGA_MAX_RANK) {
        return UNSUPPORTED("it must have the batch and from 1 to %d more dimensions",
                           TRGA_MAX_RANK - 1);
    }
    trga_shape sample = {.rank = (int)shape->n_dim - 1};
    for (int axis = 0; axis < sample.rank; axis++) {
        int64_t length = fixed_length(shape->dim[axis + 1]);
        sample.dims[axis] = length > 0 ? length : USUAL_LENGTH;
    }
    sample = im->sizes->input_shape.rank > 0 ? im->sizes->input_shape : sample;
    im->fixed_batch = fixed_length(shape->dim[0]);
    t->value = trga_input(im->model, t->name, TRGA_F32, shape_with(&sample, 0, TRGA_BATCH));
    return graph_status(im->graph);
}

static trga_status declare_input(importer *im, term *t, const onnx_port *given) {
    const Onnx__TypeProto *type = given->type;
    bool is_tensor = type != NULL && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
                     type->tensor_type->shape != NULL;
    t->dtype = is_tensor ? onnx_dtype(type->tensor_type->elem_type) : TRGA_SAME_DTYPE;
    if (t->dtype == TRGA_SAME_DTYPE) {
        return UNSUPPORTED("it is not a tensor of numbers with a shape");
    }
    bool is_float = dtype_is_float(t->dtype);
    if (im->model->input_count > (is_float ? 0 : im->token_input_count)) {
        return UNSUPPORTED("a model may have one input of floats, or else only tokens");
    }
    return (is_float ? declare_floats : declare_tokens)(im, t, type->tensor_type->shape);
}

static trga_status declare_inputs(importer *im, const onnx_graph *g) {
    for (size_t i = 0; i < g->n_input; i++) {
        term *t = find_term(im, g->input[i]->name);
        bool is_read = t != NULL && t->is_needed && t->stored == NULL;
        trga_status status = is_read ? declare_input(im, t, g->input[i]) : TRGA_OK;
        if (status != TRGA_OK) {
            error_prefix("input '%.100s'", t->name);
            return status;
        }
    }
    return im->model->input_count > 0 ? TRGA_OK
                                      : UNSUPPORTED("its first output depends on no input");
}

static trga_status declare_initializer(importer *im, term *t) {
    t->dtype = onnx_dtype(t->stored->data_type);
    t->is_known = !onnx_is_parameter(t->stored);
    if (!t->is_known) {
        t->parameter = t;
        return TRGA_OK;
    }
    trga_status status = numbers_read(&t->at[0], im, t->stored);
    if (status != TRGA_OK) {
        error_prefix("initializer '%.100s'", t->name);
    }
    for (int probe = 1; probe < PROBES; probe++) {
        t->at[probe] = t->at[0];
    }
    return status;
}

/* ---- Planning ------------------------------------------------------------------------------- */

static trga_status link_graph(importer *im, const onnx_graph *g) {
    size_t count = g->n_initializer + g->n_input;
    for (size_t i = 0; i < g->n_node; i++) {
        count += g->node[i]->n_output;
    }
    if (count > MOST_TENSORS) {
        return UNSUPPORTED("it has over %d tensors", MOST_TENSORS);
    }
    im->terms = arena_allocate(&im->memory, count, sizeof *im->terms);
    im->steps = arena_allocate(&im->memory, g->n_node, sizeof *im->steps);
    if (im->terms == NULL || im->steps == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    term *added = NULL;
    for (size_t i = 0; i < g->n_initializer; i++) {
        TRY(add_term(&added, im, g->initializer[i]->name));
        added->stored = g->initializer[i];
    }
    for (size_t i = 0; i < g->n_input; i++) {
        TRY(!has_term(im, g->input[i]->name) ? add_term(&added, im, g->input[i]->name) : TRGA_OK);
    }
    for (; (size_t)im->step_count < g->n_node; im->step_count++) {
        TRY(link_step(&im->steps[im->step_count], im, g->node[im->step_count]));
    }
    return TRGA_OK;
}

/* The loss takes logits. */
static term *before_softmax(term *y) {
    const step *last = y->producer;
    int64_t axis = step_is(last, "Softmax") ? onnx_integer(last->node, "axis", -1) : 0;
    return axis == -1 || axis == 1 ? last->in[0] : y;
}

static void count_uses(importer *im, term *output) {
    output->uses++;
    output->is_needed = true;
    for (step *s = im->steps + im->step_count; s-- > im->steps;) {
        for (int i = 0; i < s->out_count; i++) {
            s->is_needed |= s->out[i]->is_needed;
        }
        for (int i = 0; s->is_needed && i < s->in_count; i++) {
            if (s->in[i] != NULL) {
                s->in[i]->is_needed = true;
            }
            if (s->in[i] != NULL && !gives_only_a_type(s, i)) {
                s->in[i]->uses++;
                s->in[i]->consumer = s;
            }
        }
    }
}

/* Marks the terms that will be known, and returns whether the step has a rule for its inputs. */
static bool foresee(step *s) {
    bool folds = s->rule != NULL && can_fold(s);
    s->out[0]->is_known = folds;
    if (!folds && step_is(s, "MatMul")) {
        postpone_attention(s);
    }
    return folds || (s->rule != NULL && s->rule->build != NULL) || s->is_postponed;
}

/* Names each op once, and with `with_nodes` its first node. `counts` is by op. */
static void list_lacking(char *list, const importer *im, json_t *counts, bool with_nodes) {
    for (const step *s = im->steps; s < im->steps + im->step_count; s++) {
        const onnx_node *n = s->node;
        int64_t others = json_integer_value(json_object_get(counts, n->op_type)) - 1;
        if (!s->is_lacking || others < 0) {
            continue;
        }
        (void)json_object_del(counts, n->op_type);
        text_append(list, ERROR_MESSAGE_SIZE, "%s%.30s%s%.40s%s", list[0] != '\0' ? ", " : "",
                    n->domain, n->domain[0] != '\0' ? "." : "", n->op_type,
                    s->rule != NULL ? " of activations" : "");
        if (with_nodes) {
            text_append(list, ERROR_MESSAGE_SIZE,
                        others > 0 ? " (node '%.60s' and %" PRId64 " more)" : " (node '%.60s')",
                        step_name(s), others);
        }
    }
}

static trga_status check_ops(importer *im) {
    enum { ROOM = ERROR_MESSAGE_SIZE * 3 / 4 };
    json_t *counts = json_object();
    for (step *s = im->steps; s < im->steps + im->step_count; s++) {
        s->is_lacking = s->is_needed && !foresee(s);
        json_int_t before = json_integer_value(json_object_get(counts, s->node->op_type));
        (void)json_object_set_new_nocheck(counts, s->node->op_type,
                                          json_integer(before + s->is_lacking));
    }
    char lists[2][ERROR_MESSAGE_SIZE] = {""};
    json_t *again = json_copy(counts);
    list_lacking(lists[0], im, counts, true);
    list_lacking(lists[1], im, again, false);
    json_decref(again);
    json_decref(counts);
    return lists[0][0] == '\0'
               ? TRGA_OK
               : UNSUPPORTED("triga lacks these of its ops: %s", lists[strlen(lists[0]) > ROOM]);
}

static trga_status check_opset(const onnx_model *model) {
    for (size_t i = 0; i < model->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *set = model->opset_import[i];
        bool is_main =
            set->domain == NULL || set->domain[0] == '\0' || strcmp(set->domain, "ai.onnx") == 0;
        if (is_main && set->version < OLDEST_OPSET) {
            return UNSUPPORTED("its opset is %" PRId64
                               "; export it with %d or later, or convert it "
                               "with onnx.version_converter",
                               set->version, OLDEST_OPSET);
        }
    }
    return TRGA_OK;
}

/* ---- Running -------------------------------------------------------------------------------- */

/* What is picked from a constant by size, as from a table of positions, is left to the graph. */
static trga_status translate_step(step *s) {
    term *y = s->out[0];
    for (int i = 1; i < s->out_count && !s->rule->several_outputs; i++) {
        if (s->out[i]->uses > 0) {
            return UNSUPPORTED("triga makes only its first output");
        }
    }
    y->is_known = false;
    if (can_fold(s)) {
        TRY(fold_step(s));
        if (!y->doubtful || !dtype_is_float(y->dtype) || s->in[0]->varies || s->in[0]->doubtful ||
            s->rule->build == NULL) {
            return TRGA_OK;
        }
        y->is_known = y->varies = y->doubtful = false;
    }
    if (s->rule->build == NULL) {
        return UNSUPPORTED("triga has this op only for shapes and masks, not for activations");
    }
    y->value = s->rule->build(s);
    return graph_status(s->im->graph);
}

trga_status step_run(step *s) {
    s->is_done = true;
    trga_status status = translate_step(s);
    if (status != TRGA_OK) {
        error_prefix("node '%.100s' (%s)", step_name(s), s->node->op_type);
    }
    return status;
}

static trga_status translate(value **y, importer *im, const char *outline) {
    onnx_model *model = NULL;
    TRY(onnx_from_outline(&model, outline, &im->memory));
    TRY(check_opset(model));
    TRY(link_graph(im, model->graph));
    term *output = find_term(im, model->graph->output[0]->name);
    if (output == NULL) {
        return FAIL(TRGA_ERROR_INVALID, "no node makes its output" FILE_IS_DAMAGED);
    }
    output = im->sizes->keeps_softmax ? output : before_softmax(output);
    count_uses(im, output);
    for (term *t = im->terms; t < im->terms + im->term_count; t++) {
        TRY(t->stored != NULL && t->is_needed ? declare_initializer(im, t) : TRGA_OK);
    }
    TRY(declare_inputs(im, model->graph));
    TRY(check_ops(im));
    for (step *s = im->steps; s < im->steps + im->step_count; s++) {
        TRY(s->is_needed && !s->is_done && !s->is_postponed ? step_run(s) : TRGA_OK);
    }
    *y = value_of(im, output);
    if (*y != NULL && shape_equal(&(*y)->type.shape, &TRGA_SHAPE(TRGA_BATCH))) {
        *y = reshaped(*y, TRGA_SHAPE(TRGA_BATCH, 1));
    }
    return graph_status(im->graph);
}

trga_value *onnx_translate(trga_graph *into, const char *outline, const onnx_sizes *sizes) {
    importer im = {.model = into, .graph = into->graph, .sizes = sizes, .places = json_object()};
    value *y = NULL;
    trga_status status = translate(&y, &im, outline);
    json_decref(im.places);
    arena_release(&im.memory);
    into->graph->error.status = TRGA_OK; /* for the message that names the node */
    return status == TRGA_OK ? y : graph_fail(into->graph, status);
}
