/* The ONNX nodes that stand for each op. A rule is given a node whose inputs have their wires, and
 * returns the wire of its first output. */
#ifndef TRIGA_FORMATS_ONNX_EXPORT_RULES_H
#define TRIGA_FORMATS_ONNX_EXPORT_RULES_H

#include "formats/onnx_export/net.h"
#include "graph/op.h"
#include "runtime/model.h"

typedef struct translator {
    net *net;
    trga_model *model;
    wire **wires;           /* by value id */
    wire *batch, *sequence; /* their lengths, as vectors of one; NULL if no input has it */
} translator;

static inline wire *input_wire(const translator *t, const node *n, int index) {
    return t->wires[n->inputs[index]->id];
}

wire *translate_node(const translator *t, const node *n);

/* ---- movement.c ---- */

/* I64 0, 1, 2 and so on, as many as the dimension is long. */
wire *translate_range(const translator *t, int64_t dim);

wire *translate_reshape(const translator *t, const node *n);
wire *translate_expand(const translator *t, const node *n);
wire *translate_fill(const translator *t, const node *n);
wire *translate_permute(const translator *t, const node *n);
wire *translate_slice(const translator *t, const node *n);
wire *translate_concat(const translator *t, const node *n);
wire *translate_count_up(const translator *t, const node *n);

/* ---- products.c ---- */

/* A convolution or matmul, with the bias and then the batch norm that alone read its result. */
typedef struct layer_nodes {
    const node *product;
    const value *bias; /* a parameter with a value per channel; or NULL */
    const node *norm;  /* or NULL */
} layer_nodes;

/* The wires that such a layer computes with. */
typedef struct layer_wires {
    wire *x, *weight, *bias;
    wire *row_scales; /* by which the product is multiplied before the bias; or NULL */
} layer_wires;

/* The norm that an op_normalize node applies, and its epsilon. */
const batch_norm *norm_of(const translator *t, const node *n, double *epsilon);

wire *translate_product(const translator *t, const node *n);
wire *translate_add(const translator *t, const node *n);
wire *translate_normalize(const translator *t, const node *n);

/* ---- layers.c ---- */

wire *translate_pool(const translator *t, const node *n);
wire *translate_layer_norm(const translator *t, const node *n);
wire *translate_embedding(const translator *t, const node *n);
wire *translate_attention(const translator *t, const node *n);
wire *translate_cross_entropy(const translator *t, const node *n);
wire *translate_label_weight(const translator *t, const node *n);

/* ---- integers.c ---- */

/* The I8 parameter that `v` is the floats of, or NULL. */
const variable *integer_weight(const translator *t, const value *v);

/* The initializer of a parameter. */
wire *translate_parameter(net *n, const definition *d, int index);

/* Those floats, transposed if asked. */
wire *translate_integer_weight(const translator *t, const variable *weight, bool transposed);

/* Whether the product's input and weight are both bytes, and the weight is scaled by channel. */
bool is_integer_product(const translator *t, const node *product);
layer_wires integer_layer_wires(const translator *t, const layer_nodes *layer, bool transposed);

/* The first operand of any other product. */
wire *float_product_input(const translator *t, const node *product);

wire *translate_integer_lookup(const translator *t, wire *ids, const variable *table);
wire *translate_row_scales(const translator *t, const node *n);
wire *translate_fake_quantize(const translator *t, const node *n);

/* ---- rules.c ---- */

/* ReduceMax, ReduceMean and the like, which keep their axes. */
wire *translate_reduction(net *n, const char *type, wire *x, unsigned axes);

#endif
