/* Pooling and embeddings, at shapes and values that take each path of their kernels. */
#include <math.h>

#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/pool.h"
#include "support/gpus.h"
#include "support/probe.h"

/* Overlapping; with gaps; past the end; and with more places than a byte can name. The channels
 * come in packs of each width. */
static const struct pooling {
    trga_shape image;
    window window;
} poolings[] = {
    {{4, {2, 16, 9, 8}}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, 1, false}},
    {{4, {2, 6, 8, 11}}, {{2, 1}, {3, 2}, {0, 0}, {1, 1}, 1, false}},
    {{4, {1, 12, 6, 7}}, {{3, 4}, {2, 3}, {1, 2}, {1, 1}, 1, true}},
    {{4, {3, 5, 4, 4}}, {{2, 2}, {1, 1}, {1, 0}, {1, 1}, 1, false}},
    {{4, {1, 8, 19, 18}}, {{18, 17}, {1, 1}, {0, 0}, {1, 1}, 1, false}},
};

/* The first pixels have no maximum above minus infinity. In half types there are many ties. */
static value *image_with_odd_values(probe *p, const trga_shape *shape) {
    value *x = probe_input(p, TRGA_F32, *shape, 3, 4);
    float *pixels = probe_data(p, x);
    int64_t line = shape->dims[1] * shape->dims[3];
    for (int64_t i = 0; i < 2 * line; i++) {
        pixels[i] = -INFINITY;
    }
    pixels[3 * line] = pixels[3 * line + shape->dims[1]] = NAN;
    return x;
}

TEST(a_maximum_is_the_last_nan_or_the_first_of_the_greatest) {
    for (int i = 0; i < 2 * COUNT_OF(poolings); i++) {
        const struct pooling *c = &poolings[i / 2];
        probe p = probe_begin("cuda");
        value *x = image_with_odd_values(&p, &c->image);
        value *y = APPLY(&op_max_pool2d, &c->window, NULL, x);
        if (i % 2 == 1) {
            value *dy = probe_input(&p, TRGA_F32, y->type.shape, 1, 2);
            y = APPLY(&op_max_pool2d_backward, &c->window, NULL, dy, x);
        }
        probe_check(&p, y, ~0U);
        probe_end(&p);
    }
}

TEST(an_average_counts_the_padding_and_its_gradient_passes_a_relu) {
    for (int i = 0; i < 2 * COUNT_OF(poolings); i++) {
        const struct pooling *c = &poolings[i / 2];
        probe p = probe_begin("cuda");
        value *x = probe_input(&p, TRGA_F32, c->image, -1, 2);
        value *y = APPLY(&op_avg_pool2d, &c->window, NULL, x);
        if (i % 2 == 1) {
            value *dy = probe_input(&p, TRGA_F32, y->type.shape, 1, 2);
            y = APPLY(&op_avg_pool2d_backward, &c->window, &c->image, dy);
            probe_fuse(y, &op_relu_backward, x);
        }
        probe_check(&p, y, ~0U);
        probe_end(&p);
    }
}

/* Half of them are the last row's. */
static value *ids_with_strays(probe *p, int64_t count, int64_t rows) {
    static const int64_t strays[] = {INT64_MIN, INT64_MAX, INT64_C(1) << 32};
    value *v = probe_input(p, TRGA_I64, TRGA_SHAPE(count), -1, (double)rows);
    int64_t *ids = probe_data(p, v);
    for (int64_t i = 0; i < count; i++) {
        ids[i] = i < COUNT_OF(strays) ? strays[i] : rng_one_in(&p->rng, 2) ? rows - 1 : ids[i];
    }
    return v;
}

TEST(an_id_outside_the_table_gives_nan) {
    for (int64_t features = 15; features <= 16; features++) {
        probe p = probe_begin("cuda");
        value *ids = ids_with_strays(&p, 300, 9);
        value *table = probe_input(&p, TRGA_F32, TRGA_SHAPE(9, features), -1, 1);
        probe_check(&p, APPLY(&op_embedding, &(int64_t){NO_PADDING_ID}, NULL, ids, table), 2 | 4);
        probe_end(&p);
    }
}

/* The ids need no merge, one and two; their runs reach each level of the tree. */
TEST(a_table_sums_the_gradients_of_its_ids_but_not_of_padding_or_strays) {
    const struct {
        int64_t count, rows, features;
        bool accumulates;
    } cases[] = {{0, 5, 8, false},     {200, 3, 7, true},    {256, 700, 8, true},
                 {1000, 9, 16, false}, {4500, 40, 8, false}, {4096, 2, 3, false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        probe p = probe_begin("cuda");
        trga_shape table = TRGA_SHAPE(cases[i].rows, cases[i].features);
        value *dy = probe_input(&p, TRGA_F32, TRGA_SHAPE(cases[i].count, cases[i].features), -1, 2);
        value *ids = ids_with_strays(&p, cases[i].count, cases[i].rows);
        value *y = APPLY(&op_embedding_backward, &(int64_t){2}, &table, dy, ids);
        if (cases[i].accumulates) {
            value *so_far = probe_input(&p, TRGA_F32, table, -1, 1);
            probe_fuse(y, &op_add, so_far);
            p.overwritten = so_far;
        }
        probe_check(&p, y, cases[i].count <= 1000);
        probe_end(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_maximum_is_the_last_nan_or_the_first_of_the_greatest),
        cmocka_unit_test(an_average_counts_the_padding_and_its_gradient_passes_a_relu),
        cmocka_unit_test(an_id_outside_the_table_gives_nan),
        cmocka_unit_test(a_table_sums_the_gradients_of_its_ids_but_not_of_padding_or_strays),
    };
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
