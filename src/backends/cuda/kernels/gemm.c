/* cuBLASLt is column-major, and so sees each of our matrices as its transpose. It is therefore
 * asked for y' = b' a', in which our b is its A, and our a its B. */
#include "backends/cuda/kernels/gemm.h"

#include <cublasLt.h>
#include <inttypes.h>

#include "base/dtype.h"

enum { HOPPER = 90, WORKSPACE_BYTES = 4 << 20, HOPPER_WORKSPACE_BYTES = 32 << 20 };

static trga_status check(cublasStatus_t result, const cuda_stream *s) {
    if (result == CUBLAS_STATUS_SUCCESS) {
        return TRGA_OK;
    }
    return FAIL(result == CUBLAS_STATUS_ALLOC_FAILED ? TRGA_ERROR_MEMORY : TRGA_ERROR_DEVICE,
                "%s: matmul: cuBLASLt failed: %s", s->base.device->name,
                cublasLtGetStatusString(result));
}

/* `SET(s, MatmulDesc, d, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, x)`: the type must be exact. */
#define SET(s, kind, object, attribute, type, value)                                               \
    TRY(check(cublasLt##kind##SetAttribute(object, attribute, (const void *)&(type){value},        \
                                           sizeof(type)),                                          \
              s))

static trga_status make_handle(void *object, const void *key, cuda_stream *s) {
    (void)key;
    return check(cublasLtCreate(object), s);
}

static void destroy_handle(void *object) {
    if (*(cublasLtHandle_t *)object != NULL) {
        (void)cublasLtDestroy(*(cublasLtHandle_t *)object);
    }
}

static const shared_kind handles = {0, sizeof(cublasLtHandle_t), make_handle, destroy_handle};

struct gemm {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t a, b, y;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t chosen;
    bool is_whole;
};

