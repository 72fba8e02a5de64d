#include "formats/stablehlo/export.h"

#include <inttypes.h>
#include <string.h>

#include "formats/stablehlo/folder.h"
#include "formats/stablehlo/function.h"
#include "runtime/company.h"
#include "runtime/recipe.h"

typedef struct exporting {
    trga_model *model;
    definition *definition; /* the model's, in the precision that is asked for */
    bool trains;
    update_rule rule;
    batch_dims size;
    json_t *manifest;
} exporting;

/* ---- The request ---- */

static trga_status read_recipe(exporting *e, const trga_recipe *recipe) {
    trga_recipe *own = &e->rule.recipe;
    TRY(recipe_read(&e->rule, recipe));
    TRY(recipe_check_length(own));
    if (own->loss_scale != 0 && own->loss_scale != 1) {
        return FAIL(
            TRGA_ERROR_UNSUPPORTED,
            "a StableHLO step has no loss scale, which neither FP32 nor bf16 needs; drop it");
    }
    own->loss_scale = 1;
    e->trains = true;
    return TRGA_OK;
}

static trga_status read_size(exporting *e, const trga_export_options *o) {
    const trga_recipe *recipe = &e->rule.recipe;
    e->size.rows = o->batch_size != 0 ? o->batch_size : max_i64(recipe->batch_size, 1);
    e->size.length = o->seq_len != 0 ? o->seq_len : recipe->seq_len;
    if (e->size.rows < 1 || e->size.rows > INT32_MAX) {
        return FAIL(TRGA_ERROR_INVALID, "the batch size is %" PRId64 "; it must be from 1 to %d",
                    e->size.rows, INT32_MAX);
    }
    bool has_sequence = definition_has_sequence(e->model->definition);
    if (has_sequence != (e->size.length != 0)) {
        return FAIL(TRGA_ERROR_INVALID,
                    has_sequence ? "StableHLO's shapes are fixed, so it needs a sequence length"
                                 : "the model takes no sequences, so drop the sequence length");
    }
    return model_check_length(e->model, e->size.length);
}

/* A layer that the model keeps in FP32 stays so. */
static trga_status define(exporting *e, trga_dtype dtype) {
    const definition *original = e->model->definition;
    if (original->quantization != QUANTIZATION_NONE) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "StableHLO export lacks INT8, and the model is quantized (%s); export the "
                    "model that it was made from, or use ONNX",
                    quantization_name(original->quantization));
    }
    if (original->output_count == 0 && !e->trains) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model has no outputs, so only its training step can be exported");
    }
    TRY(definition_clone(&e->definition, original));
    definition *d = e->definition;
    d->precision = dtype;
    d->level = TRGA_O1;
    for (int i = 0; d->layer_precisions != NULL && i < d->layer_count; i++) {
        d->layer_precisions[i] = d->layer_precisions[i] == TRGA_F32 ? TRGA_F32 : TRGA_SAME_DTYPE;
    }
    definition_place_variables(d);
    return TRGA_OK;
}

/* ---- The files ---- */

/* Takes over `text`, whatever the status. */
static trga_status write_text(const char *folder, const char *name, char *text,
                              trga_status status) {
    if (status == TRGA_OK) {
        status = file_write(path_join(folder, name).chars, text, strlen(text));
    }
    memory_free(text);
    return status;
}

static trga_status write_function(const exporting *e, const char *folder, job_purpose purpose) {
    const char *file = purpose == PURPOSE_TRAIN ? STABLEHLO_STEP : STABLEHLO_FORWARD;
    json_t *description = json_pack("{s:s}", "file", file);
    TRY(json_put(e->manifest, purpose == PURPOSE_TRAIN ? "train_step" : "forward", description));
    function_request request = {
        .model = e->definition,
        .use = {.purpose = purpose, .rule = e->rule, .micro_batches = 1, .keep_casts = true},
        .size = e->size,
        .seed = e->model->seed,
        .first_batch = e->model->batches_consumed};
    char *text = NULL;
    trga_status status = stablehlo_function(&text, description, &request);
    return write_text(folder, file, text, status);
}

static trga_status write_programs(exporting *e, const char *folder) {
    const trga_recipe *recipe = &e->rule.recipe;
    e->manifest = json_pack(
        "{s:s, s:i, s:s, s:I, s:I, s:I, s:s}", "format", STABLEHLO_FORMAT, "format_version",
        STABLEHLO_FORMAT_VERSION, "precision",
        e->definition->precision == TRGA_BF16 ? "bf16" : "fp32", "batch_size",
        (json_int_t)e->size.rows, "seq_len", (json_int_t)e->size.length, "schedule_steps",
        (json_int_t)(recipe_decays(recipe) ? recipe->steps : 0), "weights", STABLEHLO_WEIGHTS);
    if (e->manifest == NULL) {
        return json_out_of_memory();
    }
    TRY(e->definition->output_count > 0 ? write_function(e, folder, PURPOSE_PREDICT) : TRGA_OK);
    TRY(e->trains ? write_function(e, folder, PURPOSE_TRAIN) : TRGA_OK);
    char *text = NULL;
    trga_status status = json_print(&text, e->manifest, JSON_INDENT(1));
    return write_text(folder, STABLEHLO_MANIFEST, text, status);
}

/* One process writes, and the others bring their parts of the weights. */
static trga_status write_folder(exporting *e, const char *folder) {
    bool leads = company_leads(e->model);
    export_draft draft = {0};
    trga_status status = leads ? export_draft_begin(&draft, folder) : TRGA_OK;
    bool begun = leads && status == TRGA_OK;
    status = begun ? write_programs(e, draft.aside.chars) : status;
    status = company_settle(e->model, status, "the export of a model");
    if (status != TRGA_OK) {
        return begun ? export_draft_end(&draft, status) : status;
    }
    status = trga_model_save(e->model, path_join(draft.aside.chars, STABLEHLO_WEIGHTS).chars);
    status = begun ? export_draft_end(&draft, status) : status;
    return company_settle(e->model, status, "the end of an export");
}

static trga_status run(exporting *e, const char *folder, const trga_export_options *options) {
    TRY(options->recipe != NULL ? read_recipe(e, options->recipe) : TRGA_OK);
    TRY(read_size(e, options));
    TRY(define(e, options->dtype));
    return write_folder(e, folder);
}

trga_status stablehlo_export(trga_model *model, const char *folder,
                             const trga_export_options *options) {
    exporting e = {.model = model};
    trga_status status = run(&e, folder, options);
    json_decref(e.manifest);
    definition_free(e.definition);
    return status;
}
