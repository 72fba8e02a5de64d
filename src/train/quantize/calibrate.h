/* Sets the scales of an aware model's activations from samples. */
#ifndef TRIGA_TRAIN_QUANTIZE_CALIBRATE_H
#define TRIGA_TRAIN_QUANTIZE_CALIBRATE_H

#include "triga/quantize.h"

/* The options have no defaults left in them. `asker` is the model that is being quantized, and may
 * be interrupted. Without one this is a part of training, and batch norms work as they do there. */
trga_status calibrate(trga_model *aware, const trga_quantize_options *options, trga_model *asker);

#endif
