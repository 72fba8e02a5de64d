#include "formats/onnx_export/net.h"

#include <string.h>

#include "base/dtype.h"

void net_begin(net *n) {
    *n = (net){.names = json_object(), .scope = "", .proto = ONNX__GRAPH_PROTO__INIT};
}

void net_release(net *n) {
    json_decref(n->names);
    arena_release(&n->memory);
}

wire *net_fail(net *n, trga_status status) {
    error_save(&n->error, status);
    return NULL;
}

static void *checked(net *n, void *allocated) {
    return allocated != NULL ? allocated : net_fail(n, TRGA_ERROR_MEMORY);
}

void *net_allocate(net *n, size_t count, size_t size) {
    return n->error.status == TRGA_OK ? checked(n, arena_allocate(&n->memory, count, size)) : NULL;
}

static void *copy(net *n, const void *data, size_t count, size_t size) {
    void *room = net_allocate(n, count, size);
    return room != NULL && count > 0 ? memcpy(room, data, count * size) : room;
}

#define COPY(n, item) copy(n, &(item), 1, sizeof(item))

/* Adds `item`, which may be NULL, to an array of pointers that has grown only in this way. */
static bool append(net *n, void *array_address, int *count, void *item) {
    void *place = item != NULL
                      ? checked(n, arena_append(&n->memory, array_address, count, sizeof(void *)))
                      : NULL;
    if (place != NULL) {
        memcpy(place, (void *)&item, sizeof item);
    }
    return place != NULL;
}

/* ---- Names ---- */

/* Takes `text`, which is NULL if it could not be made. */
static char *keep(net *n, char *text) {
    char *kept = checked(n, text) != NULL ? copy(n, text, strlen(text) + 1, 1) : NULL;
    memory_free(text);
    return kept;
}

char *net_claim(net *n, const char *name) {
    char *tried = keep(n, memory_copy_string(name));
    for (size_t number = json_object_size(n->names);
         tried != NULL && json_object_get(n->names, tried) != NULL; number++) {
        tried = keep(n, memory_format("%s_%zu", name, number));
    }
    if (tried != NULL && json_object_set_new_nocheck(n->names, tried, json_true()) != 0) {
        net_fail(n, FAIL(TRGA_ERROR_MEMORY, "out of memory while writing ONNX"));
        return NULL;
    }
    return tried;
}

static wire *add_wire(net *n, wire_kind kind, const char *name) {
    wire like = {.kind = kind, .node = ONNX__NODE_PROTO__INIT};
    like.name = name != NULL ? net_claim(n, name) : NULL;
    wire *added = like.name != NULL ? COPY(n, like) : NULL;
    return append(n, (void *)&n->wires, &n->wire_count, added) ? added : NULL;
}

/* ---- Tensors ---- */

static int32_t element_type(trga_dtype dtype) {
    if (dtype == TRGA_I64) {
        return ONNX__TENSOR_PROTO__DATA_TYPE__INT64;
    }
    return dtype == TRGA_U8 ? ONNX__TENSOR_PROTO__DATA_TYPE__UINT8
                            : ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
}

/* The length of its raw data is set even where that is left to come. */
static Onnx__TensorProto *make_tensor(net *n, trga_dtype dtype, const trga_shape *shape,
                                      const void *data) {
    Onnx__TensorProto t = ONNX__TENSOR_PROTO__INIT;
    t.n_dims = (size_t)shape->rank;
    t.dims = copy(n, shape->dims, t.n_dims, sizeof *t.dims);
    t.has_data_type = true;
    t.data_type = element_type(dtype);
    t.has_raw_data = data != NULL;
    t.raw_data.len = (size_t)shape_elements(shape) * dtype_size(dtype);
    t.raw_data.data = data != NULL ? copy(n, data, t.raw_data.len, 1) : NULL;
    return COPY(n, t);
}

wire *net_initializer(net *n, const trga_tensor_info *info, const void *data, int parameter) {
    Onnx__TensorProto *tensor = make_tensor(n, info->dtype, &info->shape, data);
    wire *x = add_wire(n, WIRE_INITIALIZER, info->name);
    if (x != NULL) {
        x->tensor = tensor;
        x->tensor->name = x->name;
        x->parameter = data == NULL ? 1 + parameter : 0;
    }
    return x;
}

/* ---- Nodes ---- */

wire *net_node(net *n, const char *type, wire *const *inputs, int count) {
    wire **own = copy(n, (const void *)inputs, (size_t)count, sizeof(wire *));
    const char *slash = n->scope[0] != '\0' ? "/" : "";
    wire *y = add_wire(n, WIRE_NODE, keep(n, memory_format("%s%s/%s", slash, n->scope, type)));
    if (y != NULL) {
        y->inputs = own;
        y->node.n_input = (size_t)count;
        y->node.name = y->name;
        y->node.op_type = (char *)type;
    }
    return y;
}

static wire *with(net *n, wire *x, const char *name, Onnx__AttributeProto *attribute) {
    attribute->name = (char *)name;
    attribute->has_type = true;
    if (x == NULL ||
        !append(n, (void *)&x->node.attribute, &x->attribute_count, COPY(n, *attribute))) {
        return NULL;
    }
    x->node.n_attribute = (size_t)x->attribute_count;
    return x;
}

