#include "support/integers.h"

#include <stdlib.h>
#include <string.h>

#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/matmul.h"
#include "ops/packed.h"
#include "runtime/devices.h"
#include "support/audit.h"
#include "support/probe.h"

static void check_exactly(probe *p, const value *y) {
    probe_check(p, y, 0);
    const node *n = y->producer;
    void *inputs[PROBE_MOST_OPERANDS] = {0};
    for (int i = 0; i < n->input_count; i++) {
        inputs[i] = probe_data(p, n->inputs[i]);
    }
    float **expected = audit_begin(n, inputs, NULL);
    const float *actual = probe_data(p, y);
    for (int64_t i = 0; y->type.dtype == TRGA_F32 && i < shape_elements(&y->type.shape); i++) {
        assert_true(actual[i] == expected[0][i] || (isnan(actual[i]) && isnan(expected[0][i])));
    }
    free(expected[0]);
    free((void *)expected);
}

/* `weight` is that of a convolution by `w`, or with NULL for that of a matmul. */
static value *packed(integer_attributes *a, probe *p, value *weight, const window *w,
                     bool columns_last) {
    matmul_attributes transposes = {false, !columns_last};
    node product = {.op = w != NULL ? &op_conv2d : &op_matmul,
                    .attributes = w != NULL ? (const void *)w : &transposes,
                    .inputs = (value *[]){NULL, weight}};
    a->packed = packed_attributes_for(&product, device_packing(p->device, TRGA_I8));
    value *made = emit_pack(weight, &a->packed);
    probe_check(p, made, 0);
    return made;
}

static window some_window(rng *r) {
    window w = {.groups = rng_one_in(r, 4) ? rng_int(r, 2, 3) : 1};
    for (int axis = 0; axis < 2; axis++) {
        w.kernel[axis] = r->seed % 8 == 1 ? 1 : rng_int(r, 1, 4);
        w.stride[axis] = rng_one_in(r, 3) ? rng_int(r, 2, 3) : 1;
        w.padding[axis] = r->seed % 8 == 1 ? 0 : rng_int(r, 0, 3);
        w.dilation[axis] = rng_one_in(r, 4) ? 2 : 1;
    }
    return w;
}

static value *add_product(probe *p, integer_attributes *a, value *x, value *weight,
                          double multiplier) {
    int64_t columns = a->packed.sizes.groups * a->packed.sizes.columns;
    value *inputs[MOST_INTEGER_INPUTS] = {
        x, weight, weight->producer->outputs[1],
        probe_input(p, TRGA_F32, TRGA_SHAPE(columns), -multiplier, multiplier),
        probe_input(p, TRGA_F32, TRGA_SHAPE(columns), -50, 50)};
    trga_shape rows = x->type.shape;
    trga_shape result = rows;
    for (int axis = first_row_axis(&rows); axis < rows.rank; axis++) {
        rows.dims[axis] = 1;
    }
    assert_ok(result.rank == 4 ? window_slide(&result, &a->packed.window) : TRGA_OK);
    result.dims[first_row_axis(&result)] = columns;
    int count = INTEGER_OFFSETS + 1;
    if (a->has_row_scales) {
        inputs[count++] = probe_input(p, TRGA_F32, rows, 0.5, 2);
    } else if (a->has_residual) {
        inputs[count++] = probe_input(p, TRGA_U8, result, 0, 256);
        inputs[count++] = probe_input(p, TRGA_F32, TRGA_SCALAR, 0.2, 1);
    }
    if (a->has_ceiling) {
        inputs[count++] = probe_input(p, TRGA_F32, TRGA_SCALAR, 5, 40);
    }
    return graph_apply(&op_integer_product, a, NULL, inputs, count);
}

void check_integer_product(const char *device_name, uint64_t seed) {
    probe p = probe_begin(device_name);
    rng *r = &p.rng;
    r->seed = seed;
    p.threads = (int)rng_int(r, 1, 7);
    int extra = (int)rng_int(r, 0, 2);
    integer_attributes a = {.zero = rng_one_in(r, 2) ? 0 : SIGNED_ZERO,
                            .residual_zero = rng_one_in(r, 2) ? 0 : SIGNED_ZERO,
                            .result_zero = (int[]){FLOAT_RESULT, 0, SIGNED_ZERO}[rng_int(r, 0, 2)],
                            .has_row_scales = extra == 1,
                            .has_residual = extra == 2,
                            .has_ceiling = seed % 5 == 3};
    int64_t in = rng_one_in(r, 3) ? 16 * rng_int(r, 1, 2) : rng_int(r, 1, 9);
    int64_t out = rng_one_in(r, 4) ? rng_int(r, 60, 80) : rng_int(r, 1, 20);
    window w = some_window(r);
    bool convolves = seed % 4 != 0;
    bool columns_last = seed % 8 == 4;
    in = !convolves && rng_one_in(r, 3) ? 64 * rng_int(r, 1, 2) : in;
    out = seed % 16 == 8 ? 300 : out;
    if (seed % 8 == 3) { /* depthwise */
        in = out = 1;
        w.groups = seed % 32 == 3 ? 275 : rng_int(r, 2, 70);
        w.kernel[1] = rng_int(r, 1, 6);
    }
    trga_shape matrix = columns_last ? TRGA_SHAPE(in, out) : TRGA_SHAPE(out, in);
    trga_shape shape =
        convolves ? TRGA_SHAPE(out * w.groups, in, w.kernel[0], w.kernel[1]) : matrix;
    value *weight = packed(&a, &p, probe_input(&p, TRGA_I8, shape, -129, 128),
                           convolves ? &w : NULL, columns_last);
    shape = convolves ? TRGA_SHAPE(rng_int(r, 1, 3), in * w.groups,
                                   window_cover(&w, 0, 1) + rng_int(r, 0, 4),
                                   window_cover(&w, 1, 1) + rng_int(r, 0, 4))
                      : TRGA_SHAPE(rng_int(r, 1, 3), rng_int(r, 1, 20), in);
    value *y = add_product(&p, &a, probe_input(&p, TRGA_U8, shape, 0, 256), weight, 0.005);
    if (a.result_zero == FLOAT_RESULT && rng_one_in(r, 2)) {
        probe_fuse(y, &op_abs, NULL);
        y->producer->step_count = probe_can_fuse(&p, y);
    }
    check_exactly(&p, y);
    probe_end(&p);
}

