/* The builder's shapes, and its answers to mistakes. */
#include <limits.h>

#include "base/numbers.h"
#include "base/shape.h"
#include "support/random.h"
#include "support/testing.h"

static trga_graph *graph;

/* Starts a new graph with an input of this shape. */
static trga_value *fresh(trga_shape shape) {
    trga_graph_free(graph);
    assert_ok(trga_graph_create(&graph));
    return trga_input(graph, "x", TRGA_F32, shape);
}

static trga_value *images(void) {
    return fresh(TRGA_SHAPE(TRGA_BATCH, 6, 10, 10));
}

static void assert_shape(const trga_value *x, const char *expected) {
    assert_ok(trga_graph_status(graph));
    trga_shape shape = trga_value_shape(x);
    assert_string_equal(shape_text(&shape).chars, expected);
}

static void assert_refused(const trga_value *x, const char *words) {
    assert_null(x);
    trga_model *model = NULL;
    assert_fails(trga_model_create(&model, graph, NULL), TRGA_ERROR_INVALID, words);
    assert_null(model);
}

TEST(shapes_are_pytorchs_with_the_batch_left_open) {
    trga_value *x = images();
    assert_shape(trga_conv2d(x, "c", 4, 3,
                             TRGA_OPTIONS(trga_conv2d_options, .stride = {2, 1}, .padding = {1, 0},
                                          .dilation = {1, 2}, .groups = 2)),
                 "[batch, 4, 5, 6]");
    assert_shape(trga_max_pool2d(x, 3, NULL), "[batch, 6, 3, 3]");
    assert_shape(trga_avg_pool2d(x, 3, TRGA_OPTIONS(trga_pool2d_options, .ceil_mode = true)),
                 "[batch, 6, 4, 4]");
    assert_shape(trga_flatten(x, 1), "[batch, 600]");
    assert_shape(trga_reshape(x, TRGA_SHAPE(-1, 100)), "[6 x batch, 100]");
    assert_shape(trga_linear(x, "l", 7, NULL), "[batch, 6, 10, 7]");
    assert_shape(trga_slice(x, -1, -7, INT64_MAX, 3), "[batch, 6, 10, 3]");
    assert_shape(trga_mean(x, 0, false), "[6, 10, 10]");
    assert_shape(trga_amax(x, -1, true), "[batch, 6, 10, 1]");
}

TEST(a_mistake_is_named_with_its_shapes) {
    trga_value *x = images();
    assert_refused(trga_add(x, trga_flatten(x, 1)),
                   "add: shapes [batch, 6, 10, 10] and [batch, 600] do not broadcast");
    assert_refused(
        trga_conv2d(images(), "stem", 4, 11, NULL),
        "layer 'stem': conv2d: a 11x11 window does not fit in the image [batch, 6, 10, 10]");
    assert_refused(trga_conv2d(images(), "c", 4, 3, TRGA_OPTIONS(trga_conv2d_options, .groups = 4)),
                   "do not divide into 4 groups");
    assert_refused(trga_conv2d(trga_flatten(images(), 1), "c", 4, 3, NULL),
                   "not [batch, channels, height, width]");
    assert_refused(
        trga_max_pool2d(images(), 2, TRGA_OPTIONS(trga_pool2d_options, .padding = {2, 2})),
        "at most half");
    assert_refused(trga_reshape(images(), TRGA_SHAPE(TRGA_BATCH, 7, -1)), "cannot be made");
    assert_refused(trga_reshape(images(), TRGA_SHAPE(32, 600)), "at every batch size");
    assert_refused(trga_slice(images(), 0, 0, 1, 1), "not the batch");
    assert_refused(trga_linear(images(), "caf\xE9", 4, NULL), "must be UTF-8");
    assert_refused(trga_linear(trga_linear(images(), NULL, 10, NULL), "", 10, NULL),
                   "a second layer has no name");
    assert_refused(trga_softmax(images(), 4), "has no axis 4");
    assert_refused(trga_dropout(images(), 1.5), "from 0 to 1");
    x = images();
    assert_refused(trga_matmul(x, trga_transpose(x, 1, 2)), "cannot multiply");
    x = images();
    assert_refused(trga_cross_entropy(trga_flatten(x, 1),
                                      trga_target(graph, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH)),
                                      NULL),
                   "must be I64");
    x = fresh(TRGA_SHAPE(TRGA_BATCH, 1));
    assert_refused(trga_mse(x, trga_target(graph, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH))),
                   "[batch, 1] but the target [batch]");
}

TEST(only_the_first_mistake_is_reported) {
    trga_value *x = trga_softmax(images(), 9);
    x = trga_dropout(trga_linear(x, "fc", -1, NULL), 7);
    trga_loss(x);
    assert_refused(trga_scalar(graph, 1), "softmax");
}

