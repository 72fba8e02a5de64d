/* Takes a model's graph as it predicts, translates it node by node, and adds its metadata. */
#include "formats/onnx_export/export.h"

#include <stdlib.h>
#include <string.h>

#include "formats/model_file.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx_export/file.h"
#include "formats/onnx_export/rules.h"
#include "ops/movement.h"
#include "passes/passes.h"
#include "runtime/company.h"

/* ---- The graph ---- */

static home output_home(const definition *d, int index) {
    return (home){SLOT_FIRST_PORT + d->input_count + index, 0};
}

static trga_status keep_prediction(graph *g, const definition *d) {
    for (int i = 0; i < d->output_count; i++) {
        emit_store(g->values[d->outputs[i].value], LAYOUT_ROW_MAJOR, output_home(d, i));
    }
    TRY(pass_fix_statistics(g, d, false));
    TRY(pass_inference(g));
    for (const port *input = d->inputs; input < d->inputs + d->input_count; input++) {
        if (input->is_target && g->values[input->value]->use_count > 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "an output depends on the target '%s', which prediction does not have; "
                        "make it an input",
                        input->info.name);
        }
    }
    return TRGA_OK;
}

static wire *length_along(net *n, wire *x, int axis) {
    return with_integer(n, with_integer(n, NODE(n, "Shape", x), "start", axis), "end", axis + 1);
}

static void translate_inputs(translator *t, const definition *d) {
    for (const port *input = d->inputs; input < d->inputs + d->input_count; input++) {
        if (input->is_target) {
            continue;
        }
        wire *x = t->wires[input->value] = net_input(t->net, &input->info);
        t->batch = t->batch != NULL ? t->batch : length_along(t->net, x, 0);
        if (t->sequence == NULL && port_has_sequence(input)) {
            t->sequence = length_along(t->net, x, 1);
        }
    }
}

static void translate_variables(const translator *t, const definition *d) {
    for (int i = 0; i < d->parameter_count; i++) {
        t->wires[d->parameters[i].value] = translate_parameter(t->net, d, i);
    }
    for (const variable *v = d->constants; v < d->constants + d->constant_count; v++) {
        t->wires[v->value] = net_constant(t->net, TRGA_F32, v->info.shape, v->data);
    }
}

/* Where names clash, the inputs keep theirs, and then the outputs. */
static trga_status translate(net *out, trga_model *model, const graph *g) {
    const definition *d = model->definition;
    translator t = {out, model, net_allocate(out, (size_t)g->value_count, sizeof(wire *)), NULL,
                    NULL};
    trga_tensor_info *outputs = net_allocate(out, (size_t)d->output_count, sizeof *outputs);
    if (t.wires == NULL || outputs == NULL) {
        return error_restore(&out->error);
    }
    translate_inputs(&t, d);
    for (int i = 0; i < d->output_count; i++) {
        outputs[i] = d->outputs[i].info;
        outputs[i].name = net_claim(out, outputs[i].name);
    }
    translate_variables(&t, d);
    for (const node *n = g->first; n != NULL && out->error.status == TRGA_OK; n = n->next) {
        out->scope = n->origin.inside ? d->layers[n->origin.layers_begun - 1].name : "";
        t.wires[n->outputs[0]->id] = translate_node(&t, n);
    }
    for (int i = 0; out->error.status == TRGA_OK && i < d->output_count; i++) {
        net_output(out, t.wires[graph_latest(g, output_home(d, i))->id], &outputs[i]);
    }
    return net_finish(out);
}

static trga_status build(net *n, trga_model *model) {
    graph *g = NULL;
    TRY(graph_clone(&g, model->definition->graph));
    trga_status status = keep_prediction(g, model->definition);
    if (status == TRGA_OK) {
        status = translate(n, model, g);
    }
    graph_free(g);
    const char *architecture = trga_model_metadata(model, MODEL_KEY_ARCHITECTURE);
    n->proto.name = (char *)(architecture != NULL ? architecture : "model");
    return status;
}

/* ---- The model ---- */

static int by_key(const void *a, const void *b) {
    return strcmp(((const Onnx__StringStringEntryProto *)a)->key,
                  ((const Onnx__StringStringEntryProto *)b)->key);
}

/* Borrows the text from `metadata`. */
static trga_status put_metadata(Onnx__ModelProto *head, net *n, json_t *metadata) {
    size_t count = json_object_size(metadata);
    Onnx__StringStringEntryProto *entries = net_allocate(n, count, sizeof *entries);
    head->metadata_props = net_allocate(n, count, sizeof(void *));
    if (entries == NULL || head->metadata_props == NULL) {
        return error_restore(&n->error);
    }
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
        Onnx__StringStringEntryProto *entry = &entries[head->n_metadata_props];
        onnx__string_string_entry_proto__init(entry);
        entry->key = (char *)json_object_iter_key(at);
        entry->value = (char *)json_string_value(json_object_iter_value(at));
        head->metadata_props[head->n_metadata_props++] = entry;
    }
    qsort(entries, count, sizeof *entries, by_key);
    return TRGA_OK;
}

static trga_status check_model(const definition *d) {
    if (d->quantization == QUANTIZATION_AWARE) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "the model was trained for INT8, but its weights are still floats; quantize "
                    "it, and export the result");
    }
    return d->output_count > 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_INVALID, "the model has no output; give it one with trga_output");
}

static trga_status write_model(trga_model *model, const char *path, uint64_t largest_file, net *n,
                               json_t *metadata) {
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.domain = (char *)"";
    opset.has_version = true;
    opset.version = ONNX_OPSET;
    Onnx__ModelProto head = ONNX__MODEL_PROTO__INIT;
    head.has_ir_version = true;
    head.ir_version = ONNX_IR_VERSION;
    head.n_opset_import = 1;
    head.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};
    head.producer_name = (char *)"triga";
    head.producer_version = (char *)TRGA_VERSION;

    TRY(check_model(model->definition));
    TRY(model_materialize(model));
    TRY(model_file_metadata(metadata, model));
    const char *kind = trga_model_metadata(model, MODEL_KEY_ARCHITECTURE);
    if (kind != NULL && strcmp(kind, ONNX_ARCHITECTURE) == 0) { /* whose config is a graph */
        (void)json_object_del(metadata, MODEL_KEY_CONFIG);
    }
    TRY(put_metadata(&head, n, metadata));
    TRY(build(n, model));
    return onnx_write_file(path, &head, n, model, largest_file);
}

trga_status onnx_export(trga_model *model, const char *path, uint64_t largest_file) {
    net n;
    net_begin(&n);
    json_t *metadata = json_object();
    trga_status status = write_model(model, path, largest_file, &n, metadata);
    json_decref(metadata);
    net_release(&n);
    return company_settle(model, status, "the export of a model");
}
