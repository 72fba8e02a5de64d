/* An output, with the fused steps that cost a memory-bound kernel next to nothing: an addition, and
 * then ReLU or its gradient. Their operands lie as the output does, and may be its very memory. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_OUTLET_H
#define TRIGA_BACKENDS_CUDA_KERNELS_OUTLET_H

#include "backends/cuda/kernels/operand.h"

typedef struct outlet {
    cuda_operand y;
    cuda_operand addend; /* these two have no data if there is no such step */
    cuda_operand gate;   /* the result is 0 where this is not above 0 */
    bool relu;
} outlet;

#ifndef __cplusplus
#include "backends/cuda/kernel.h"

bool outlet_can_fuse(const node *n, const gpu *g);
outlet outlet_of(const cuda_call *call);
#endif

#endif
