/* The faults that the double of cuBLASLt catches, and what it shows of the back end's products. */
#include <cublasLt.h>
#include <stdlib.h>

#include "cuda/sim/cublas_control.h"
#include "support/gpus.h"
#include "support/models.h"

/* ---- Planted faults, in D [3, 4] = A [3, 2] B [2, 4], which is right if all is left zero ---- */

typedef struct fault {
    int64_t extra_leading, extra_rows; /* of A */
    size_t a_offset;
    size_t short_attribute;
    bool on_the_host, into_b;
} fault;

static void *on_device(const float *values, size_t bytes, size_t offset, cudaStream_t queue) {
    char *memory = NULL;
    assert_int_equal(cudaMalloc((void **)&memory, bytes + offset), cudaSuccess);
    (void)cudaMemcpyAsync(memory + offset, values, bytes, cudaMemcpyHostToDevice, queue);
    return memory + offset;
}

static void multiply(fault f) {
    static _Alignas(256) const float a[] = {1, 2, 3, 4, 5, 6};
    const float b[12] = {1, 0, 0, 1, 1, 1, 2, -1};
    const float expected[] = {1, 2, 3, 4, 5, 6, 5, 7, 9, -2, -1, 0};
    float d[12] = {0};
    cudaStream_t queue = NULL;
    cublasLtHandle_t handle = NULL;
    cublasLtMatmulDesc_t product = NULL;
    cublasLtMatmulPreference_t preference = NULL;
    cublasLtMatrixLayout_t layouts[3];
    cublasLtMatmulHeuristicResult_t chosen;
    int found = 0;
    (void)cudaStreamCreateWithFlags(&queue, cudaStreamNonBlocking);
    (void)cublasLtCreate(&handle);
    (void)cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    (void)cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA,
                                         &(int32_t){CUBLAS_OP_N},
                                         sizeof(int32_t) - f.short_attribute);
    (void)cublasLtMatrixLayoutCreate(&layouts[0], CUDA_R_32F, (uint64_t)(3 + f.extra_rows), 2,
                                     3 + f.extra_leading);
    (void)cublasLtMatrixLayoutCreate(&layouts[1], CUDA_R_32F, 2, 4, 2);
    (void)cublasLtMatrixLayoutCreate(&layouts[2], CUDA_R_32F, 3, 4, 3);
    (void)cublasLtMatmulPreferenceCreate(&preference);
    (void)cublasLtMatmulAlgoGetHeuristic(handle, product, layouts[0], layouts[1], layouts[2],
                                         layouts[2], preference, 1, &chosen, &found);
    void *given_b = on_device(b, sizeof b, 0, queue);
    void *result = f.into_b ? given_b : on_device(d, sizeof d, 0, queue);
    (void)cublasLtMatmul(handle, product, &(float){1},
                         f.on_the_host ? a : on_device(a, sizeof a, f.a_offset, queue), layouts[0],
                         given_b, layouts[1], &(float){0}, result, layouts[2], result, layouts[2],
                         &chosen.algo, NULL, 0, queue);
    (void)cudaMemcpyAsync(d, result, sizeof d, cudaMemcpyDeviceToHost, queue);
    (void)cudaStreamSynchronize(queue);
    assert_memory_equal(d, expected, sizeof d);
}

static fault planted;

static void multiply_planted(void) {
    multiply(planted);
}

static void check_caught(fault f, const char *words) {
    planted = f;
    assert_violation(multiply_planted, words);
}

TEST(a_sound_product_is_computed_from_its_descriptors) {
    planted = (fault){0};
    assert_exits(multiply_planted, 0, "");
}

TEST(a_wrong_leading_dimension_is_caught) {
    check_caught((fault){.extra_leading = -1}, "the leading dimension of A is 2");
    check_caught((fault){.extra_leading = 1}, "cublasLtMatmul reads out of bounds");
}

TEST(other_misuses_are_caught) {
    check_caught((fault){.extra_rows = -1}, "do not fit");
    check_caught((fault){.a_offset = 64}, "A lacks the alignment of 256");
    check_caught((fault){.short_attribute = 3}, "attribute of 4 bytes is given 1");
    check_caught((fault){.on_the_host = true}, "not device memory");
    check_caught((fault){.into_b = true}, "B overlaps D");
}

/* ---- The back end's products: a linear layer of equal weights, on ones ---- */

static int64_t features;

static void build_layer(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 64));
    trga_value *w = trga_parameter(g, "w", TRGA_SHAPE(64, features), TRGA_INIT_CONSTANT, 0.25);
    trga_value *bias = trga_parameter(g, "b", TRGA_SHAPE(features), TRGA_INIT_CONSTANT, 3);
    trga_output(trga_add(trga_matmul(x, w), bias), "y");
}

