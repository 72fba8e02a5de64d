/* Writes a model's inference graph and weights as ONNX. */
#ifndef TRIGA_FORMATS_ONNX_EXPORT_EXPORT_H
#define TRIGA_FORMATS_ONNX_EXPORT_EXPORT_H

#include "triga/model.h"

/* The most that protobuf's parsers take. */
#define ONNX_LARGEST_FILE ((uint64_t)INT32_MAX)

/* The weights of a file that would be larger than `largest_file` go in PATH.data. */
trga_status onnx_export(trga_model *model, const char *path, uint64_t largest_file);

#endif
