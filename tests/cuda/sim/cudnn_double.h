/* The double of cuDNN: what its plans (cudnn.c) hand to its arithmetic (cudnn_compute.c).
 *
 * With TRIGA_SIM_CUDNN=nondeterministic in the environment, every engine is noted as such. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUDNN_DOUBLE_H
#define TRIGA_TESTS_CUDA_SIM_CUDNN_DOUBLE_H

#include <cudnn.h>

#include "cuda/sim/sim.h"

enum { SIM_RANK = 4, SIM_MOST_TENSORS = 48, SIM_MOST_STEPS = 32, SIM_NO_TENSOR = -1 };

typedef struct sim_tensor {
    int64_t id, sizes[SIM_RANK], strides[SIM_RANK], alignment;
    cudnnDataType_t type;
    bool is_virtual, by_value, is_result;
    void *data;   /* of a stored one */
    float scalar; /* of one that is given by value */
} sim_tensor;

/* The tensors of a convolution's step are x, w and y, or their gradients, whatever the pass. */
typedef struct sim_step {
    cudnnBackendDescriptorType_t kind;
    int tensors[3], result; /* indices, or SIM_NO_TENSOR */
    int mode;               /* of a pointwise step, a reduction or a convolution */
    int64_t axis;
    int64_t stride[2], before[2], after[2], dilation[2];
} sim_step;

typedef struct sim_graph {
    sim_tensor tensors[SIM_MOST_TENSORS];
    sim_step steps[SIM_MOST_STEPS];
    int tensor_count, step_count;
    bool tensor_cores;
    void *workspace;
    size_t workspace_bytes;
} sim_graph;

static inline bool sim_is_convolution(const sim_step *step) {
    return step->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
           step->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ||
           step->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
}

/* Whether the sizes of the step's tensors agree. */
bool sim_step_fits(const sim_graph *g, const sim_step *step);

/* Work, whose argument is a sim_graph. */
void sim_run_graph(const void *graph);

#endif
