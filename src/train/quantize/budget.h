/* Quantizes as much of a model as a budget on its accuracy allows. */
#ifndef TRIGA_TRAIN_QUANTIZE_BUDGET_H
#define TRIGA_TRAIN_QUANTIZE_BUDGET_H

#include "runtime/model.h"
#include "triga/quantize.h"

/* `model` is the one to keep up with, and `source` the one to convert: the same, or its aware and
 * calibrated twin. The options have no defaults left in them. */
trga_status quantize_within_budget(trga_model **made, trga_model *model, trga_model *source,
                                   quantization kind, const trga_quantize_options *options);

#endif
