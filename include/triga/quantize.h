/* INT8 models. See docs/int8.md.
 *
 *     trga_model_quantize(&small, model, NULL);
 *
 * makes one, which is saved, opened, moved, evaluated and run like any other, but not trained. */
#ifndef TRIGA_QUANTIZE_H
#define TRIGA_QUANTIZE_H

#include "triga/data.h"
#include "triga/model.h"

/* In all of them the weights of linear, convolution and embedding layers have a scale for each
 * output channel or row. */
typedef enum trga_quantize_mode {
    TRGA_QUANTIZE_DYNAMIC = 0, /* each row or image of a layer's input is scaled as it comes */
    TRGA_QUANTIZE_STATIC =
        1, /* activations have calibrated scales, and stay bytes between layers */

    /* A model of floats that rounds as a static one would, to be trained and then made static. */
    TRGA_QUANTIZE_AWARE = 2
} trga_quantize_mode;

/* How the range of an activation is chosen from its magnitudes. */
typedef enum trga_ranges {
    TRGA_RANGES_DEFAULT = 0,
    TRGA_RANGES_MIN_MAX = 1,
    TRGA_RANGES_PERCENTILE = 2,
    TRGA_RANGES_MSE = 3 /* the one with the least squared error, which is the default */
} trga_ranges;

typedef struct trga_quantize_options {
    size_t size;
    trga_quantize_mode mode;

    /* For the static and aware modes. An aware model needs no data, and then keeps its ranges. */
    trga_ranges ranges;
    trga_dataset *calibration;
    int64_t calibration_samples; /* drawn by the model's seed; default 512 */
    double percentile;           /* default 99.999 */

    /* With this data, the layers that are hurt most stay in float: as few as keep the accuracy on
     * it within `max_drop`, a fraction, of the model's own. If that takes all of them, the call
     * fails with TRGA_ERROR_OUT_OF_REACH. */
    trga_dataset *tuning;
    double max_drop;

    int64_t batch_size; /* the most samples that are run at once; default 32 */
} trga_quantize_options;

/* Makes a new model on the same devices, with the same metadata, and with the preprocessing and
 * class names of any data that it is given. `model` must be in FP32 unless the mode is aware, and
 * only data parallel unless it is dynamic; the result can be moved anywhere. */
TRGA_API trga_status trga_model_quantize(trga_model **quantized, trga_model *model,
                                         const trga_quantize_options *options);

#endif
