#include "cuda/sim/cudnn_descriptors.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    sim_descriptor *d = calloc(1, sizeof *d);
    if (d == NULL) {
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    }
    d->kind = descriptorType;
    *descriptor = d;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    sim_descriptor *d = descriptor;
    while (d->attributes != NULL) {
        attribute *first = d->attributes;
        d->attributes = first->next;
        free(first);
    }
    free(d->graph);
    free(d);
    return CUDNN_STATUS_SUCCESS;
}

static size_t size_of(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
        return sizeof(bool);
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
        return sizeof(int64_t);
    default:
        return sizeof(int);
    }
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    sim_descriptor *d = descriptor;
    if (d->final) {
        sim_violation("cuDNN attribute %d is set after its descriptor was finalized",
                      attributeName);
    }
    for (int64_t i = 0; attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < elementCount; i++) {
        if (!((sim_descriptor *const *)arrayOfElements)[i]->final) {
            sim_violation("cuDNN attribute %d is a descriptor that is not finalized",
                          attributeName);
        }
    }
    size_t bytes = (size_t)elementCount * size_of(attributeType);
    attribute *a = malloc(sizeof *a + bytes);
    if (a == NULL) {
        return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    }
    *a = (attribute){d->attributes, attributeName, attributeType, elementCount};
    memcpy(a->values, arrayOfElements, bytes);
    d->attributes = a;
    return CUDNN_STATUS_SUCCESS;
}

const attribute *descriptor_find(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                                 cudnnBackendAttributeType_t type) {
    const attribute *a = d->attributes;
    while (a != NULL && a->name != name) {
        a = a->next;
    }
    if (a != NULL && a->type != type) {
        sim_violation("cuDNN attribute %d has type %d, not %d", name, a->type, type);
    }
    return a;
}

const void *descriptor_values(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type, int64_t count) {
    const attribute *a = descriptor_find(d, name, type);
    if (a == NULL || a->count != count) {
        sim_violation("cuDNN attribute %d must be set, with %d values", name, (int)count);
    }
    return a->values;
}

const sim_descriptor *descriptor_part(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                                      cudnnBackendDescriptorType_t kind) {
    const sim_descriptor *part =
        *(sim_descriptor *const *)descriptor_values(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1);
    if (part->kind != kind) {
        sim_violation("cuDNN attribute %d is the wrong kind of descriptor", name);
    }
    return part;
}

/* ---- Operations ---- */

static void copy_integers(int64_t *to, const sim_descriptor *d, cudnnBackendAttributeName_t name,
                          int count) {
    memcpy(to, descriptor_values(d, name, CUDNN_TYPE_INT64, count), (size_t)count * sizeof *to);
}

