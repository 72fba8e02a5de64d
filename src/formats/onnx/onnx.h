/* Models from ONNX files. See docs/onnx.md.
 *
 * A file is read as a table of weights, with its *outline* in the metadata: the graph, in base64,
 * without the parameters' elements. A saved model keeps that, so it needs the file no more. */
#ifndef TRIGA_FORMATS_ONNX_ONNX_H
#define TRIGA_FORMATS_ONNX_ONNX_H

#include "formats/weights.h"

#define ONNX_ARCHITECTURE "onnx"

bool is_onnx_path(const char *path);

/* A weights_reader. What keeps the model from running is left in `config_error`. */
trga_status onnx_list(trga_weights *weights, const weights_part *part);

typedef struct onnx_sizes {
    trga_shape input_shape; /* of a sample; of rank 0 for the model's own */
    const char *head;       /* a layer that is to have `outputs` outputs; or NULL */
    int64_t outputs;
    bool keeps_softmax; /* that ends it, which otherwise is left to the loss */
} onnx_sizes;

/* Declares the inputs and gives the first output. A failure is left in the graph. */
trga_value *onnx_translate(trga_graph *into, const char *outline, const onnx_sizes *sizes);

#endif
