#include <math.h>
#include <string.h>

#include "runtime/job.h"
#include "support/models.h"
#include "support/random.h"
#include "train/trainer.h"

enum { ROWS = 6, FEATURES = 8 };

/* A regression through a batch norm, whose loss is multiplied by the input "gain". */
static void build(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, FEATURES));
    trga_value *y = trga_target(g, "y", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    trga_value *gain = trga_target(g, "gain", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1));
    x = trga_relu(trga_batch_norm(trga_linear(x, "fc1", 16, NULL), "norm", NULL));
    x = trga_linear(x, "fc2", 1, NULL);
    trga_loss(trga_mean(trga_mul(trga_square(trga_sub(x, y)), gain), TRGA_ALL_AXES, false));
}

typedef struct run {
    trga_model *model;
    trga_trainer *trainer;
    trga_step_result result;
    float x[ROWS][FEATURES], y[ROWS];
} run;

static void start(run *r, const char *devices, trga_precision precision, trga_recipe recipe) {
    *r = (run){.model = make_model(build, devices, 1), .result = TRGA_INIT(trga_step_result)};
    rng draws = {1, 0};
    for (int i = 0; i < ROWS * FEATURES; i++) {
        r->y[i / FEATURES] = r->x[i / FEATURES][i % FEATURES] = rng_float(&draws, -1, 1);
    }
    recipe.batch_size = ROWS;
    assert_ok(trga_model_set_precision(r->model, precision, NULL));
    assert_ok(trga_trainer_create(&r->trainer, r->model, &recipe));
}

/* Only the last row, which falls to the last rank, has `last_gain`. */
static trga_status step(run *r, float gain, float last_gain) {
    float gains[ROWS];
    for (int i = 0; i < ROWS; i++) {
        gains[i] = i < ROWS - 1 ? gain : last_gain;
    }
    const char *first = trga_model_device(r->model, 0);
    trga_tensor *batch[] = {make_tensor(first, TRGA_F32, TRGA_SHAPE(ROWS, FEATURES), r->x),
                            make_tensor(first, TRGA_F32, TRGA_SHAPE(ROWS, 1), r->y),
                            make_tensor(first, TRGA_F32, TRGA_SHAPE(ROWS, 1), gains)};
    trga_status status = trga_trainer_step(&r->result, r->trainer, batch, COUNT_OF(batch));
    for (int i = 0; i < COUNT_OF(batch); i++) {
        trga_tensor_free(batch[i]);
    }
    return status;
}

static void finish(run *r) {
    trga_trainer_free(r->trainer);
    trga_model_free(r->model);
}

/* The gain is so small that every gradient of an activation is below FP16's least number. */
static double loss_left(trga_precision precision, double loss_scale) {
    const float gain = 1e-8F;
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0.05 / gain;
    recipe.loss_scale = loss_scale;
    run r;
    start(&r, "cpu", precision, recipe);
    assert_ok(step(&r, gain, gain));
    double first = r.result.loss;
    for (int i = 0; i < 100; i++) {
        assert_ok(step(&r, gain, gain));
    }
    finish(&r);
    return r.result.loss / first;
}

TEST(gradients_that_underflow_are_learned_from_only_with_a_loss_scale) {
    assert_true(loss_left(TRGA_PRECISION_FP32, 0) < 0.01);
    assert_true(loss_left(TRGA_PRECISION_FP16, 1) > 0.5);
    assert_true(loss_left(TRGA_PRECISION_FP16, 0) < 0.01);
    assert_true(loss_left(TRGA_PRECISION_FP16, 1 << 20) < 0.01);
    assert_true(loss_left(TRGA_PRECISION_BF16, 0) < 0.01);
}

TEST(the_scale_halves_on_overflow_and_doubles_after_2000_clean_steps_up_to_its_cap) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 0;
    run r;
    start(&r, "reference", TRGA_PRECISION_FP16, recipe);
    for (int i = 1; i <= 22000; i++) {
        assert_ok(step(&r, 1e-6F, i == 3 || i == 2002 ? 1e30F : 1e-6F));
        double expected = i < 3      ? 65536
                          : i < 2002 ? 32768
                                     : fmin(ldexp(16384, (i - 2002) / 2000), 1 << 24);
        assert_true(r.result.loss_scale == expected);
    }
    for (int i = 0; i < 4002; i++) {
        assert_ok(step(&r, 1e-6F, 1e-6F));
    }
    assert_true(r.result.loss_scale == 1 << 24);
    assert_int_equal(r.result.skipped_steps, 2);
    finish(&r);
}

TEST(scaling_is_undone_before_clipping) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.lr = 1;
    recipe.clip_norm = 0.1;
    run plain;
    run scaled;
    start(&plain, "cpu", TRGA_PRECISION_FP32, recipe);
    recipe.loss_scale = 1024;
    start(&scaled, "cpu", TRGA_PRECISION_FP32, recipe);
    assert_ok(step(&plain, 1, 1));
    assert_ok(step(&scaled, 1, 1));
    assert_true(plain.result.grad_norm > recipe.clip_norm);
    assert_true(scaled.result.grad_norm == plain.result.grad_norm);
    assert_true(weight_distance(plain.model, scaled.model) == 0);
    finish(&plain);
    finish(&scaled);
}

