/* Serializes an ONNX model, holding one parameter at a time. */
#ifndef TRIGA_FORMATS_ONNX_EXPORT_FILE_H
#define TRIGA_FORMATS_ONNX_EXPORT_FILE_H

#include "formats/onnx_export/net.h"
#include "triga/model.h"

/* `head` is the model without its graph, and the net is finished. The other processes of a divided
 * model write nothing, but bring their parts of the parameters. */
trga_status onnx_write_file(const char *path, const Onnx__ModelProto *head, net *n,
                            trga_model *model, uint64_t largest_file);

#endif
