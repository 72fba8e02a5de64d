/* Cropping what no window reads: where it is done, and that it changes nothing. */
#include "ops/conv.h"
#include "runtime/job.h"
#include "support/models.h"
#include "support/random.h"

enum { ROWS = 3, HEIGHT = 17, WIDTH = 16, ELEMENTS = ROWS * 2 * HEIGHT * WIDTH };

static struct { bool pads, shows_features; } variant;

/* 17 x 16, 15 x 14, 7 x 7, 5 x 5 and 2 x 2, for which 14 x 14 would do. */
static void build(trga_graph *g) {
    trga_conv2d_options o = TRGA_INIT(trga_conv2d_options);
    o.padding[0] = variant.pads;
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 2, HEIGHT, WIDTH));
    x = trga_avg_pool2d(trga_tanh(trga_conv2d(x, "first", 32, 3, NULL)), 2, NULL);
    trga_value *features = trga_tanh(trga_conv2d(x, "second", 64, 3, &o));
    trga_value *loss = trga_mean(trga_max_pool2d(features, 2, NULL), TRGA_ALL_AXES, false);
    if (variant.shows_features) { /* a use of all of them, which adds nothing */
        loss =
            trga_add(loss, trga_mul(trga_mean(features, TRGA_ALL_AXES, false), trga_scalar(g, 0)));
    }
    trga_loss(loss);
}

static void assert_last_convolution_makes(int64_t height, int64_t width) {
    trga_model *model = make_model(build, "cpu", 1);
    job *j = NULL;
    assert_ok(job_create(&j, model,
                         &(job_use){.purpose = PURPOSE_TRAIN, .rule.recipe = TRGA_RECIPE_SGD}));
    assert_ok(job_reserve(j, (batch_dims){ROWS, 0}));
    conv_sizes size = {0};
    for (const node *n = j->ranks[0].programs.entries[0].compiled->graph->first; n != NULL;
         n = n->next) {
        size = n->op == &op_conv2d ? conv_sizes_of(n) : size;
    }
    assert_int_equal(size.out_height, height);
    assert_int_equal(size.out_width, width);
    job_free(j);
    trga_model_free(model);
}

TEST(a_convolution_makes_only_what_is_read_unless_it_pads_that_axis) {
    assert_last_convolution_makes(4, 4);
    variant.pads = true;
    assert_last_convolution_makes(7, 4);
    variant.pads = false;
    variant.shows_features = true;
    assert_last_convolution_makes(5, 5);
    variant.shows_features = false;
}

static trga_model *trained(double *loss, const trga_tensor *batch) {
    trga_model *model = make_model(build, "cpu", 1);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 1;
    trga_trainer *trainer = NULL;
    trga_step_result result = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    for (int step = 0; step < 3; step++) {
        assert_ok(trga_trainer_step(&result, trainer, (trga_tensor *const *)&batch, 1));
    }
    *loss = result.loss;
    trga_trainer_free(trainer);
    return model;
}

TEST(training_gives_what_it_gives_on_whole_images) {
    static float pixels[ELEMENTS];
    rng r = {0};
    for (int i = 0; i < ELEMENTS; i++) {
        pixels[i] = rng_float(&r, -1, 1);
    }
    trga_tensor *batch = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(ROWS, 2, HEIGHT, WIDTH), pixels);
    double losses[2];
    trga_model *cropped = trained(&losses[0], batch);
    variant.shows_features = true;
    trga_model *whole = trained(&losses[1], batch);
    assert_float_equal(losses[0], losses[1], 1e-5);
    assert_true(weight_distance(cropped, whole) < 1e-5);
    trga_model_free(cropped);
    trga_model_free(whole);
    trga_tensor_free(batch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolution_makes_only_what_is_read_unless_it_pads_that_axis),
        cmocka_unit_test(training_gives_what_it_gives_on_whole_images),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
