/* ONNX's messages: parsing them within limits, and reading their tensors and attributes. */
#ifndef TRIGA_FORMATS_ONNX_MESSAGE_H
#define TRIGA_FORMATS_ONNX_MESSAGE_H

#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "onnx.pb-c.h"

typedef Onnx__ModelProto onnx_model;
typedef Onnx__GraphProto onnx_graph;
typedef Onnx__NodeProto onnx_node;
typedef Onnx__TensorProto onnx_tensor;
typedef Onnx__AttributeProto onnx_attribute;
typedef Onnx__ValueInfoProto onnx_port;

/* Of all but the parameters' elements. */
enum { LARGEST_OUTLINE = 32 << 20 };

/* Where the elements of each initializer lie in the bytes that were parsed; a count of 0 if they
 * are elsewhere. */
typedef struct onnx_spans {
    range *of;
    int count;
} onnx_spans;

/* The model lives in `memory`, has a graph, and no NULL for the name of anything in that. With
 * `spans`, the initializers' elements are left where they are. */
trga_status onnx_parse(onnx_model **model, onnx_spans *spans, const uint8_t *bytes, size_t size,
                       arena *memory);

trga_status onnx_to_outline(char **outline, const onnx_model *model, arena *memory);
trga_status onnx_from_outline(onnx_model **model, const char *outline, arena *memory);

/* An entry of the `metadata_props` that schemas newer than ours give a value; or NULL. */
const char *onnx_port_note(const onnx_port *port, const char *key, arena *memory);

/* ---- Tensors ---- */

/* TRGA_SAME_DTYPE for a type that triga lacks. */
trga_dtype onnx_dtype(int64_t element_type);

trga_status onnx_tensor_shape(trga_shape *shape, const onnx_tensor *tensor);

/* `count` is that of its shape. */
trga_status onnx_tensor_read(double *elements, int64_t count, const onnx_tensor *tensor);

/* In an outline, whether it is a parameter, and so has no elements. */
static inline bool onnx_is_parameter(const onnx_tensor *tensor) {
    return tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

/* ---- Nodes ---- */

bool onnx_node_is(const onnx_node *n, const char *op_type);

/* NULL if the node has none of the name. */
const onnx_attribute *onnx_find_attribute(const onnx_node *n, const char *name);

int64_t onnx_integer(const onnx_node *n, const char *name, int64_t otherwise);
double onnx_float(const onnx_node *n, const char *name, double otherwise);
bool onnx_text_is(const onnx_node *n, const char *name, const char *text);

#endif
