/* Mixed precision: which types a model computes in and stores. See docs/precision.md.
 *
 *     trga_model_set_precision(model, TRGA_PRECISION_BF16, NULL);
 *
 * is all that training, evaluation and prediction need. The model's inputs, outputs and files stay
 * F32, and FP16 gets a dynamic loss scale unless the recipe says otherwise. */
#ifndef TRIGA_PRECISION_H
#define TRIGA_PRECISION_H

#include "triga/model.h"

typedef enum trga_precision {
    TRGA_PRECISION_FP32 = 0,
    TRGA_PRECISION_BF16 = 1,
    TRGA_PRECISION_FP16 = 2,
    TRGA_PRECISION_TF32 = 3 /* FP32, but products may round their inputs to 11 bits; for GPUs */
} trga_precision;

/* Apex's levels, of which O0 is TRGA_PRECISION_FP32. At all of them sums, gradients of parameters
 * and the optimizer's state are FP32. */
typedef enum trga_level {
    TRGA_O1 = 1, /* products take half inputs, and they and the norms store half results */
    TRGA_O2 = 2, /* all weights but batch norm's are rounded to half, from FP32 master weights */
    TRGA_O3 = 3  /* weights are stored in half, with no master copy and by default no loss scale */
} trga_level;

typedef struct trga_precision_options {
    size_t size;
    trga_level level; /* default TRGA_O1 */
} trga_precision_options;

/* Both are refused while the model has a trainer. After a failure the model is as it was. */
TRGA_API trga_status trga_model_set_precision(trga_model *model, trga_precision precision,
                                              const trga_precision_options *options);

/* Gives the layers whose names match a shell pattern a precision of their own, whatever the
 * model's is or becomes. Refused if nothing matches. */
TRGA_API trga_status trga_model_set_layer_precision(trga_model *model, const char *pattern,
                                                    trga_precision precision);

/* An operation of the forward pass. Whatever the floats, its arithmetic is FP32. */
typedef struct trga_op_info {
    const char *name;  /* such as "matmul" */
    const char *layer; /* the name of the layer that it is part of; empty if there is none */
    trga_dtype input;  /* U8, or that of its first float, or else TRGA_SAME_DTYPE */
    trga_dtype output;
    trga_shape shape; /* of its output */
} trga_op_info;

/* Returns whether to go on. The library owns `op`, until the callback returns. */
typedef bool (*trga_op_fn)(const trga_op_info *op, void *user);

/* Gives `take` each operation of the forward pass of training, in order; for an INT8 model, each
 * that it runs for a batch. */
TRGA_API trga_status trga_model_list_ops(const trga_model *model, trga_op_fn take, void *user);

#endif
