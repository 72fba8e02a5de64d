/* Attention as the graphs that cuDNN fuses: in a half type, without dropout, a mask or a cache. */
#ifndef TRIGA_BACKENDS_CUDA_CUDNN_ATTENTION_H
#define TRIGA_BACKENDS_CUDA_CUDNN_ATTENTION_H

#include "backends/cuda/cudnn/graph.h"

/* It has no padding, so that it can be a key. */
typedef struct fused_attention {
    int64_t batch, heads, queries, keys, head_size;
    trga_dtype dtype;
    int16_t causal, backward;
} fused_attention;

typedef enum fused_port {
    PORT_QUERY,
    PORT_KEY,
    PORT_VALUE,
    PORT_Y,
    PORT_SHIFTS,
    PORT_DY,
    PORT_DQUERY,
    PORT_DKEY,
    PORT_DVALUE,
    PORT_MEANS, /* room for as many floats as there are shifts */
    PORT_SCALE, /* this and the rest are scalars */
    PORT_MINUS_INFINITY,
    PORT_ONE,
    FUSED_PORTS
} fused_port;

/* Fails as dnn_plan does. */
trga_status dnn_plan_attention(dnn_graph *g, const fused_attention *a, const dnn_target *target);

#endif
