/* A graph of cuDNN's backend API: its operations, the choice of an engine, and its execution. */
#ifndef TRIGA_BACKENDS_CUDA_CUDNN_GRAPH_H
#define TRIGA_BACKENDS_CUDA_CUDNN_GRAPH_H

#include <cudnn.h>

#include "base/error.h"
#include "triga/tensor.h"

typedef cudnnBackendDescriptor_t dnn_descriptor;

/* What is planned for: a device, or else a description of one, whose plans cannot be run. */
typedef struct dnn_target {
    cudnnHandle_t handle;
    dnn_descriptor properties;
} dnn_target;

enum { DNN_RANK = 4, DNN_MOST_DESCRIPTORS = 192, DNN_MOST_OPERATIONS = 32, DNN_MOST_PORTS = 16 };

/* What any plan may ask for. Some engines would hold every score of attention, or the Fourier
 * transform of a whole batch. */
enum { DNN_WORKSPACE = 256 << 20 };

typedef struct dnn_layout {
    int64_t sizes[DNN_RANK], strides[DNN_RANK];
} dnn_layout;

typedef struct dnn_tensor {
    dnn_descriptor descriptor;
    dnn_layout layout;
} dnn_tensor;

/* It starts zeroed. After a failure the functions that add to it do nothing, and dnn_plan fails. */
typedef struct dnn_graph {
    cudnnStatus_t status;
    dnn_descriptor owned[DNN_MOST_DESCRIPTORS];
    dnn_descriptor operations[DNN_MOST_OPERATIONS];
    int64_t ports[DNN_MOST_PORTS];
    int owned_count, operation_count, port_count;
    dnn_descriptor plan;
    size_t workspace_bytes;
} dnn_graph;

/* Leaves it zeroed. */
void dnn_clear(dnn_graph *g);

dnn_descriptor dnn_create(dnn_graph *g, cudnnBackendDescriptorType_t type);
void dnn_set(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
             cudnnBackendAttributeType_t type, int64_t count, const void *values);
void dnn_set_integer(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name, int64_t x);
void dnn_set_type(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
                  cudnnDataType_t type);
void dnn_link(dnn_graph *g, dnn_descriptor d, cudnnBackendAttributeName_t name,
              dnn_descriptor part);
dnn_descriptor dnn_finalize(dnn_graph *g, dnn_descriptor d);
void dnn_add_operation(dnn_graph *g, dnn_descriptor operation);

cudnnDataType_t dnn_type(trga_dtype dtype);

/* A port is an index into the addresses that dnn_execute is given. A stored tensor is on the
 * device, at a multiple of 16 bytes; a scalar is a float on the host; the rest are never stored. */
dnn_tensor dnn_stored(dnn_graph *g, int port, cudnnDataType_t type, dnn_layout layout);
dnn_tensor dnn_scalar(dnn_graph *g, int port);
dnn_tensor dnn_virtual(dnn_graph *g, cudnnDataType_t type, dnn_layout layout);

/* Takes the engine that cuDNN's heuristics rank first among those that give the same bits every
 * time and sum in FP32. Nothing is timed, so that every run and rank chooses alike. Fails with
 * TRGA_ERROR_UNSUPPORTED, and no message, if there is none. */
trga_status dnn_plan(dnn_graph *g, const dnn_target *target, bool tensor_cores,
                     int64_t most_workspace_bytes);

trga_status dnn_execute(const dnn_graph *g, cudnnHandle_t handle, void *const *addresses,
                        void *workspace);

trga_status dnn_check(cudnnStatus_t status, const char *doing);

#endif
