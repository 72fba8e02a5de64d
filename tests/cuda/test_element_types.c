/* What a GPU does with the types that the op harness does not give it. */
#include <math.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "runtime/devices.h"
#include "support/gpus.h"

enum { SIDE = 18, AREA = SIDE * SIDE };

TEST(integers_move_with_all_their_bits) {
    need_gpus(1);
    trga_graph *g = NULL;
    assert_ok(trga_graph_create(&g));
    trga_value *x = trga_input(g, "x", TRGA_I64, TRGA_SHAPE(TRGA_BATCH, SIDE, SIDE));
    trga_output(trga_slice(trga_transpose(x, 1, 2), 2, 1, SIDE, 2), "y");
    trga_model *model = NULL;
    assert_ok(trga_model_create(&model, g, NULL));
    assert_ok(trga_model_to(model, "cuda:0", NULL));

    int64_t numbers[AREA];
    for (int i = 0; i < AREA; i++) {
        numbers[i] = INT64_MAX - i;
    }
    trga_tensor *input = NULL;
    trga_tensor *output = NULL;
    assert_ok(trga_tensor_create(&input, "cuda:0", TRGA_I64, TRGA_SHAPE(1, SIDE, SIDE), numbers));
    assert_ok(trga_model_predict(&output, 1, model, &input, 1, NULL));
    int64_t moved[SIDE][SIDE / 2];
    assert_ok(trga_tensor_read(output, moved, sizeof moved));
    for (int i = 0; i < AREA / 2; i++) {
        assert_int_equal(moved[i % SIDE][i / SIDE], numbers[(1 + i / SIDE * 2) * SIDE + i % SIDE]);
    }
    trga_tensor_free(input);
    trga_tensor_free(output);
    trga_model_free(model);
    trga_graph_free(g);
}

enum { TERMS = 3, COUNT = 4 };

/* The result replaces the second term, and each term begins one element into its memory. */
static void check_combine(stream *s, trga_dtype dtype, trga_reduction reduction,
                          const double *expected) {
    const double terms[TERMS][COUNT] = {{1, -7, 4, 0}, {2, 5, -4, 0}, {3, 1, -9, NAN}};
    const backend *cuda = stream_backend(s);
    uint64_t size = dtype_size(dtype);
    device_memory *memory = NULL;
    assert_ok(cuda->allocate(&memory, s->device, (1 + TERMS * COUNT) * size));
    double stored[TERMS * COUNT];
    dtype_convert(stored, dtype, terms, TRGA_F64, COUNT_OF(stored));
    assert_ok(cuda->upload(s, device_offset(memory, size), stored, size * TERMS * COUNT));
    const device_memory *from[TERMS];
    for (uint64_t i = 0; i < TERMS; i++) {
        from[i] = device_offset(memory, (1 + i * COUNT) * size);
    }
    device_memory *to = device_offset(from[1], 0);
    assert_ok(cuda->combine(s, &(combination){&to, from, 1, TERMS, COUNT, dtype, reduction}));
    assert_ok(cuda->download(s, stored, to, COUNT * size));
    assert_ok(cuda->synchronize(s));
    double actual[COUNT];
    dtype_convert(actual, TRGA_F64, stored, dtype, COUNT);
    assert_memory_equal(actual, expected, (COUNT - 1) * sizeof(double));
    assert_true(dtype_is_float(dtype) ? isnan(actual[COUNT - 1]) : actual[COUNT - 1] == 0);
    cuda->release(s->device, memory);
}

TEST(combine_reduces_each_type_and_keeps_a_nan) {
    need_gpus(1);
    const device *d = NULL;
    stream *s = NULL;
    assert_ok(device_find(&d, "cuda:0"));
    assert_ok(d->backend->stream_create(&s, d, 1, false));
    const trga_dtype types[] = {TRGA_F32, TRGA_F64, TRGA_I32, TRGA_I64};
    for (int i = 0; i < COUNT_OF(types); i++) {
        check_combine(s, types[i], TRGA_SUM, (double[]){6, -1, -9});
        check_combine(s, types[i], TRGA_MAX, (double[]){3, 5, 4});
        check_combine(s, types[i], TRGA_MIN, (double[]){1, -7, -9});
    }
    d->backend->stream_destroy(s);
}

int main(void) {
    gpus_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_move_with_all_their_bits),
        cmocka_unit_test(combine_reduces_each_type_and_keeps_a_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