void check_extreme_sums(const char *device_name, int64_t depth) {
    static const int8_t weights[][2] = {{-128, -128}, {127, 127}, {-128, 127}};
    static const uint8_t bytes[][2] = {{255, 255}, {0, 0}, {255, 0}};
    for (int zero = 0; zero <= SIGNED_ZERO; zero += SIGNED_ZERO) {
        probe p = probe_begin(device_name);
        value *weight = probe_input(&p, TRGA_I8, TRGA_SHAPE(COUNT_OF(weights), depth), 0, 0);
        value *x = probe_input(&p, TRGA_U8, TRGA_SHAPE(COUNT_OF(bytes), depth), 0, 0);
        for (int64_t i = 0; i < COUNT_OF(weights) * depth; i++) {
            ((int8_t *)probe_data(&p, weight))[i] = weights[i / depth][i % 2];
            ((uint8_t *)probe_data(&p, x))[i] = bytes[i / depth][i % 2];
        }
        integer_attributes a = {.zero = zero, .result_zero = FLOAT_RESULT};
        value *y = add_product(&p, &a, x, packed(&a, &p, weight, NULL, false), 0);
        for (int i = 0; i < COUNT_OF(weights); i++) {
            ((float *)probe_data(&p, y->producer->inputs[INTEGER_MULTIPLIERS]))[i] = 1;
            ((float *)probe_data(&p, y->producer->inputs[INTEGER_OFFSETS]))[i] = 0;
        }
        check_exactly(&p, y);
        assert_true(*(float *)probe_data(&p, y) == (float)((255 - zero) * -128 * depth));
        probe_end(&p);
    }
}

void check_conversions(const char *device_name, uint64_t seed) {
    static const float odd[] = {0.25F,   0.75F, -1.25F, 63.75F, -64.25F,
                                127.75F, 1e30F, -1e30F, -0.0F};
    probe p = probe_begin(device_name);
    rng *r = &p.rng;
    r->seed = seed;
    int zero = seed % 2 == 0 ? 0 : SIGNED_ZERO;
    trga_shape shape = TRGA_SHAPE(3, seed % 4 < 2 ? 16 : rng_int(r, 2, 40), 5, rng_int(r, 4, 6));
    value *x = probe_input(&p, TRGA_F32, shape, -80, 140);
    float *floats = memcpy(probe_data(&p, x), odd, sizeof odd);
    floats[COUNT_OF(odd)] = seed % 3 == 0 ? NAN : -INFINITY;

    value *scales = APPLY(&op_row_scales, &zero, NULL, x);
    check_exactly(&p, scales);
    check_exactly(&p, APPLY(&op_quantize, &zero, NULL, x, scales));
    value *half = probe_input(&p, TRGA_F32, TRGA_SCALAR, 0.5, 0.5);
    value *bytes = APPLY(&op_quantize, &zero, NULL, x, half);
    check_exactly(&p, bytes);
    check_exactly(&p, APPLY(&op_to_float, &zero, NULL, bytes));

    integer_pool_attributes pool = {
        {{3, 2}, {2, 1}, {1, rng_int(r, 0, 1)}, {1, 1}, 1, seed % 3 == 1}, zero};
    check_exactly(&p, APPLY(&op_integer_pool, &pool, NULL, bytes));
    check_exactly(&p, APPLY(&op_integer_pool, &pool, NULL, bytes, half));
    probe_end(&p);

    p = probe_begin(device_name);
    value *table = probe_input(&p, TRGA_I8, TRGA_SHAPE(7, shape.dims[1]), -129, 128);
    check_exactly(&p, APPLY(&op_to_float, &(int){0}, NULL, table));
    check_exactly(&p, APPLY(&op_embedding, &(int64_t){NO_PADDING_ID}, NULL,
                            probe_input(&p, TRGA_I64, TRGA_SHAPE(9), -1, 7), table));
    probe_end(&p);
}
