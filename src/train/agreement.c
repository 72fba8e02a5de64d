#include "train/agreement.h"

#include <inttypes.h>

#include "base/hash.h"
#include "data/dataset.h"
#include "runtime/company.h"

trga_status agree_on_count(const trga_model *model, const char *name, int64_t count) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%" PRId64, count);
    return has_company(model) ? world_agree(name, text.chars) : TRGA_OK;
}

static trga_status agree_on_hash(const char *name, int64_t count, const char *unit, uint64_t hash) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "of %" PRId64 " %s with fingerprint %016" PRIx64,
                count, unit, hash);
    return world_agree(name, text.chars);
}

static uint64_t hash_graph(const definition *d) {
    uint64_t hash = 0;
    for (const node *n = d->graph->first; n != NULL; n = n->next) {
        hash = mix_text(hash, n->op->name);
        for (int i = 0; i < operand_count(n); i++) {
            const value *v = node_operand(n, i);
            hash = mix(mix(hash, (uint64_t)v->id), v->trainable);
            hash =
                mix_bytes(hash, v->type.shape.dims, (size_t)v->type.shape.rank * sizeof(int64_t));
        }
    }
    return hash;
}

static trga_status agree_on_precision(const definition *d) {
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "%s at level %d",
                d->tf32 ? "TF32" : trga_dtype_name(d->precision), (int)d->level);
    for (int i = 0; d->layer_precisions != NULL && i < d->layer_count; i++) {
        if (d->layer_precisions[i] != TRGA_SAME_DTYPE) {
            text_append(text.chars, sizeof text.chars, ", '%s' in %s", d->layers[i].name,
                        trga_dtype_name(d->layer_precisions[i]));
        }
    }
    return world_agree("the precision", text.chars);
}

trga_status agree_on_model(const trga_model *model) {
    if (!has_company(model)) {
        return TRGA_OK;
    }
    const definition *d = model->definition;
    const partition *p = model->partition;
    const trga_device_options *o = team_options(model->team);
    const struct {
        const char *name;
        int64_t count;
    } counts[] = {{"seed", (int64_t)model->seed},
                  {"tensor_parallel", p->size.tensor},
                  {"pipeline_parallel", p->size.pipeline},
                  {"zero", p->zero},
                  {"micro_batches", o->micro_batches},
                  {"recompute", o->recompute},
                  {"local_batch_norm", o->local_batch_norm},
                  {"balance", o->balance},
                  {"pooling", o->pooling},
                  {"servers", o->servers},
                  {"dedicated_servers", o->dedicated_servers},
                  {"batches behind it:", model->batches_consumed}};
    TRY(agree_on_hash("a model", d->parameter_count, "tensors", hash_graph(d)));
    for (int i = 0; i < COUNT_OF(counts); i++) {
        TRY(agree_on_count(model, counts[i].name, counts[i].count));
    }
    for (int stage = 1; stage < p->size.pipeline; stage++) {
        TRY(world_agree("a stage that begins at", d->layers[p->first_layers[stage]].name));
    }
    return agree_on_precision(d);
}

static trga_status mix_parameter(uint64_t *hash, trga_model *model, int index) {
    int64_t count = shape_elements(&model->definition->parameters[index].info.shape);
    float *whole = NULL;
    TRY(ALLOCATE(whole, count));
    trga_status status = model_read_parameter(model, index, whole);
    *hash = mix_bytes(*hash, whole, (size_t)count * sizeof *whole);
    memory_free(whole);
    return status;
}

/* The parts of a divided model cannot be compared, but the tensors that they were cut from can. */
trga_status agree_on_weights(trga_model *model) {
    if (!has_company(model)) {
        return TRGA_OK;
    }
    TRY(model_materialize(model));
    bool divided = partition_divides(model->partition);
    uint64_t hash = divided ? model->given_digest : 0;
    for (int i = 0; !divided && i < model->definition->parameter_count; i++) {
        TRY(mix_parameter(&hash, model, i));
    }
    return agree_on_hash("weights", model->definition->parameter_count, "tensors", hash);
}

trga_status agree_on_data(const trga_model *model, const char *name, const trga_dataset *data) {
    if (!has_company(model)) {
        return TRGA_OK;
    }
    return data != NULL
               ? agree_on_hash(name, trga_dataset_size(data), "samples", dataset_fingerprint(data))
               : world_agree(name, "none");
}