TEST(ports_and_losses_are_checked) {
    assert_refused(fresh(TRGA_SHAPE(32, 10)),
                   "input 'x': its shape is [32, 10], but must have TRGA_BATCH first");
    images();
    assert_refused(trga_target(graph, "x", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), "the name is taken");
    trga_loss(images());
    assert_refused(NULL, "must be one F32 number");
    trga_output(trga_sum(images(), 0, false), "y");
    assert_refused(NULL, "output 'y'");
    images();
    assert_refused(NULL, "the graph has no result");
}

TEST(a_name_used_twice_shares_its_parameter) {
    trga_value *x = fresh(TRGA_SHAPE(TRGA_BATCH, 5));
    trga_output(trga_linear(trga_linear(x, "tied", 5, NULL), "tied", 5, NULL), "y");
    trga_model *model = NULL;
    assert_ok(trga_model_create(&model, graph, NULL));
    assert_string_equal(trga_model_parameter(model, 1)->name, "tied.bias");
    assert_null(trga_model_parameter(model, 2));
    trga_model_free(model);
    assert_refused(trga_linear(x, "tied", 6, NULL),
                   "parameter 'tied.weight' is [5, 5], and cannot be used again as [6, 5]");
}

TEST(values_of_two_graphs_do_not_mix) {
    trga_graph *other = NULL;
    assert_ok(trga_graph_create(&other));
    trga_value *x = images();
    assert_refused(trga_add(x, trga_scalar(other, 1)), "from another graph");
    trga_graph_free(other);
}

static int64_t odd_number(rng *r) {
    const int64_t extremes[] = {INT64_MIN, INT_MIN,   TRGA_BATCH,      -2, -1, 0,
                                INT_MAX,   INT64_MAX, INT64_C(1) << 40};
    return rng_one_in(r, 3) ? extremes[rng_int(r, 0, COUNT_OF(extremes) - 1)] : rng_int(r, 1, 4);
}

static int odd_int(rng *r) {
    return (int)max_i64(min_i64(odd_number(r), INT_MAX), INT_MIN);
}

static trga_value *odd_call(rng *r, trga_value *x) {
    int a = odd_int(r);
    int b = odd_int(r);
    int64_t c = odd_number(r);
    int64_t d = odd_number(r);
    switch (rng_int(r, 0, 8)) {
    case 0:
        return trga_conv2d(x, "c", c, a,
                           TRGA_OPTIONS(trga_conv2d_options, .stride = {b, 1},
                                        .padding = {odd_int(r), b}, .dilation = {1, a}));
    case 1:
        return trga_max_pool2d(
            x, a, TRGA_OPTIONS(trga_pool2d_options, .stride = {b, a}, .ceil_mode = true));
    case 2:
        return trga_linear(x, "l", c, NULL);
    case 3:
        return trga_reshape(x, (trga_shape){rng_one_in(r, 4) ? a : 3, {c, d, b}});
    case 4:
        return trga_slice(x, a, c, d, odd_number(r));
    case 5:
        return trga_transpose(x, a, b);
    case 6:
        return trga_mean(x, a, b > 2);
    case 7:
        return trga_concat(
            (trga_value *[]){x, trga_parameter(graph, "p", TRGA_SHAPE(c, d), TRGA_INIT_NORMAL, 1)},
            2, a);
    default:
        return trga_matmul(x, trga_flatten(x, a));
    }
}

TEST(any_arguments_give_a_valid_shape_or_an_error) {
    int accepted = 0;
    for (uint64_t seed = 0; seed < 4000; seed++) {
        rng r = {seed, 0};
        trga_value *y = odd_call(&r, odd_call(&r, images()));
        trga_shape shape = trga_value_shape(y);
        assert_int_equal(y != NULL, trga_graph_status(graph) == TRGA_OK);
        assert_ok(shape_check(&shape, true));
        accepted += y != NULL;
    }
    assert_in_range(accepted, 100, 3900);
}

static int free_graph(__attribute__((unused)) void **state) {
    trga_graph_free(graph);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_are_pytorchs_with_the_batch_left_open),
        cmocka_unit_test(a_mistake_is_named_with_its_shapes),
        cmocka_unit_test(only_the_first_mistake_is_reported),
        cmocka_unit_test(ports_and_losses_are_checked),
        cmocka_unit_test(a_name_used_twice_shares_its_parameter),
        cmocka_unit_test(values_of_two_graphs_do_not_mix),
        cmocka_unit_test(any_arguments_give_a_valid_shape_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, free_graph);
}