static int read_tensor(sim_graph *g, const sim_descriptor *operation,
                       cudnnBackendAttributeName_t name, bool is_result) {
    const sim_descriptor *d = descriptor_part(operation, name, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    sim_tensor t = {.id = VALUE_OF(d, TENSOR_UNIQUE_ID, INT64, int64_t),
                    .alignment = VALUE_OF(d, TENSOR_BYTE_ALIGNMENT, INT64, int64_t),
                    .type = VALUE_OF(d, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t),
                    .is_virtual = VALUE_OF(d, TENSOR_IS_VIRTUAL, BOOLEAN, bool),
                    .by_value = VALUE_OF(d, TENSOR_IS_BY_VALUE, BOOLEAN, bool),
                    .is_result = is_result};
    copy_integers(t.sizes, d, CUDNN_ATTR_TENSOR_DIMENSIONS, SIM_RANK);
    copy_integers(t.strides, d, CUDNN_ATTR_TENSOR_STRIDES, SIM_RANK);
    for (int axis = 0; axis < SIM_RANK; axis++) {
        if (t.sizes[axis] < 1 || t.strides[axis] < 1) {
            sim_violation("a cuDNN tensor has a size or a stride below 1");
        }
    }
    for (int i = 0; i < g->tensor_count; i++) {
        const sim_tensor *known = &g->tensors[i];
        if (known->id != t.id) {
            continue;
        }
        if (is_result || known->type != t.type ||
            memcmp(known->strides, t.strides, sizeof t.strides) != 0) {
            sim_violation("two tensors of a cuDNN graph have one id");
        }
        return i;
    }
    if (g->tensor_count == SIM_MOST_TENSORS || (t.is_virtual && !is_result)) {
        sim_violation("a cuDNN graph has too many tensors, or a virtual one without a source");
    }
    g->tensors[g->tensor_count] = t;
    return g->tensor_count++;
}

/* Where an operation keeps its tensors; 0 for none. Those after the first may be left unset. */
typedef struct signature {
    cudnnBackendDescriptorType_t kind;
    cudnnBackendAttributeName_t tensors[3], result, settings, alpha, beta;
} signature;

#define OF(operation, name) CUDNN_ATTR_OPERATION_##operation##_##name
#define WINDOWED(pass, x, w, y, result)                                                            \
    {OF(pass, x), OF(pass, w), OF(pass, y)}, OF(pass, result), OF(pass, CONV_DESC),                \
        OF(pass, ALPHA), OF(pass, BETA)

static const signature signatures[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     WINDOWED(CONVOLUTION_FORWARD, X, W, Y, Y)},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     WINDOWED(CONVOLUTION_BWD_DATA, DX, W, DY, DX)},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     WINDOWED(CONVOLUTION_BWD_FILTER, X, DW, DY, DW)},
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     .tensors = {OF(POINTWISE, XDESC), OF(POINTWISE, BDESC), OF(POINTWISE, TDESC)},
     OF(POINTWISE, YDESC), OF(POINTWISE, PW_DESCRIPTOR)},
    {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR, .tensors = {OF(REDUCTION, XDESC)},
     OF(REDUCTION, YDESC), OF(REDUCTION, DESC)},
    {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, .tensors = {OF(MATMUL, ADESC), OF(MATMUL, BDESC)},
     OF(MATMUL, CDESC), OF(MATMUL, DESC)},
    {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR, .tensors = {OF(RESHAPE, XDESC)},
     OF(RESHAPE, YDESC)}};

static void read_window(sim_step *step, const sim_descriptor *operation, const signature *s) {
    const sim_descriptor *d =
        descriptor_part(operation, s->settings, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    if (VALUE_OF(d, CONVOLUTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t) != CUDNN_DATA_FLOAT ||
        VALUE_OF(d, CONVOLUTION_SPATIAL_DIMS, INT64, int64_t) != 2 ||
        *(const float *)descriptor_values(operation, s->alpha, CUDNN_TYPE_FLOAT, 1) != 1 ||
        *(const float *)descriptor_values(operation, s->beta, CUDNN_TYPE_FLOAT, 1) != 0) {
        sim_violation("the cuDNN double has only plain 2-D convolutions that sum in FP32");
    }
    step->mode = VALUE_OF(d, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, int);
    copy_integers(step->stride, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 2);
    copy_integers(step->dilation, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, 2);
    copy_integers(step->before, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 2);
    copy_integers(step->after, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 2);
}

static void read_settings(sim_step *step, const sim_descriptor *operation, const signature *s) {
    if (sim_is_convolution(step)) {
        read_window(step, operation, s);
    } else if (s->kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
        const sim_descriptor *d =
            descriptor_part(operation, s->settings, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
        step->mode = VALUE_OF(d, POINTWISE_MODE, POINTWISE_MODE, int);
        step->axis = step->mode == CUDNN_POINTWISE_GEN_INDEX
                         ? VALUE_OF(d, POINTWISE_AXIS, INT64, int64_t)
                         : 0;
    } else if (s->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        const sim_descriptor *d =
            descriptor_part(operation, s->settings, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
        step->mode = VALUE_OF(d, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, int);
    }
}

bool descriptor_read_step(sim_graph *g, const sim_descriptor *operation) {
    const signature *s = signatures;
    while (s < signatures + COUNT_OF(signatures) && s->kind != operation->kind) {
        s++;
    }
    if (s == signatures + COUNT_OF(signatures) || g->step_count == SIM_MOST_STEPS) {
        sim_violation("the cuDNN double cannot take an operation of kind %d", operation->kind);
    }
    sim_step *step = &g->steps[g->step_count++];
    step->kind = s->kind;
    step->result = read_tensor(g, operation, s->result, true);
    for (int i = 0; i < 3; i++) {
        bool given = i == 0 || descriptor_find(operation, s->tensors[i],
                                               CUDNN_TYPE_BACKEND_DESCRIPTOR) != NULL;
        step->tensors[i] = given ? read_tensor(g, operation, s->tensors[i], false) : SIM_NO_TENSOR;
    }
    read_settings(step, operation, s);
    return sim_step_fits(g, step);
}
