/* A strict double of cuBLASLt: its descriptors, its heuristic and its launch.
 *
 * The heuristic takes every liberty that the preference leaves it: all the alignment that it is
 * promised, a workspace, and partial sums in the output's type. An attribute that the double does
 * not know is a violation. */
#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/cublas_control.h"
#include "cuda/sim/cublas_product.h"

enum { AMPERE = 80, FULL_ALIGNMENT = 256, WORKSPACE_BYTES = 768, SPLIT_K = 16 };

struct cublasLtContext {
    int device;
};

typedef struct lt_preference {
    uint64_t workspace_bytes;
    uint32_t reductions;
    uint32_t alignments[LT_MATRICES];
} lt_preference;

/* What a cublasLtMatmulAlgo_t holds. */
typedef struct lt_algorithm {
    uint64_t problem; /* a digest of what it was chosen for */
    uint32_t alignments[LT_MATRICES], bias_alignment;
    bool sums_in_output_type;
    size_t workspace_bytes;
} lt_algorithm;

static_assert(sizeof(lt_algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it must fit");

static _Atomic(sim_refusal) refusal;
static sim_cublas_counts counts;

void sim_cublas_refuse(sim_refusal which) {
    refusal = which;
}

sim_cublas_counts sim_cublas_count(void) {
    sim_lock();
    sim_cublas_counts now = counts;
    sim_unlock();
    return now;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "simulated failure";
}

/* ---- Descriptors ---- */

static void *copy_of(const void *object, size_t size) {
    void *copy = malloc(size);
    if (copy == NULL) {
        abort();
    }
    return memcpy(copy, object, size);
}

static cublasStatus_t destroy(void *object) {
    if (object == NULL) {
        sim_violation("cuBLASLt is asked to destroy NULL");
    }
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t field_size, const void *value, size_t size) {
    if (size != field_size) {
        sim_violation("a cuBLASLt attribute of %zu bytes is given %zu", field_size, size);
    }
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set((void *)&(field), sizeof(field), buf, sizeInBytes)

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    sim_forbid_in_capture(__func__);
    *lightHandle = copy_of(&(struct cublasLtContext){sim_device()}, sizeof **lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    sim_forbid_in_capture(__func__);
    return destroy(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    lt_layout made = {type, (int64_t)rows, (int64_t)cols, ld, 1, 0};
    *matLayout = copy_of(&made, sizeof made);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    lt_layout *x = (lt_layout *)matLayout;
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
        return SET(x->batch);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return SET(x->batch_stride);
    default:
        sim_violation("%s of attribute %d", __func__, (int)attr);
    }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    bool floats = computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    if (floats ? scaleType != CUDA_R_32F
               : computeType != CUBLAS_COMPUTE_32I || scaleType != CUDA_R_32I) {
        sim_violation("%s: the sums and the scales are not both FP32 or both I32", __func__);
    }
    lt_operation made = {computeType, CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT, NULL};
    *matmulDesc = copy_of(&made, sizeof made);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    lt_operation *x = (lt_operation *)matmulDesc;
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
        return SET(x->transpose_a);
    case CUBLASLT_MATMUL_DESC_TRANSB:
        return SET(x->transpose_b);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return SET(x->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return SET(x->bias);
    default:
        sim_violation("%s of attribute %d", __func__, (int)attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    lt_preference made = {0,
                          CUBLASLT_REDUCTION_SCHEME_MASK,
                          {FULL_ALIGNMENT, FULL_ALIGNMENT, FULL_ALIGNMENT, FULL_ALIGNMENT}};
    *pref = copy_of(&made, sizeof made);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    lt_preference *x = (lt_preference *)pref;
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return SET(x->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return SET(x->reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return SET(x->alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES]);
    default:
        sim_violation("%s of attribute %d", __func__, (int)attr);
    }
}

/* ---- Products ---- */

static lt_product product_of(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                             const cublasLtMatrixLayout_t layouts[LT_MATRICES], const char *call) {
    if (handle->device != sim_device()) {
        sim_violation("%s with a handle of another device", call);
    }
    lt_product p = {.operation = *(const lt_operation *)operation};
    for (int i = 0; i < LT_MATRICES; i++) {
        p.layouts[i] = *(const lt_layout *)layouts[i];
    }
    lt_check_layouts(&p, call);
    if (p.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
        (p.operation.epilogue != CUBLASLT_EPILOGUE_BIAS || p.operation.bias == NULL)) {
        sim_violation("%s with epilogue %u, or without its bias", call, p.operation.epilogue);
    }
    return p;
}

static uint64_t digest(const lt_product *p) {
    const lt_operation *o = &p->operation;
    uint64_t sum = o->epilogue + 1000U * o->compute;
    sum = sum << 4U | (uint64_t)o->transpose_a << 2U | (uint64_t)o->transpose_b;
    for (const lt_layout *x = p->layouts; x < p->layouts + LT_MATRICES; x++) {
        const int64_t fields[] = {x->type, x->rows, x->columns, x->leading, x->batch};
        for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
            sum = sum * 1000003 + (uint64_t)fields[i];
        }
    }
    return sum;
}

static uint32_t alignment_of(const void *address) {
    uintptr_t bits = (uintptr_t)address | FULL_ALIGNMENT;
    return (uint32_t)(bits & -bits);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    lt_product p = product_of(lightHandle, operationDesc,
                              (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, __func__);
    const lt_preference *wanted = (const lt_preference *)preference;
    const lt_layout *b = &p.layouts[LT_B];
    *returnAlgoCount = 0;
    if (requestedAlgoCount < 1 ||
        (b->type == CUDA_R_16BF && sim_capability(sim_device()) < AMPERE) ||
        (refusal == REFUSE_EPILOGUES && p.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT)) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (refusal == REFUSE_EVERYTHING) { /* the real one says so in both ways */
        return CUBLAS_STATUS_SUCCESS;
    }
    int64_t k = p.operation.transpose_b == CUBLAS_OP_T ? b->columns : b->rows;
    bool splits = k >= SPLIT_K && wanted->workspace_bytes >= WORKSPACE_BYTES;
    lt_algorithm chosen = {
        .problem = digest(&p),
        .bias_alignment = alignment_of(p.operation.bias),
        .sums_in_output_type =
            splits && (wanted->reductions & ~(uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0,
        .workspace_bytes = splits ? WORKSPACE_BYTES : 0};
    memcpy(chosen.alignments, wanted->alignments, sizeof chosen.alignments);
    heuristicResultsArray[0] =
        (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_bytes};
    memcpy(&heuristicResultsArray[0].algo, &chosen, sizeof chosen);
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static void check_algorithm(const lt_product *p, const lt_algorithm *chosen) {
    if (chosen->problem != digest(p)) {
        sim_violation("cublasLtMatmul with an algorithm that was chosen for another product");
    }
    for (int i = 0; i < LT_MATRICES; i++) {
        if (alignment_of(i < LT_D ? p->data[i] : p->result) < chosen->alignments[i]) {
            sim_violation("cublasLtMatmul: %c lacks the alignment of %u that was promised", 'A' + i,
                          chosen->alignments[i]);
        }
    }
    if (alignment_of(p->operation.bias) < chosen->bias_alignment) {
        sim_violation("cublasLtMatmul: the bias lacks the alignment that was promised");
    }
    if (p->workspace_bytes < chosen->workspace_bytes ||
        alignment_of(p->workspace) < FULL_ALIGNMENT) {
        sim_violation("cublasLtMatmul: the workspace is too small, or not aligned to 256 bytes");
    }
}

static void count(const lt_product *p) {
    bool unaligned = false;
    for (const lt_layout *x = p->layouts; x < p->layouts + LT_MATRICES; x++) {
        unaligned = unaligned || (size_t)x->leading * lt_element_bytes(x->type) % 16 != 0;
    }
    sim_lock();
    counts.products++;
    counts.unaligned += unaligned;
    counts.with_bias += p->operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
    counts.with_tf32 += p->operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    sim_unlock();
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    lt_product p = product_of(lightHandle, computeDesc,
                              (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, __func__);
    p.data[LT_A] = A;
    p.data[LT_B] = B;
    p.data[LT_C] = C;
    p.result = D;
    bool whole = p.operation.compute == CUBLAS_COMPUTE_32I;
    p.alpha = whole ? (float)*(const int32_t *)alpha : *(const float *)alpha;
    p.beta = whole ? (float)*(const int32_t *)beta : *(const float *)beta;
    p.workspace = workspace;
    p.workspace_bytes = workspaceSizeInBytes;
    if (algo == NULL) {
        sim_violation("cublasLtMatmul without an algorithm, which it would choose at every call");
    }
    lt_algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    check_algorithm(&p, &chosen);
    lt_check_overlap(&p);
    p.sums_in_output_type = chosen.sums_in_output_type;
    count(&p);
    sim_enqueue(stream, "cublasLtMatmul", lt_run, &p, sizeof p);
    return CUBLAS_STATUS_SUCCESS;
}