static cudaDataType data_type(trga_dtype dtype) {
    if (!dtype_is_float(dtype)) {
        return dtype == TRGA_I8 ? CUDA_R_8I : CUDA_R_32I;
    }
    return dtype == TRGA_F16 ? CUDA_R_16F : dtype == TRGA_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

static uint32_t alignment(int64_t elements, trga_dtype dtype) {
    return elements > 1 ? MEMORY_ALIGNMENT : (uint32_t)dtype_size(dtype);
}

static trga_status describe_matrix(cublasLtMatrixLayout_t *made, const cuda_stream *s,
                                   trga_dtype dtype, int64_t batch, int64_t rows, int64_t columns,
                                   bool transposed) {
    int64_t run = transposed ? rows : columns;
    int64_t runs = transposed ? columns : rows;
    TRY(check(
        cublasLtMatrixLayoutCreate(made, data_type(dtype), (uint64_t)run, (uint64_t)runs, run), s));
    if (batch > 1) {
        SET(s, MatrixLayout, *made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, (int32_t)batch);
        SET(s, MatrixLayout, *made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
            run * runs);
    }
    return TRGA_OK;
}

static trga_status describe(gemm *g, const gemm_problem *p, const cuda_stream *s) {
    matmul_sizes z = p->sizes;
    TRY(describe_matrix(&g->a, s, p->input, z.batch, z.m, z.k, p->transposes.transpose_a));
    TRY(describe_matrix(&g->b, s, p->input, z.batch, z.k, z.n, p->transposes.transpose_b));
    TRY(describe_matrix(&g->y, s, p->output, z.batch, z.m, z.n, false));
    g->is_whole = p->input == TRGA_I8;
    cublasComputeType_t floats = p->tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    TRY(check(cublasLtMatmulDescCreate(&g->product, g->is_whole ? CUBLAS_COMPUTE_32I : floats,
                                       g->is_whole ? CUDA_R_32I : CUDA_R_32F),
              s));
    SET(s, MatmulDesc, g->product, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
        p->transposes.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    SET(s, MatmulDesc, g->product, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
        p->transposes.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (p->has_bias) {
        SET(s, MatmulDesc, g->product, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
            CUBLASLT_EPILOGUE_BIAS);
        /* The heuristic reads only the alignment of this address. */
        SET(s, MatmulDesc, g->product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t,
            alignment(z.n, p->output));
    }
    return TRGA_OK;
}

static trga_status state_preference(gemm *g, const gemm_problem *p, const cuda_stream *s) {
    matmul_sizes z = p->sizes;
    TRY(check(cublasLtMatmulPreferenceCreate(&g->preference), s));
    SET(s, MatmulPreference, g->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        cuda_gpu(s->base.device)->capability >= HOPPER ? HOPPER_WORKSPACE_BYTES : WORKSPACE_BYTES);
    /* The other schemes keep partial sums in the output's type. */
    SET(s, MatmulPreference, g->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        !dtype_is_half(p->output) ? CUBLASLT_REDUCTION_SCHEME_MASK
                                  : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    const uint32_t alignments[][2] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(z.batch * z.k * z.n, p->input)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(z.batch * z.m * z.k, p->input)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(z.batch * z.m * z.n, p->output)},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(z.batch * z.m * z.n, p->output)}};
    for (int i = 0; i < COUNT_OF(alignments); i++) {
        SET(s, MatmulPreference, g->preference,
            (cublasLtMatmulPreferenceAttributes_t)alignments[i][0], uint32_t, alignments[i][1]);
    }
    return TRGA_OK;
}

typedef struct gemm_key {
    cublasLtHandle_t handle;
    gemm_problem problem;
} gemm_key;

static trga_status refuse(const gemm_problem *p, const cuda_stream *s) {
    return FAIL(
        TRGA_ERROR_UNSUPPORTED,
        "%s (%s): cuBLASLt has no algorithm for a matmul of %s [%" PRId64 ", %" PRId64 ", %" PRId64
        "] by [%" PRId64 ", %" PRId64 "]; try another precision or a smaller batch",
        s->base.device->name, cuda_gpu(s->base.device)->architecture, trga_dtype_name(p->input),
        p->sizes.batch, p->sizes.m, p->sizes.k, p->sizes.k, p->sizes.n);
}

static trga_status make_gemm(void *object, const void *key, cuda_stream *s) {
    gemm *g = object;
    const gemm_problem *p = &((const gemm_key *)key)->problem;
    if (max_i64(max_i64(p->sizes.batch, p->sizes.m), max_i64(p->sizes.n, p->sizes.k)) > INT32_MAX) {
        return refuse(p, s);
    }
    g->handle = ((const gemm_key *)key)->handle;
    TRY(describe(g, p, s));
    TRY(state_preference(g, p, s));
    int found = 0;
    cublasStatus_t result = cublasLtMatmulAlgoGetHeuristic(
        g->handle, g->product, g->b, g->a, g->y, g->y, g->preference, 1, &g->chosen, &found);
    TRY(result == CUBLAS_STATUS_NOT_SUPPORTED ? TRGA_OK : check(result, s));
    bool usable =
        result == CUBLAS_STATUS_SUCCESS && found > 0 && g->chosen.state == CUBLAS_STATUS_SUCCESS;
    return usable ? TRGA_OK : refuse(p, s);
}

static void destroy_gemm(void *object) {
    gemm *g = object;
    const cublasLtMatrixLayout_t layouts[] = {g->a, g->b, g->y};
    for (int i = 0; i < COUNT_OF(layouts) && layouts[i] != NULL; i++) {
        (void)cublasLtMatrixLayoutDestroy(layouts[i]);
    }
    if (g->product != NULL) {
        (void)cublasLtMatmulDescDestroy(g->product);
    }
    if (g->preference != NULL) {
        (void)cublasLtMatmulPreferenceDestroy(g->preference);
    }
}

static const shared_kind gemms = {sizeof(gemm_key), sizeof(gemm), make_gemm, destroy_gemm};

trga_status gemm_plan(gemm **planned, cuda_planning *p, const gemm_problem *problem) {
    void *handle = NULL;
    TRY(cuda_share(&handle, p, &handles, NULL));
    gemm_key key; /* field by field, to leave its padding zero */
    memset(&key, 0, sizeof key);
    key.handle = *(cublasLtHandle_t *)handle;
    key.problem.sizes = problem->sizes;
    key.problem.transposes = problem->transposes;
    key.problem.input = problem->input;
    key.problem.output = problem->output;
    key.problem.tf32 = problem->tf32;
    key.problem.has_bias = problem->has_bias;
    return cuda_share((void **)planned, p, &gemms, &key);
}

size_t gemm_workspace_bytes(const gemm *g) {
    return g->chosen.workspaceSize;
}

trga_status gemm_launch(const gemm *g, cuda_stream *s, const gemm_operands *operands) {
    if (operands->bias != NULL) {
        SET(s, MatmulDesc, g->product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t,
            (uintptr_t)operands->bias);
    }
    static const float floats[] = {0, 1};
    static const int32_t wholes[] = {0, 1};
    bool adds = operands->addend != NULL;
    const void *alpha = g->is_whole ? (const void *)&wholes[1] : &floats[1];
    const void *beta = g->is_whole ? (const void *)&wholes[adds] : &floats[adds];
    size_t bytes = g->chosen.workspaceSize;
    return check(cublasLtMatmul(g->handle, g->product, alpha, operands->b, g->b, operands->a, g->a,
                                beta, adds ? operands->addend : operands->y, g->y, operands->y,
                                g->y, &g->chosen.algo, bytes > 0 ? operands->workspace : NULL,
                                bytes, s->queue),
                 s);
}
