/* trga_model_quantize: its options, and the order of its work. */
#include "triga/quantize.h"

#include "base/versioned.h"
#include "passes/quantize.h"
#include "runtime/company.h"
#include "train/agreement.h"
#include "train/batches.h"
#include "train/quantize/budget.h"
#include "train/quantize/calibrate.h"
#include "train/quantize/convert.h"

enum { USUAL_SAMPLES = 512, USUAL_BATCH_SIZE = 32 };

#define USUAL_PERCENTILE 99.999

static trga_status check_calibration(const trga_quantize_options *o, const trga_model *model) {
    bool says_how = o->ranges != 0 || o->calibration_samples != 0 || o->percentile != 0;
    if (o->mode == TRGA_QUANTIZE_DYNAMIC && (says_how || o->calibration != NULL)) {
        return FAIL(TRGA_ERROR_INVALID, "the dynamic mode calibrates nothing; use the static one");
    }
    if (o->mode != TRGA_QUANTIZE_DYNAMIC && o->calibration == NULL &&
        (says_how || model->definition->quantization != QUANTIZATION_AWARE)) {
        return FAIL(TRGA_ERROR_INVALID, "the ranges of activations need data to calibrate on");
    }
    if (o->percentile != 0 &&
        (o->ranges != TRGA_RANGES_PERCENTILE || !(o->percentile >= 50 && o->percentile <= 100))) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the percentile is %g; it must be from 50 to 100, and is only for ranges by "
                    "percentile",
                    o->percentile);
    }
    return TRGA_OK;
}

static trga_status check_budget(const trga_quantize_options *o, const trga_model *model) {
    if (!(o->max_drop >= 0 && o->max_drop <= 1) || (o->max_drop > 0 && o->tuning == NULL)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "`max_drop` is %g; it must be from 0 to 1, and needs `tuning`", o->max_drop);
    }
    if (o->tuning != NULL && o->mode == TRGA_QUANTIZE_AWARE) {
        return FAIL(TRGA_ERROR_INVALID, "an aware model has no budget; give it one once it is "
                                        "trained, as it is made static");
    }
    if (o->tuning != NULL && trga_model_class_count(model) == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model is not a classifier, so it has no accuracy to keep");
    }
    return TRGA_OK;
}

static trga_status check_model(const trga_quantize_options *o, const trga_model *model) {
    const definition *d = model->definition;
    if (definition_has_integers(d)) {
        return FAIL(TRGA_ERROR_INVALID, "the model is INT8 already");
    }
    if (o->mode != TRGA_QUANTIZE_DYNAMIC && partition_divides_layers(model->partition)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, NEEDS_WHOLE_ACTIVATIONS);
    }
    for (const node *n = d->graph->first; d->quantization == QUANTIZATION_NONE; n = n->next) {
        if (n == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "the model has no linear, convolution or embedding "
                                            "layer, so there is nothing to quantize");
        }
        if (quantizable_weight(n, d) >= 0) {
            break;
        }
    }
    return TRGA_OK;
}

static trga_status resolve(trga_quantize_options *o, const trga_model *model) {
    if ((unsigned)o->mode > TRGA_QUANTIZE_AWARE || (unsigned)o->ranges > TRGA_RANGES_MSE) {
        return FAIL(TRGA_ERROR_INVALID, "mode %d or ranges %d is not one that there is",
                    (int)o->mode, (int)o->ranges);
    }
    if (o->calibration_samples < 0 || o->batch_size < 0) {
        return FAIL(TRGA_ERROR_INVALID, "the numbers of samples to calibrate on, and in a batch, "
                                        "must be 1 or more");
    }
    TRY(check_model(o, model));
    TRY(check_calibration(o, model));
    TRY(check_budget(o, model));
    o->ranges = o->ranges != TRGA_RANGES_DEFAULT ? o->ranges : TRGA_RANGES_MSE;
    o->calibration_samples = o->calibration_samples > 0 ? o->calibration_samples : USUAL_SAMPLES;
    o->percentile = o->percentile > 0 ? o->percentile : USUAL_PERCENTILE;
    o->batch_size = o->batch_size > 0 ? o->batch_size : USUAL_BATCH_SIZE;
    return TRGA_OK;
}

/* `aware` is the caller's to free, as is `made` after a failure. */
static trga_status quantize(trga_model **made, trga_model **aware, trga_model *model,
                            const trga_quantize_options *o) {
    TRY(agree_on_model(model));
    TRY(agree_on_count(model, "the mode of quantization", o->mode));
    TRY(agree_on_data(model, "calibration data", o->calibration));
    TRY(agree_on_data(model, "tuning data", o->tuning));
    TRY(agree_on_weights(model));
    TRY(o->calibration != NULL ? check_class_names(model, o->calibration) : TRGA_OK);
    if (o->mode == TRGA_QUANTIZE_AWARE) {
        aware = made;
    }
    if (o->mode == TRGA_QUANTIZE_AWARE || o->calibration != NULL) {
        TRY(model_convert(aware, model, QUANTIZATION_AWARE, NULL));
        TRY(o->calibration != NULL ? calibrate(*aware, o, model) : TRGA_OK);
        trga_model_trim(*aware);
        (*aware)->new_revision = model_is_new(model) ? (*aware)->revision : 0;
    }
    if (o->mode == TRGA_QUANTIZE_AWARE) {
        return TRGA_OK;
    }
    trga_model *source = *aware != NULL ? *aware : model;
    quantization kind =
        o->mode == TRGA_QUANTIZE_STATIC ? QUANTIZATION_STATIC : QUANTIZATION_DYNAMIC;
    return o->tuning != NULL ? quantize_within_budget(made, model, source, kind, o)
                             : model_convert(made, source, kind, NULL);
}

trga_status trga_model_quantize(trga_model **quantized, trga_model *model,
                                const trga_quantize_options *options) {
    REQUIRE(quantized);
    *quantized = NULL;
    REQUIRE(model);
    trga_quantize_options o;
    TRY(OPTIONS_READ(&o, options));
    TRY(resolve(&o, model));
    TRY(o.mode != TRGA_QUANTIZE_AWARE ? definition_check_for_integers(model->definition) : TRGA_OK);
    trga_model *aware = NULL;
    trga_status status =
        company_settle(model, quantize(quantized, &aware, model, &o), "the end of a quantization");
    trga_model_free(aware);
    const trga_dataset *seen = o.calibration != NULL ? o.calibration : o.tuning;
    if (status == TRGA_OK && seen != NULL && o.mode != TRGA_QUANTIZE_AWARE) {
        status = model_learn_reading(*quantized, seen);
    }
    if (status != TRGA_OK) {
        trga_model_free(*quantized);
        *quantized = NULL;
    }
    return status;
}
