#include "cuda/sim/cublas_product.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"

size_t lt_element_bytes(cudaDataType type) {
    return type == CUDA_R_8I ? 1 : type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
}

static size_t extent(const lt_layout *x) {
    return lt_element_bytes(x->type) *
           (size_t)((x->batch - 1) * x->batch_stride + (x->columns - 1) * x->leading + x->rows);
}

static int64_t rows_of(const lt_layout *x, bool transposed) {
    return transposed ? x->columns : x->rows;
}

static void check_layout(const lt_layout *x, char name, const char *call) {
    if (x->rows < 1 || x->columns < 1 || x->batch < 1) {
        sim_violation("%s: %c is empty", call, name);
    }
    if (x->leading < x->rows) {
        sim_violation("%s: the leading dimension of %c is %" PRId64 ", less than its %" PRId64
                      " rows",
                      call, name, x->leading, x->rows);
    }
    if (x->type != CUDA_R_32F && x->type != CUDA_R_16F && x->type != CUDA_R_16BF &&
        x->type != CUDA_R_8I && x->type != CUDA_R_32I) {
        sim_violation("%s: %c has type %d", call, name, (int)x->type);
    }
}

/* What the integer kernels of Tensor Cores need of matrices in the ordinary order. */
static bool suits_integer_kernels(const lt_product *p) {
    bool suits = p->operation.transpose_a == CUBLAS_OP_T &&
                 p->operation.transpose_b == CUBLAS_OP_N &&
                 p->operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    for (int i = 0; i < LT_MATRICES; i++) {
        const lt_layout *x = &p->layouts[i];
        suits = suits && x->type == (i < LT_C ? CUDA_R_8I : CUDA_R_32I) && x->leading % 4 == 0 &&
                x->rows % 4 == 0;
    }
    return suits;
}

static bool suits_float_kernels(const lt_product *p) {
    cudaDataType a = p->layouts[LT_A].type;
    cudaDataType d = p->layouts[LT_D].type;
    return a == p->layouts[LT_B].type && d == p->layouts[LT_C].type &&
           (d == a || d == CUDA_R_32F) && a != CUDA_R_8I && a != CUDA_R_32I &&
           (p->operation.compute == CUBLAS_COMPUTE_32F || a == CUDA_R_32F);
}

