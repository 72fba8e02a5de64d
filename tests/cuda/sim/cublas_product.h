/* A product as cuBLASLt's descriptors give it: D = alpha op(A) op(B) + beta C + bias, column-major.
 */
#ifndef TRIGA_TESTS_CUDA_SIM_CUBLAS_PRODUCT_H
#define TRIGA_TESTS_CUDA_SIM_CUBLAS_PRODUCT_H

#include <cublasLt.h>

#include "cuda/sim/sim.h"

typedef struct lt_layout {
    cudaDataType type;
    int64_t rows, columns, leading;
    int32_t batch;
    int64_t batch_stride;
} lt_layout;

typedef struct lt_operation {
    cublasComputeType_t compute;
    int32_t transpose_a, transpose_b;
    uint32_t epilogue;
    const void *bias;
} lt_operation;

enum { LT_A, LT_B, LT_C, LT_D, LT_MATRICES };

typedef struct lt_product {
    lt_operation operation;
    lt_layout layouts[LT_MATRICES];
    const void *data[LT_D];
    void *result;
    float alpha, beta;
    bool sums_in_output_type; /* it is split in two along k */
    void *workspace;
    size_t workspace_bytes;
} lt_product;

size_t lt_element_bytes(cudaDataType type);

/* A violation for what cuBLASLt would reject, or would compute out of bounds. */
void lt_check_layouts(const lt_product *p, const char *call);
void lt_check_overlap(const lt_product *p);

/* For sim_enqueue. */
void lt_run(const void *product);

#endif
