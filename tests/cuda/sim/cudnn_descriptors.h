/* The descriptors of the cuDNN double, which keep whatever attributes they are given. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUDNN_DESCRIPTORS_H
#define TRIGA_TESTS_CUDA_SIM_CUDNN_DESCRIPTORS_H

#include "cuda/sim/cudnn_double.h"

typedef struct attribute {
    struct attribute *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    int64_t values[]; /* of `type` */
} attribute;

typedef struct sim_descriptor {
    cudnnBackendDescriptorType_t kind;
    attribute *attributes;
    bool final;
    int engine;       /* of an engine or its configuration */
    sim_graph *graph; /* of a graph, and of what is derived from one */
} sim_descriptor;

/* NULL if it was not set. Another type than this is a violation. */
const attribute *descriptor_find(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                                 cudnnBackendAttributeType_t type);

/* These are a violation unless it was set, with this many values. */
const void *descriptor_values(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                              cudnnBackendAttributeType_t type, int64_t count);
const sim_descriptor *descriptor_part(const sim_descriptor *d, cudnnBackendAttributeName_t name,
                                      cudnnBackendDescriptorType_t kind);

#define VALUE_OF(d, name, type, c_type)                                                            \
    (*(const c_type *)descriptor_values(d, CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1))

/* Appends an operation and its tensors. False if its sizes do not agree. */
bool descriptor_read_step(sim_graph *g, const sim_descriptor *operation);

#endif
