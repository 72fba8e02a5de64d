/* The three passes of a convolution as cuDNN graphs. */
#ifndef TRIGA_BACKENDS_CUDA_CUDNN_CONVOLUTION_H
#define TRIGA_BACKENDS_CUDA_CUDNN_CONVOLUTION_H

#include "backends/cuda/cudnn/graph.h"
#include "ops/conv.h"

/* The tensors, or their gradients. These are also the graph's ports. */
typedef enum conv_role { CONV_X, CONV_WEIGHT, CONV_Y, CONV_ROLES } conv_role;

/* It has no padding, so that it can be a key. */
typedef struct conv_problem {
    conv_sizes sizes;
    int64_t kernel[2], stride[2], padding[2], dilation[2];
    int64_t groups;
    trga_dtype dtypes[CONV_ROLES];
    conv_role result; /* which tells the pass */
    int64_t tensor_cores;
} conv_problem;

typedef struct dnn_convolution {
    dnn_graph graph;

    /* What the graph computes. It may have more channels than were asked for, which must be zeros,
     * and other types. */
    conv_problem solved;
} dnn_convolution;

/* Its sizes are in the order of the shape, and its strides channels-last. */
dnn_layout conv_layout(const conv_problem *p, conv_role role);

/* With the channels that Tensor Cores want, which is a multiple of 16 bytes of them. */
conv_problem conv_padded(conv_problem p);

trga_status dnn_plan_convolution(dnn_convolution *c, const conv_problem *p,
                                 const dnn_target *target);

#endif