/* `made` is what it added to the counts. */
static trga_status predict(sim_cublas_counts *made, const char *on, trga_precision precision,
                           int64_t rows, int64_t columns) {
    features = columns;
    float *values = calloc((size_t)(rows * (64 + columns)), sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < rows * 64; i++) {
        values[i] = 1;
    }
    trga_model *model = make_model(build_layer, on, 1);
    trga_tensor *x = make_tensor(on, TRGA_F32, TRGA_SHAPE(rows, 64), values);
    trga_tensor *y = NULL;
    assert_ok(trga_model_set_precision(model, precision, NULL));
    sim_cublas_counts before = sim_cublas_count();
    trga_status status = trga_model_predict(&y, 1, model, &x, 1, NULL);
    sim_cublas_counts after = sim_cublas_count();
    *made = (sim_cublas_counts){.products = after.products - before.products,
                                .unaligned = after.unaligned - before.unaligned,
                                .with_bias = after.with_bias - before.with_bias,
                                .with_tf32 = after.with_tf32 - before.with_tf32};
    if (status == TRGA_OK) {
        assert_ok(trga_tensor_read(y, values, trga_tensor_bytes(y)));
        for (int64_t i = 0; i < rows * columns; i++) {
            assert_close(values[i], 19, 0);
        }
    }
    trga_tensor_free(x);
    trga_tensor_free(y);
    trga_model_free(model);
    free(values);
    return status;
}

TEST(a_large_product_of_an_odd_size_is_padded_and_a_small_one_is_not) {
    sim_cublas_counts made;
    assert_ok(predict(&made, "cuda:0", TRGA_PRECISION_BF16, 256, 1031));
    assert_int_equal(made.products, 1);
    assert_int_equal(made.unaligned, 0);
    assert_int_equal(made.with_bias, 1);
    assert_ok(predict(&made, "cuda:0", TRGA_PRECISION_BF16, 8, 10));
    assert_int_equal(made.unaligned, 1);
    assert_int_equal(made.with_bias, 1);
}

TEST(only_tf32_lets_a_product_round_its_inputs) {
    sim_cublas_counts made;
    assert_ok(predict(&made, "cuda:0", TRGA_PRECISION_FP32, 8, 16));
    assert_int_equal(made.with_tf32, 0);
    assert_ok(predict(&made, "cuda:0", TRGA_PRECISION_TF32, 8, 16));
    assert_int_equal(made.with_tf32, 1);
}

TEST(a_gpu_without_bf16_widens_it) {
    sim_cublas_counts made;
    assert_ok(predict(&made, "cuda:1", TRGA_PRECISION_BF16, 8, 10));
    assert_int_equal(made.products, 1);
}

TEST(a_bias_that_no_algorithm_takes_is_added_afterwards) {
    sim_cublas_counts made;
    sim_cublas_refuse(REFUSE_EPILOGUES);
    trga_status status = predict(&made, "cuda:0", TRGA_PRECISION_FP16, 8, 10);
    sim_cublas_refuse(REFUSE_NOTHING);
    assert_ok(status);
    assert_int_equal(made.with_bias, 0);
}

TEST(no_usable_algorithm_is_a_clear_error) {
    sim_cublas_counts made;
    sim_cublas_refuse(REFUSE_EVERYTHING);
    trga_status status = predict(&made, "cuda:0", TRGA_PRECISION_FP16, 8, 10);
    sim_cublas_refuse(REFUSE_NOTHING);
    assert_fails(
        status, TRGA_ERROR_UNSUPPORTED,
        "cuda:0 (sm_90): cuBLASLt has no algorithm for a matmul of F16 [1, 8, 64] by [64, 10]");
}

int main(void) {
    (void)setenv("TRIGA_SIM_CAPABILITY", "90,75", 1);
    (void)unsetenv("TRIGA_TEST_GPUS");
    gpus_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_product_is_computed_from_its_descriptors),
        cmocka_unit_test(a_wrong_leading_dimension_is_caught),
        cmocka_unit_test(other_misuses_are_caught),
        cmocka_unit_test(a_large_product_of_an_odd_size_is_padded_and_a_small_one_is_not),
        cmocka_unit_test(only_tf32_lets_a_product_round_its_inputs),
        cmocka_unit_test(a_gpu_without_bf16_widens_it),
        cmocka_unit_test(a_bias_that_no_algorithm_takes_is_added_afterwards),
        cmocka_unit_test(no_usable_algorithm_is_a_clear_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
