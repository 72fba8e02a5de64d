/* Which of a file's initializers are parameters, and what PyTorch called them. */
#ifndef TRIGA_FORMATS_ONNX_PARAMETERS_H
#define TRIGA_FORMATS_ONNX_PARAMETERS_H

#include "formats/onnx/message.h"

typedef struct initializer {
    onnx_tensor *tensor;
    range span; /* as in onnx_spans */
    bool is_parameter;
    bool transposed;    /* the file has the transpose of the matrix that `tensor` now describes */
    bool nameless;      /* it is a parameter whose name in its module is lost */
    bool may_be_merged; /* with another that was equal to it */
} initializer;

typedef struct initializers {
    initializer *all;
    int count;
} initializers;

/* Undoes what it can of an exporter's merging and folding, by editing the graph's nodes. */
trga_status onnx_find_parameters(initializers *found, onnx_model *model, const onnx_spans *spans,
                                 arena *memory);

/* What the model lacks for training because of how it was exported, or "". */
trga_status onnx_describe_losses(const char **text, const onnx_model *model,
                                 const initializers *found, arena *memory);

#endif