void lt_check_layouts(const lt_product *p, const char *call) {
    const lt_layout *a = &p->layouts[LT_A];
    const lt_layout *b = &p->layouts[LT_B];
    const lt_layout *c = &p->layouts[LT_C];
    const lt_layout *d = &p->layouts[LT_D];
    for (int i = 0; i < LT_MATRICES; i++) {
        check_layout(&p->layouts[i], (char)('A' + i), call);
        if (p->layouts[i].batch != d->batch) {
            sim_violation("%s: the batch counts differ", call);
        }
    }
    bool ta = p->operation.transpose_a == CUBLAS_OP_T;
    bool tb = p->operation.transpose_b == CUBLAS_OP_T;
    if (rows_of(a, ta) != d->rows || rows_of(a, !ta) != rows_of(b, tb) ||
        rows_of(b, !tb) != d->columns || c->rows != d->rows || c->columns != d->columns) {
        sim_violation("%s: the sizes of the matrices do not fit", call);
    }
    if (d->batch > 1 && d->batch_stride < (d->columns - 1) * d->leading + d->rows) {
        sim_violation("%s: the matrices of D overlap", call);
    }
    if (!(p->operation.compute == CUBLAS_COMPUTE_32I ? suits_integer_kernels
                                                     : suits_float_kernels)(p)) {
        sim_violation("%s: no kernel has these types", call);
    }
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

void lt_check_overlap(const lt_product *p) {
    const lt_layout *d = &p->layouts[LT_D];
    for (int i = 0; i < LT_MATRICES; i++) {
        const void *x = i < LT_D ? p->data[i] : p->result;
        size_t bytes = i == LT_C && p->beta == 0 ? 0 : extent(&p->layouts[i]);
        bool in_place = i >= LT_C && x == p->result && p->layouts[i].leading == d->leading &&
                        p->layouts[i].batch_stride == d->batch_stride;
        if ((!in_place && overlap(x, bytes, p->result, extent(d))) ||
            overlap(x, bytes, p->workspace, p->workspace_bytes)) {
            sim_violation("cublasLtMatmul: %c overlaps D or the workspace", 'A' + i);
        }
    }
}

static float element(const void *data, cudaDataType type, int64_t at) {
    if (type == CUDA_R_32F) {
        return ((const float *)data)[at];
    }
    if (type == CUDA_R_8I) {
        return ((const int8_t *)data)[at];
    }
    uint16_t bits = ((const uint16_t *)data)[at];
    return type == CUDA_R_16F ? f16_to_float(bits) : bf16_to_float(bits);
}

static void set_element(void *data, cudaDataType type, int64_t at, double exact) {
    float x = (float)exact;
    if (type == CUDA_R_32I) {
        ((int32_t *)data)[at] = (int32_t)exact;
    } else if (type == CUDA_R_32F) {
        ((float *)data)[at] = x;
    } else {
        ((uint16_t *)data)[at] = type == CUDA_R_16F ? f16_from_float(x) : bf16_from_float(x);
    }
}

/* TF32 keeps 10 bits of the fraction. */
static float to_tf32(float x) {
    uint32_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    bits = x == x ? (bits + 0x1000) & ~UINT32_C(0x1FFF) : bits;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

/* One matrix of A or B, as `count` runs of k. */
static void unpack(float *runs, const lt_product *p, int which, int64_t index, int64_t count,
                   int64_t k) {
    const lt_layout *x = &p->layouts[which];
    bool along_k = which == LT_A ? p->operation.transpose_a == CUBLAS_OP_T
                                 : p->operation.transpose_b != CUBLAS_OP_T;
    for (int64_t i = 0; i < count; i++) {
        for (int64_t j = 0; j < k; j++) {
            int64_t at = along_k ? i * x->leading + j : j * x->leading + i;
            float given = element(p->data[which], x->type, index * x->batch_stride + at);
            runs[i * k + j] =
                p->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? to_tf32(given) : given;
        }
    }
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

static double sum_of(const lt_product *p, const float *a, const float *b, int64_t k) {
    if (!p->sums_in_output_type || p->operation.compute == CUBLAS_COMPUTE_32I) {
        return dot(a, b, k);
    }
    float stored = 0;
    set_element(&stored, p->layouts[LT_D].type, 0, (float)dot(a, b, k / 2));
    return element(&stored, p->layouts[LT_D].type, 0) + dot(a + k / 2, b + k / 2, k - k / 2);
}

static void declare_uses(const lt_product *p) {
    const lt_layout *d = &p->layouts[LT_D];
    for (int i = 0; i < (p->beta != 0 ? LT_D : LT_C); i++) {
        (void)sim_read(p->data[i], extent(&p->layouts[i]));
    }
    if (p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
        (void)sim_read(p->operation.bias, (size_t)d->rows * lt_element_bytes(d->type));
    }
    (void)sim_write(p->result, extent(d));
    if (p->workspace_bytes > 0) {
        memset(sim_write(p->workspace, p->workspace_bytes), 0xFF, p->workspace_bytes);
    }
}

void lt_run(const void *product) {
    const lt_product *p = product;
    const lt_layout *c = &p->layouts[LT_C];
    const lt_layout *d = &p->layouts[LT_D];
    int64_t k = rows_of(&p->layouts[LT_B], p->operation.transpose_b == CUBLAS_OP_T);
    declare_uses(p);
    float *a = calloc((size_t)((d->rows + d->columns) * k), sizeof *a);
    if (a == NULL) {
        abort();
    }
    float *b = a + d->rows * k;
    for (int64_t index = 0; index < d->batch; index++) {
        unpack(a, p, LT_A, index, d->rows, k);
        unpack(b, p, LT_B, index, d->columns, k);
        for (int64_t j = 0; j < d->columns; j++) {
            for (int64_t i = 0; i < d->rows; i++) {
                double y = p->alpha * sum_of(p, a + i * k, b + j * k, k);
                if (p->beta != 0) {
                    y += p->beta * element(p->data[LT_C], c->type,
                                           index * c->batch_stride + j * c->leading + i);
                }
                if (p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
                    y += element(p->operation.bias, d->type, i);
                }
                set_element(p->result, d->type, index * d->batch_stride + j * d->leading + i, y);
            }
        }
    }
    free(a);
}
