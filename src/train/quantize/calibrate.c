#include "train/quantize/calibrate.h"

#include "ops/elementwise.h"
#include "ops/integer.h"
#include "train/quantize/histogram.h"
#include "train/quantize/watch.h"

/* `user` has a histogram by parameter, each made when it is first needed. */
static trga_status count(const float *values, int64_t value_count, int output, const job *j,
                         void *user) {
    histogram **own = (histogram **)user + j->stages->observed[output];
    TRY(*own == NULL ? ALLOCATE(*own, 1) : TRGA_OK);
    histogram_add(*own, values, value_count);
    return TRGA_OK;
}

static trga_status set_scales(trga_model *model, histogram *const *histograms,
                              const trga_quantize_options *o) {
    const definition *d = model->definition;
    for (const node *n = d->graph->first; n != NULL; n = n->next) {
        int index = n->op == &op_fake_quantize ? n->inputs[1]->variable - 1 : -1;
        if (index < 0 || histograms[index] == NULL) {
            continue;
        }
        int levels = byte_levels(fake_quantize_zero(n));
        float reach = histogram_range(histograms[index], o->ranges, o->percentile, levels);
        if (!isfinite(reach)) {
            return FAIL(TRGA_ERROR_DIVERGED,
                        "%s cannot be calibrated, since its values are not finite; check the data "
                        "and the weights for NaN",
                        d->parameters[index].info.name);
        }
        float scale = scale_for(reach >= FLT_MIN ? reach : 1, levels);
        TRY(model_write_parameter(model, index, &scale));
    }
    return TRGA_OK;
}

trga_status calibrate(trga_model *aware, const trga_quantize_options *options, trga_model *asker) {
    int parameter_count = aware->definition->parameter_count;
    histogram **histograms = memory_allocate((size_t)parameter_count, sizeof(histogram *));
    TRY(histograms != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    trga_status status = watch_model(
        aware, &(watch){.data = options->calibration,
                        .samples = options->calibration_samples,
                        .batch_size = options->batch_size,
                        .use = {.purpose = PURPOSE_OBSERVE, .batch_statistics = asker == NULL},
                        .asker = asker,
                        .see = count,
                        .user = (void *)histograms});
    status = status == TRGA_OK ? set_scales(aware, histograms, options) : status;
    for (int i = 0; i < parameter_count; i++) {
        memory_free(histograms[i]);
    }
    memory_free((void *)histograms);
    return status;
}
