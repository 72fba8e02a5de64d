/* The flags of precision. Functions that return false have printed the error. */
#ifndef TRIGA_CLI_PRECISION_H
#define TRIGA_CLI_PRECISION_H

#include "flags.h"

/* The second is for commands that train. */
extern const flag_group precision_flags, training_precision_flags;

/* Leaves a value in --precision, and refuses flags that contradict it or would do nothing. */
bool precision_resolve(settings *flags);

/* For --resume: a start that names no precision has the run's, with its kept layers and its loss
 * scale. --recompute and --memory-limit are the run's unless they are given. */
bool precision_inherit(settings *flags, const char *run);

#define QUANTIZATION_KEY "triga.quantization"
#define NOT_INT8                                                                                   \
    "--precision int8: the model is not INT8; `triga quantize` makes one that is, `train --qat` "  \
    "trains for that, and `bench --inference` times it"

/* Of that metadata, which may be NULL. */
bool names_int8(const char *quantization);
bool model_is_aware(const trga_model *model);

/* Static quantization suits such a model, and dynamic the others. */
bool model_convolves(const trga_model *model);

/* Replaces the model by its quantized twin. */
bool quantize_in_place(trga_model **model, const trga_quantize_options *options);

/* The rest take resolved flags. */

bool precision_is_int8(const settings *flags);

/* Whether it can be applied only once the model is on its devices. Any other is applied before, so
 * that the weights arrive in their own type. */
bool precision_needs_devices(const settings *flags);

bool precision_apply(trga_model *model, const settings *flags);

/* For trga_recipe.loss_scale. */
double precision_loss_scale(const settings *flags);

/* Such as "fp16 (O1) with fc2 in fp32". */
const char *precision_describe(const settings *flags);

/* Such as ", dynamic loss scale", or empty if the loss is not scaled. */
const char *precision_describe_scale(const settings *flags);

#endif
