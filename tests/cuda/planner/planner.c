/* The real cuDNN plans each kind of graph that the back end builds, for an H100 that is only
 * described. That shows a graph to be well formed and to have an engine, not to be right. */
#include <string.h>

#include "backends/cuda/cudnn/attention.h"
#include "backends/cuda/cudnn/convolution.h"
#include "base/numbers.h"
#include "support/testing.h"

/* From NVIDIA's published figures for the SXM5 board. */
static const char h100[] =
    "{\"deviceName\": \"H100\", \"deviceVer\": 900, \"multiProcessorCount\": 132,"
    " \"totalGlobalMem\": 85899345920, \"l2CacheSize\": 52428800,"
    " \"smClockRateKHz\": 1980000, \"memClockRateKHz\": 2619000,"
    " \"maxSharedMemoryPerBlock\": 49152, \"maxSharedMemoryPerBlockOptin\": 232448,"
    " \"reservedSharedMemoryPerBlock\": 1024, \"regsPerBlock\": 65536,"
    " \"maxRegistersPerSM\": 65536, \"maxCtasPerSM\": 32, \"maxThreadsPerSM\": 2048,"
    " \"maxThreadsPerBlock\": 1024, \"warpSize\": 32, \"maxBlockSize\": [1024, 1024, 64],"
    " \"maxGridSize\": [2147483647, 65535, 65535], \"supportCoopLaunch\": 1, \"isTccDriver\": 0,"
    " \"cudaDeviceId\": 0, \"pciDeviceId\": 0, \"driverVer\": 13000}";

static dnn_graph description;
static dnn_target target;

static int describe_gpu(void **state) {
    (void)state;
#if CUDNN_VERSION >= 90800
    target.properties = dnn_create(&description, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    dnn_set(&description, target.properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
            CUDNN_TYPE_CHAR, (int64_t)strlen(h100), h100);
    dnn_finalize(&description, target.properties);
#endif
    return (int)description.status;
}

static const dnn_target *described(void) {
    if (target.properties == NULL) {
        print_message("cuDNN plans without a device only from version 9.8\n");
        skip();
    }
    return &target;
}

typedef struct layer {
    int64_t batch, in, side, out, kernel, stride, padding, dilation, groups;
} layer;

static conv_problem problem_of(const layer *l, conv_role result, trga_dtype dtype, bool tf32) {
    int64_t side = (l->side + 2 * l->padding - l->dilation * (l->kernel - 1) - 1) / l->stride + 1;
    return (conv_problem){{l->batch, l->in, l->side, l->side, l->out, side, side},
                          {l->kernel, l->kernel},
                          {l->stride, l->stride},
                          {l->padding, l->padding},
                          {l->dilation, l->dilation},
                          l->groups,
                          {dtype, result == CONV_WEIGHT ? TRGA_F32 : dtype, dtype},
                          result,
                          tf32 || dtype != TRGA_F32};
}

/* Only a weight gradient, being F32, needs its half inputs widened. */
static void plan_layers(const layer *layers, int count) {
    const trga_dtype dtypes[] = {TRGA_F32, TRGA_F32, TRGA_F16, TRGA_BF16};
    for (int i = 0; i < count * COUNT_OF(dtypes) * CONV_ROLES; i++) {
        int precision = i / CONV_ROLES % COUNT_OF(dtypes);
        conv_problem p = problem_of(&layers[i / CONV_ROLES / COUNT_OF(dtypes)],
                                    (conv_role)(i % CONV_ROLES), dtypes[precision], precision == 1);
        dnn_convolution c = {0};
        assert_ok(dnn_plan_convolution(&c, &p, described()));
        if (p.result != CONV_WEIGHT) {
            assert_memory_equal(c.solved.dtypes, p.dtypes, sizeof p.dtypes);
        }
        dnn_clear(&c.graph);
    }
}

TEST(the_layers_of_image_models_are_planned) {
    const layer layers[] = {{256, 3, 224, 64, 7, 2, 3, 1, 1},   {256, 64, 56, 64, 3, 1, 1, 1, 1},
                            {256, 256, 56, 512, 1, 2, 0, 1, 1}, {256, 512, 7, 2048, 1, 1, 0, 1, 1},
                            {64, 1, 28, 6, 5, 1, 2, 1, 1},      {64, 6, 14, 16, 5, 1, 0, 1, 1}};
    plan_layers(layers, COUNT_OF(layers));
}

TEST(groups_dilation_and_odd_sizes_are_planned) {
    const layer layers[] = {{32, 96, 28, 96, 3, 2, 1, 1, 96},
                            {3, 9, 11, 15, 2, 3, 1, 2, 3},
                            {2, 5, 1, 7, 1, 2, 3, 1, 1},
                            {8, 32, 33, 32, 3, 1, 2, 2, 1}};
    plan_layers(layers, COUNT_OF(layers));
}

TEST(a_wrong_size_is_refused) {
    conv_problem p = problem_of(&(layer){2, 8, 9, 8, 3, 1, 0, 1, 1}, CONV_Y, TRGA_F32, false);
    p.sizes.out_width++;
    dnn_convolution c = {0};
    assert_fails(dnn_plan_convolution(&c, &p, described()), TRGA_ERROR_DEVICE, "BAD_PARAM");
    dnn_clear(&c.graph);
}

TEST(attention_is_fused_in_both_directions) {
    const fused_attention cases[] = {{8, 12, 1024, 1024, 64, TRGA_BF16, true, false},
                                     {8, 12, 1024, 1024, 64, TRGA_F16, true, true},
                                     {3, 2, 77, 200, 40, TRGA_F16, false, false},
                                     {3, 2, 77, 200, 128, TRGA_BF16, false, true}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        dnn_graph g = {0};
        assert_ok(dnn_plan_attention(&g, &cases[i], described()));
        dnn_clear(&g);
    }
}

TEST(a_backward_pass_that_would_hold_too_many_scores_is_not_planned) {
    dnn_graph g = {0};
    fused_attention a = {8, 12, 4096, 4096, 64, TRGA_BF16, true, true};
    assert_int_equal(dnn_plan_attention(&g, &a, described()), TRGA_ERROR_UNSUPPORTED);
    dnn_clear(&g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_layers_of_image_models_are_planned),
        cmocka_unit_test(groups_dilation_and_odd_sizes_are_planned),
        cmocka_unit_test(a_backward_pass_that_would_hold_too_many_scores_is_not_planned),
        cmocka_unit_test(a_wrong_size_is_refused),
        cmocka_unit_test(attention_is_fused_in_both_directions)};
    int failures = cmocka_run_group_tests(tests, describe_gpu, NULL);
    dnn_clear(&description);
    return failures;
}