enum { RANKS = 3, MOST_STATE_BYTES = 8192 };

/* Every rank's weights, running statistics and moments. These devices are in the host's memory. */
static void copy_state(char copy[RANKS][2][MOST_STATE_BYTES], const run *r) {
    const job *j = trainer_job(r->trainer);
    uint64_t first_moment = moment_home(0, 0, 0).offset;
    assert_true(j->stages->optimizer_bytes <= MOST_STATE_BYTES);
    for (int rank = 0; rank < RANKS; rank++) {
        const definition *d = r->model->definition;
        for (int i = 0; i < d->parameter_count; i++) {
            const value *x = d->graph->values[d->parameters[i].value];
            memcpy(copy[rank][0] + x->home.offset,
                   device_offset(r->model->replicas[rank].weights, x->home.offset),
                   type_bytes(&x->type));
        }
        memcpy(copy[rank][1],
               device_offset(j->ranks[rank].state,
                             j->ranks[rank].state_offsets[SLOT_OPTIMIZER] + first_moment),
               j->stages->optimizer_bytes - first_moment);
    }
}

TEST(an_overflow_on_one_rank_changes_nothing_on_any) {
    static char before[RANKS][2][MOST_STATE_BYTES];
    static char after[RANKS][2][MOST_STATE_BYTES];
    trga_recipe recipe = TRGA_RECIPE_ADAMW;
    recipe.warmup_steps = 10;
    run r;
    start(&r, "cpu:0-2", TRGA_PRECISION_FP16, recipe);
    assert_ok(step(&r, 1e-3F, 1e-3F));
    copy_state(before, &r);
    assert_ok(step(&r, 1e-3F, 1e6F));
    copy_state(after, &r);
    assert_true(isfinite(r.result.loss));
    assert_int_equal(r.result.skipped_steps, 1);
    assert_memory_equal(before, after, sizeof before);

    assert_ok(step(&r, 1e-3F, 1e-3F));
    copy_state(after, &r);
    assert_close(r.result.lr, recipe.lr * 2 / 10, 1e-12);
    assert_true(r.result.loss_scale == 32768);
    assert_memory_not_equal(before, after, sizeof before);
    for (int rank = 1; rank < RANKS; rank++) {
        assert_memory_equal(after[rank], after[0], sizeof after[0]);
    }
    finish(&r);
}

TEST(overflow_at_the_floor_stops_the_run_and_names_the_op) {
    run r;
    start(&r, "cpu:0-1", TRGA_PRECISION_FP16, (trga_recipe)TRGA_RECIPE_SGD);
    r.x[ROWS - 1][0] = 6e4F;
    const float large[16 * FEATURES] = {8};
    trga_tensor *weight = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(16, FEATURES), large);
    assert_ok(trga_model_set(r.model, "fc1.weight", weight));
    trga_tensor_free(weight);
    for (int i = 0; i < 16; i++) {
        assert_ok(step(&r, 1, 1));
    }
    assert_fails(step(&r, 1, 1), TRGA_ERROR_DIVERGED,
                 "step 17: the loss is not finite even with the loss scale down to 1");
    assert_message("the F16 output of matmul in layer 'fc1', on rank 1; use bf16");
    finish(&r);
}

TEST(a_fixed_scale_that_always_overflows_stops_the_run) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.loss_scale = 1e9;
    run r;
    start(&r, "reference", TRGA_PRECISION_FP16, recipe);
    for (int i = 0; i < 15; i++) {
        assert_ok(step(&r, 1, 1));
    }
    assert_fails(step(&r, 1, 1), TRGA_ERROR_DIVERGED,
                 "F16 gradient through matmul in layer 'fc2'; lower the loss scale");
    finish(&r);
}

TEST(a_nan_in_the_data_is_traced_to_its_input) {
    run r;
    start(&r, "cpu", TRGA_PRECISION_FP32, (trga_recipe)TRGA_RECIPE_SGD);
    r.x[2][3] = NAN;
    assert_fails(step(&r, 1, 1), TRGA_ERROR_DIVERGED, "'x' holds NaN or infinity");
    finish(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_that_underflow_are_learned_from_only_with_a_loss_scale),
        cmocka_unit_test(
            the_scale_halves_on_overflow_and_doubles_after_2000_clean_steps_up_to_its_cap),
        cmocka_unit_test(scaling_is_undone_before_clipping),
        cmocka_unit_test(an_overflow_on_one_rank_changes_nothing_on_any),
        cmocka_unit_test(overflow_at_the_floor_stops_the_run_and_names_the_op),
        cmocka_unit_test(a_fixed_scale_that_always_overflows_stops_the_run),
        cmocka_unit_test(a_nan_in_the_data_is_traced_to_its_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
