/* Products of dense row-major matrices, on cuBLASLt. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_GEMM_H
#define TRIGA_BACKENDS_CUDA_KERNELS_GEMM_H

#include "backends/cuda/kernel.h"
#include "ops/matmul.h"

enum { GEMM_WORKSPACE_ALIGNMENT = 256 };

/* y = a b + bias + addend, summed in FP32. No size is 0. I8 is summed in I32, with only `b`
 * transposed, and sizes that are multiples of 4. */
typedef struct gemm_problem {
    matmul_sizes sizes;
    matmul_attributes transposes;
    trga_dtype input;  /* of a and b */
    trga_dtype output; /* of the rest: `input` or F32; for I8, I32 */
    bool tf32;
    bool has_bias; /* one row */
} gemm_problem;

/* Aligned as the operands of a kernel are. */
typedef struct gemm_operands {
    void *y;
    const void *a, *b;
    const void *bias;
    const void *addend; /* NULL, or of y's size, or y itself */
    void *workspace;
} gemm_operands;

typedef struct gemm gemm;

/* Fails with TRGA_ERROR_UNSUPPORTED if cuBLASLt has no algorithm. */
trga_status gemm_plan(gemm **planned, cuda_planning *p, const gemm_problem *problem);
size_t gemm_workspace_bytes(const gemm *g);
trga_status gemm_launch(const gemm *g, cuda_stream *s, const gemm_operands *operands);

#endif