wire *with_integer(net *n, wire *x, const char *name, int64_t number) {
    Onnx__AttributeProto a = ONNX__ATTRIBUTE_PROTO__INIT;
    a.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
    a.has_i = true;
    a.i = number;
    return with(n, x, name, &a);
}

wire *with_integers(net *n, wire *x, const char *name, const int64_t *numbers, int count) {
    Onnx__AttributeProto a = ONNX__ATTRIBUTE_PROTO__INIT;
    a.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
    a.n_ints = (size_t)count;
    a.ints = copy(n, numbers, a.n_ints, sizeof *numbers);
    return with(n, x, name, &a);
}

wire *with_float(net *n, wire *x, const char *name, double number) {
    Onnx__AttributeProto a = ONNX__ATTRIBUTE_PROTO__INIT;
    a.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
    a.has_f = true;
    a.f = (float)number;
    return with(n, x, name, &a);
}

wire *net_constant(net *n, trga_dtype dtype, trga_shape shape, const void *data) {
    Onnx__AttributeProto a = ONNX__ATTRIBUTE_PROTO__INIT;
    a.type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
    a.t = make_tensor(n, dtype, &shape, data);
    return with(n, net_node(n, "Constant", NULL, 0), "value", &a);
}

wire *net_float(net *n, double number) {
    return net_constant(n, TRGA_F32, TRGA_SCALAR, &(float){(float)number});
}

wire *net_integer(net *n, int64_t number) {
    return net_constant(n, TRGA_I64, TRGA_SCALAR, &number);
}

wire *net_integers(net *n, const int64_t *numbers, int count) {
    return net_constant(n, TRGA_I64, TRGA_SHAPE(count), numbers);
}

wire *net_transpose(net *n, wire *x, const int64_t *order, int rank) {
    return with_integers(n, NODE(n, "Transpose", x), "perm", order, rank);
}

wire *net_to_float(net *n, wire *x) {
    return with_integer(n, NODE(n, "Cast", x), "to", element_type(TRGA_F32));
}

/* ---- Inputs and outputs ---- */

static Onnx__TensorShapeProto *describe_shape(net *n, const trga_shape *shape) {
    Onnx__TensorShapeProto described = ONNX__TENSOR_SHAPE_PROTO__INIT;
    described.n_dim = (size_t)shape->rank;
    described.dim = net_allocate(n, described.n_dim, sizeof(void *));
    for (int axis = 0; described.dim != NULL && axis < shape->rank; axis++) {
        Onnx__TensorShapeProto__Dimension dim = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__INIT;
        if (dim_is_symbolic(shape->dims[axis])) {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim.dim_param = (char *)(shape->dims[axis] == TRGA_BATCH ? "batch" : "sequence");
        } else {
            dim.value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim.dim_value = shape->dims[axis];
        }
        described.dim[axis] = COPY(n, dim);
    }
    return COPY(n, described);
}

static void add_port(net *n, Onnx__ValueInfoProto ***ports, size_t *count, const wire *x,
                     const trga_tensor_info *info) {
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor.has_elem_type = true;
    tensor.elem_type = element_type(info->dtype);
    tensor.shape = describe_shape(n, &info->shape);
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = COPY(n, tensor);
    Onnx__ValueInfoProto described = ONNX__VALUE_INFO_PROTO__INIT;
    described.name = x->name;
    described.type = COPY(n, type);
    int grown = (int)*count;
    (void)append(n, (void *)ports, &grown, COPY(n, described));
    *count = (size_t)grown;
}

wire *net_input(net *n, const trga_tensor_info *info) {
    wire *x = add_wire(n, WIRE_INPUT, info->name);
    if (x != NULL) {
        add_port(n, &n->proto.input, &n->proto.n_input, x, info);
    }
    return x;
}

void net_output(net *n, wire *x, const trga_tensor_info *info) {
    if (x != NULL && (x->kind != WIRE_NODE || x->is_output)) {
        x = NODE(n, "Identity", x);
    }
    if (x != NULL) {
        x->name = (char *)info->name;
        x->is_output = x->is_needed = true;
        add_port(n, &n->proto.output, &n->proto.n_output, x, info);
    }
}

/* ---- Finishing ---- */

static Onnx__NodeProto *named_node(net *n, wire *y) {
    y->node.n_output = 1;
    y->node.output = &y->name;
    y->node.input = net_allocate(n, y->node.n_input, sizeof(char *));
    for (size_t i = 0; y->node.input != NULL && i < y->node.n_input; i++) {
        y->node.input[i] = y->inputs[i]->name;
    }
    return &y->node;
}

trga_status net_finish(net *n) {
    TRY(error_restore(&n->error));
    for (int at = n->wire_count - 1; at >= 0; at--) {
        const wire *y = n->wires[at];
        for (size_t i = 0; y->is_needed && i < y->node.n_input; i++) {
            y->inputs[i]->is_needed = true;
        }
    }
    int node_count = 0;
    for (int at = 0; at < n->wire_count; at++) {
        wire *y = n->wires[at];
        if (y->is_needed && y->kind == WIRE_NODE) {
            (void)append(n, (void *)&n->proto.node, &node_count, named_node(n, y));
        } else if (y->is_needed && y->kind == WIRE_INITIALIZER) {
            (void)append(n, (void *)&n->initializers, &n->initializer_count, y);
        }
    }
    n->proto.n_node = (size_t)node_count;
    return error_restore(&n->error);
}
