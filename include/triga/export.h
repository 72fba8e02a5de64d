/* Models for other tools. See docs/export.md. */
#ifndef TRIGA_EXPORT_H
#define TRIGA_EXPORT_H

#include "triga/model.h"
#include "triga/train.h"

typedef enum trga_export_format {
    TRGA_EXPORT_ONNX = 0,        /* a file */
    TRGA_EXPORT_SAFETENSORS = 1, /* a file */
    TRGA_EXPORT_STABLEHLO = 2    /* a folder */
} trga_export_format;

typedef struct trga_export_options {
    size_t size;
    trga_export_format format;

    /* Of safetensors, the type of the weights: F32, F16 or BF16. Of StableHLO, that of the
     * products: F32 or BF16. The default is F32. */
    trga_dtype dtype;

    /* For StableHLO, whose shapes are fixed. With a recipe it also gets the training step. */
    int64_t batch_size, seq_len;
    const trga_recipe *recipe;
} trga_export_options;

/* Writes the model whole, or not at all. An option that the format has no use for is refused. */
TRGA_API trga_status trga_model_export(trga_model *model, const char *path,
                                       const trga_export_options *options);

#endif
