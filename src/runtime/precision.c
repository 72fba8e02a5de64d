/* A model's precision: setting it, and listing what it makes of each op. */
#include <fnmatch.h>

#include "base/dtype.h"
#include "base/versioned.h"
#include "ops/movement.h"
#include "passes/prepare.h"
#include "runtime/job.h"

static trga_status check_request(trga_dtype *dtype, const trga_model *model,
                                 trga_precision precision) {
    static const trga_dtype dtypes[] = {[TRGA_PRECISION_FP32] = TRGA_F32,
                                        [TRGA_PRECISION_BF16] = TRGA_BF16,
                                        [TRGA_PRECISION_FP16] = TRGA_F16,
                                        [TRGA_PRECISION_TF32] = TRGA_F32};
    if ((unsigned)precision >= COUNT_OF(dtypes)) {
        return FAIL(TRGA_ERROR_INVALID, "precision %d is not a trga_precision", (int)precision);
    }
    if (model->references > 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a model's precision cannot change while it has a trainer; set it first");
    }
    *dtype = dtypes[precision];
    if (*dtype != TRGA_F32 && definition_has_integers(model->definition)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, INTEGERS_NEED_FP32);
    }
    return TRGA_OK;
}

/* The definition has just been changed from `before`, which this frees. Weights that are to be
 * stored otherwise move to new memory; if they cannot, the change is undone. */
static trga_status follow_change(trga_model *model, definition *before) {
    definition *d = model->definition;
    trga_model_trim(model);
    definition_place_variables(d);
    trga_status status = model_convert_weights(model, before);
    if (status != TRGA_OK) {
        d->precision = before->precision;
        d->level = before->level;
        d->tf32 = before->tf32;
        for (int i = 0; d->layer_precisions != NULL && i < d->layer_count; i++) {
            d->layer_precisions[i] = before->layer_precisions[i];
        }
        definition_place_variables(d);
    }
    definition_free(before);
    return status;
}

trga_status model_check_tf32(const trga_model *model) {
    const device *first = team_rank(model->team, 0)->stream->device;
    return first->backend->has_tf32 ? TRGA_OK
                                    : FAIL(TRGA_ERROR_UNSUPPORTED,
                                           "tf32 is a mode of NVIDIA's Tensor Cores, which %s "
                                           "lacks; use fp32 or bf16 there",
                                           first->name);
}

trga_status trga_model_set_precision(trga_model *model, trga_precision precision,
                                     const trga_precision_options *options) {
    REQUIRE(model);
    trga_precision_options o;
    TRY(OPTIONS_READ(&o, options));
    trga_dtype dtype = TRGA_F32;
    TRY(check_request(&dtype, model, precision));
    if ((unsigned)o.level > TRGA_O3 || (dtype == TRGA_F32 && o.level != 0)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "level %d is not one of BF16's and FP16's O1, O2 and O3; FP32 has none",
                    (int)o.level);
    }
    TRY(precision == TRGA_PRECISION_TF32 ? model_check_tf32(model) : TRGA_OK);
    definition *before = NULL;
    TRY(definition_clone(&before, model->definition));
    model->definition->tf32 = precision == TRGA_PRECISION_TF32;
    model->definition->precision = dtype;
    model->definition->level = o.level != 0 ? o.level : TRGA_O1;
    return follow_change(model, before);
}

trga_status trga_model_set_layer_precision(trga_model *model, const char *pattern,
                                           trga_precision precision) {
    REQUIRE(model);
    REQUIRE(pattern);
    trga_dtype dtype = TRGA_F32;
    TRY(check_request(&dtype, model, precision));
    if (precision == TRGA_PRECISION_TF32) {
        return FAIL(TRGA_ERROR_INVALID, "TF32 is for a whole model; give its other layers FP32");
    }
    definition *d = model->definition;
    if (d->layer_precisions == NULL) {
        d->layer_precisions =
            arena_allocate(&d->graph->arena, (size_t)d->layer_count, sizeof dtype);
    }
    definition *before = NULL;
    TRY(d->layer_precisions != NULL ? definition_clone(&before, d) : TRGA_ERROR_MEMORY);
    int matches = 0;
    for (int i = 0; i < d->layer_count; i++) {
        if (fnmatch(pattern, d->layers[i].name, 0) == 0) {
            d->layer_precisions[i] = dtype;
            matches++;
        }
    }
    if (matches == 0) {
        definition_free(before);
        return FAIL(
            TRGA_ERROR_INVALID,
            "no layer matches '%s'; a pattern covers a whole name, and * stands for any text",
            pattern);
    }
    return follow_change(model, before);
}

static trga_op_info describe(const node *n, const definition *d) {
    trga_op_info info = {.name = n->op->name,
                         .layer =
                             n->origin.inside ? d->layers[n->origin.layers_begun - 1].name : "",
                         .output = output_type(n, 0)->dtype,
                         .shape = *output_shape(n, 0)};
    for (int i = n->input_count - 1; i >= 0; i--) {
        info.input = dtype_is_float(input_type(n, i)->dtype) ? input_type(n, i)->dtype : info.input;
    }
    bool takes_bytes = n->input_count > 0 && input_type(n, 0)->dtype == TRGA_U8;
    info.input = takes_bytes ? TRGA_U8 : info.input;
    return info;
}

static trga_status forward_pass(graph *g, const trga_model *model) {
    const definition *d = model->definition;
    for (int i = 0; i < d->output_count; i++) {
        emit_store(g->values[d->outputs[i].value], LAYOUT_ROW_MAJOR,
                   (home){SLOT_FIRST_PORT + d->input_count + i, 0});
    }
    if (d->loss != NO_VALUE) {
        emit_store(g->values[d->loss], LAYOUT_ROW_MAJOR, LOSS_HOME);
    }
    TRY(pass_fix_statistics(g, d, !definition_has_integers(d)));
    if (!definition_has_integers(d)) {
        return pass_autocast(g, d);
    }
    TRY(pass_inference(g));
    TRY(pass_fold_norms(g, d, model->partition));
    TRY(pass_lower_integers(g, model->partition, (packing){1, 1, 1, 0}));
    graph_mark_fixed(g);
    return TRGA_OK;
}

trga_status trga_model_list_ops(const trga_model *model, trga_op_fn take, void *user) {
    REQUIRE(model);
    REQUIRE(take);
    graph *g = NULL;
    TRY(graph_clone(&g, model->definition->graph));
    trga_status status = forward_pass(g, model);
    bool wanted = status == TRGA_OK;
    for (const node *n = g->first; wanted && n != NULL; n = n->next) {
        trga_op_info info = describe(n, model->definition);
        bool is_prepared = definition_has_integers(model->definition) && n->outputs[0]->fixed;
        wanted = value_has_home(n->outputs[0]) || is_prepared || take(&info, user);
    }
    graph_free(g);
    return status;
}
