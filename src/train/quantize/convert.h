/* Makes a quantized model from one of floats. */
#ifndef TRIGA_TRAIN_QUANTIZE_CONVERT_H
#define TRIGA_TRAIN_QUANTIZE_CONVERT_H

#include "runtime/model.h"

/* `in_float` is as for definition_quantize. The scales of activations are those of `model`, if that
 * is aware, and otherwise 1. */
trga_status model_convert(trga_model **made, trga_model *model, quantization kind,
                          const bool *in_float);

#endif
