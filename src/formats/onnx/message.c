/* Reads tensors and attributes. */
#include "formats/onnx/message.h"

#include <string.h>

#include "base/dtype.h"
#include "formats/weights.h"

trga_dtype onnx_dtype(int64_t element_type) {
    static const trga_dtype types[] = {[ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT] = TRGA_F32,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT16] = TRGA_F16,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16] = TRGA_BF16,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__DOUBLE] = TRGA_F64,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__INT64] = TRGA_I64,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__INT32] = TRGA_I32,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__INT16] = TRGA_I16,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__INT8] = TRGA_I8,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__UINT8] = TRGA_U8,
                                       [ONNX__TENSOR_PROTO__DATA_TYPE__BOOL] = TRGA_BOOL};
    return element_type >= 0 && element_type < COUNT_OF(types) ? types[element_type]
                                                               : TRGA_SAME_DTYPE;
}

trga_status onnx_tensor_shape(trga_shape *shape, const onnx_tensor *tensor) {
    if (onnx_dtype(tensor->data_type) == TRGA_SAME_DTYPE) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "its elements are of ONNX's type %d, which triga lacks",
                    tensor->data_type);
    }
    *shape = (trga_shape){.rank = (int)tensor->n_dims};
    for (int axis = 0; axis < shape->rank && axis < TRGA_MAX_RANK; axis++) {
        shape->dims[axis] = tensor->dims[axis];
    }
    return shape_check(shape, false);
}

trga_status onnx_tensor_read(double *elements, int64_t count, const onnx_tensor *tensor) {
    trga_dtype dtype = onnx_dtype(tensor->data_type);
    const struct {
        const void *data;
        size_t bytes;
        trga_dtype dtype;
    } fields[] = {{tensor->raw_data.data, tensor->raw_data.len, dtype},
                  {tensor->float_data, tensor->n_float_data * sizeof(float), TRGA_F32},
                  {tensor->double_data, tensor->n_double_data * sizeof(double), TRGA_F64},
                  {tensor->int64_data, tensor->n_int64_data * sizeof(int64_t), TRGA_I64},
                  {tensor->int32_data, tensor->n_int32_data * sizeof(int32_t), TRGA_I32}};
    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].bytes != (size_t)count * dtype_size(fields[i].dtype)) {
            continue;
        }
        bool are_bits = fields[i].dtype == TRGA_I32 && dtype_is_half(dtype);
        for (int64_t j = 0; are_bits && j < count; j++) {
            dtype_convert(&elements[j], TRGA_F64, &tensor->int32_data[j], dtype, 1);
        }
        if (!are_bits && count > 0) {
            dtype_convert(elements, TRGA_F64, fields[i].data, fields[i].dtype, count);
        }
        return TRGA_OK;
    }
    return FAIL(TRGA_ERROR_INVALID, "its elements do not fit its shape" FILE_IS_DAMAGED);
}

bool onnx_node_is(const onnx_node *n, const char *op_type) {
    return strcmp(n->op_type, op_type) == 0 &&
           (n->domain[0] == '\0' || strcmp(n->domain, "ai.onnx") == 0);
}

const onnx_attribute *onnx_find_attribute(const onnx_node *n, const char *name) {
    for (size_t i = 0; i < n->n_attribute; i++) {
        if (strcmp(n->attribute[i]->name, name) == 0) {
            return n->attribute[i];
        }
    }
    return NULL;
}

int64_t onnx_integer(const onnx_node *n, const char *name, int64_t otherwise) {
    const onnx_attribute *found = onnx_find_attribute(n, name);
    return found != NULL ? found->i : otherwise;
}

double onnx_float(const onnx_node *n, const char *name, double otherwise) {
    const onnx_attribute *found = onnx_find_attribute(n, name);
    return found != NULL ? found->f : otherwise;
}

bool onnx_text_is(const onnx_node *n, const char *name, const char *text) {
    const onnx_attribute *found = onnx_find_attribute(n, name);
    return found != NULL && found->s.len == strlen(text) &&
           memcmp(found->s.data, text, found->s.len) == 0;
}
