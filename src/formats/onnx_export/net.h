/* An ONNX graph under construction. Only what its outputs need is written, so a rule may add a
 * node that supersedes earlier ones, such as a convolution with its bias.
 *
 * As with the graph, the first failure is latched: from then on these return NULL, and accept it.
 */
#ifndef TRIGA_FORMATS_ONNX_EXPORT_NET_H
#define TRIGA_FORMATS_ONNX_EXPORT_NET_H

#include <jansson.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "base/shape.h"
#include "onnx.pb-c.h"

enum { ONNX_OPSET = 17, ONNX_IR_VERSION = 8 };

typedef enum wire_kind { WIRE_INPUT, WIRE_INITIALIZER, WIRE_NODE } wire_kind;

/* A tensor, with whatever makes it. A node has one output. */
typedef struct wire {
    wire_kind kind;
    char *name;
    bool is_output, is_needed;

    Onnx__NodeProto node; /* without the names, which may change until net_finish */
    struct wire **inputs;
    int attribute_count;

    Onnx__TensorProto *tensor; /* of an initializer */
    int parameter;             /* 1 + the index of the one whose values it has yet to be given */
} wire;

typedef struct net {
    arena memory;
    saved_error error;
    json_t *names;     /* a set of those that are taken */
    const char *scope; /* the layer that new nodes are named after; may be empty */
    wire **wires;      /* in order */
    int wire_count;
    Onnx__GraphProto proto;
    wire **initializers; /* those that are needed, once it is finished */
    int initializer_count;
} net;

void net_begin(net *n);
void net_release(net *n);

/* Latches a failure, and returns NULL. */
wire *net_fail(net *n, trga_status status);

/* Zeroed memory that lasts as long as the net. */
void *net_allocate(net *n, size_t count, size_t size);

/* Reserves a name: this one, or if it is taken, this one with a number. */
char *net_claim(net *n, const char *name);

wire *net_input(net *n, const trga_tensor_info *info);

/* The info's name has been claimed. */
void net_output(net *n, wire *x, const trga_tensor_info *info);

/* With `data`, which is copied; or if that is NULL, with the values of a model's parameter. */
wire *net_initializer(net *n, const trga_tensor_info *info, const void *data, int parameter);

/* Constant nodes, which a trainer does not take for parameters. */
wire *net_constant(net *n, trga_dtype dtype, trga_shape shape, const void *data);
wire *net_float(net *n, double number);
wire *net_integer(net *n, int64_t number);
wire *net_integers(net *n, const int64_t *numbers, int count);
#define INTEGERS(n, ...)                                                                           \
    net_integers(n, (const int64_t[]){__VA_ARGS__}, COUNT_OF(((const int64_t[]){__VA_ARGS__})))

/* `NODE(n, "Add", a, b)` */
#define NODE(n, type, ...)                                                                         \
    net_node(n, type, (wire *const[]){__VA_ARGS__},                                                \
             (int)(sizeof((wire *const[]){__VA_ARGS__}) / sizeof(wire *)))
wire *net_node(net *n, const char *type, wire *const *inputs, int count);

/* These give the node of `x` an attribute, and return `x`. */
wire *with_integer(net *n, wire *x, const char *name, int64_t number);
wire *with_integers(net *n, wire *x, const char *name, const int64_t *numbers, int count);
wire *with_float(net *n, wire *x, const char *name, double number);

wire *net_transpose(net *n, wire *x, const int64_t *order, int rank);

/* A boolean as 1 or 0. */
wire *net_to_float(net *n, wire *x);

/* Fills in `proto`, but for its initializers, and lists those. */
trga_status net_finish(net *n);

#endif
