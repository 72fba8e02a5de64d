/* What the passes make of a model: fusion, memory, buckets, and the cache of programs. */
#include "ops/collective.h"
#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "runtime/job.h"
#include "support/models.h"

enum { WIDTH = 256, DEPTH = 12, ROWS = 64 };

static void build_deep(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, WIDTH));
    for (int i = 0; i < DEPTH; i++) {
        x = trga_relu(trga_linear(x, (char[]){(char)('a' + i), '\0'}, WIDTH, NULL));
    }
    trga_output(x, "y");
    trga_loss(trga_mean(x, TRGA_ALL_AXES, false));
}

typedef struct compiled {
    trga_model *model;
    job *job;
    const program *program;
} compiled;

static compiled compile(const char *devices, job_purpose use) {
    compiled c = {.model = make_model(build_deep, devices, 1)};
    assert_ok(
        job_create(&c.job, c.model, &(job_use){.purpose = use, .rule.recipe = TRGA_RECIPE_SGD}));
    assert_ok(job_reserve(c.job, (batch_dims){ROWS, 0}));
    c.program = c.job->ranks[0].programs.entries[0].compiled;
    return c;
}

static void release(compiled *c) {
    job_free(c->job);
    trga_model_free(c->model);
}

static int count_launches(const program *p, const op *operation) {
    int count = 0;
    for (int i = 0; i < p->instruction_count; i++) {
        count += p->instructions[i].kernel.node->op == operation;
    }
    return count;
}

TEST(bias_and_relu_are_fused_on_the_cpu_and_not_on_the_reference) {
    compiled fused = compile("cpu", PURPOSE_PREDICT);
    assert_int_equal(count_launches(fused.program, &op_matmul), DEPTH);
    assert_int_equal(fused.program->instruction_count, DEPTH);
    release(&fused);
    compiled plain = compile("reference", PURPOSE_PREDICT);
    assert_int_equal(plain.program->instruction_count, 3 * DEPTH);
    release(&plain);
}

TEST(prediction_holds_two_activations_whatever_the_depth) {
    compiled c = compile("reference", PURPOSE_PREDICT);
    assert_int_equal(c.program->memory.arena_bytes, 2 * sizeof(float) * ROWS * WIDTH);
    release(&c);
}

TEST(training_holds_one_activation_per_layer_and_two_gradients) {
    compiled c = compile("reference", PURPOSE_TRAIN);
    size_t activation = sizeof(float) * ROWS * WIDTH;
    assert_in_range(c.program->memory.arena_bytes, DEPTH * activation,
                    (DEPTH + 2) * activation + 4096);
    release(&c);
}

TEST(buckets_start_during_the_backward_pass_and_are_awaited_by_the_update) {
    compiled c = compile("cpu:0-1", PURPOSE_TRAIN);
    int buckets = 0;
    int products_after_first_bucket = 0;
    for (int i = 0; i < c.program->instruction_count; i++) {
        const instruction *in = &c.program->instructions[i];
        if (in->kernel.node->op == &op_all_reduce) {
            assert_true(in->deferred);
            buckets++;
        }
        products_after_first_bucket += buckets > 0 && in->kernel.node->op == &op_matmul;
        assert_true(in->awaits == NULL || in->kernel.node->phase == PHASE_UPDATE);
    }
    assert_in_range(buckets, 2, DEPTH / 2);
    assert_int_equal(products_after_first_bucket, 2 * (DEPTH - 1));
    release(&c);
}

TEST(bias_gradients_are_summed_straight_into_their_homes) {
    compiled c = compile("cpu", PURPOSE_TRAIN);
    assert_int_equal(count_launches(c.program, &op_reshape), 0);
    assert_int_equal(count_launches(c.program, &op_copy), 0);
    release(&c);
}

TEST(one_launch_updates_all_the_parameters) {
    compiled c = compile("cpu", PURPOSE_TRAIN);
    assert_int_equal(count_launches(c.program, &op_sgd), 1);
    release(&c);
}

static int count_nodes(const graph *g, const op *operation) {
    int count = 0;
    for (const node *n = g->first; n != NULL; n = n->next) {
        count += n->op == operation;
    }
    return count;
}

static void build_with_dropout(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 4));
    x = trga_dropout(trga_linear(x, "a", 4, NULL), 0.5);
    x = trga_dropout(trga_linear(x, "b", 4, NULL), 0.5);
    trga_loss(trga_sum(x, TRGA_ALL_AXES, false));
}

/* Of the two weights, only the second is read by the backward pass. */
TEST(samples_are_numbered_once_and_kept_casts_are_made_once) {
    trga_model *model = make_model(build_with_dropout, "reference", 1);
    assert_ok(trga_model_set_precision(model, TRGA_PRECISION_BF16, NULL));
    int casts[2];
    for (int keep = 0; keep < 2; keep++) {
        stages built;
        job_use use = {
            .purpose = PURPOSE_TRAIN, .rule.recipe = TRGA_RECIPE_SGD, .keep_casts = keep};
        assert_ok(stages_build(&built, model->definition, &use, &model->replicas[0].role));
        assert_int_equal(count_nodes(built.pieces[1][1], &op_count_up), 1);
        casts[keep] = count_nodes(built.pieces[1][1], &op_cast);
        stages_release(&built);
    }
    assert_int_equal(casts[true], casts[false] - 1);
    trga_model_free(model);
}

TEST(one_device_runs_no_collective) {
    compiled c = compile("cpu", PURPOSE_TRAIN);
    assert_int_equal(count_launches(c.program, &op_all_reduce), 0);
    release(&c);
}

TEST(the_cache_is_bounded_and_keeps_what_was_used_last) {
    compiled c = compile("reference", PURPOSE_PREDICT);
    for (int64_t rows = 1; rows <= 2 * PROGRAM_CACHE_SIZE; rows++) {
        assert_ok(job_reserve(c.job, (batch_dims){rows, 0}));
        uint64_t before = memory_allocation_count();
        assert_ok(job_reserve(c.job, (batch_dims){ROWS, 0}));
        assert_int_equal(memory_allocation_count(), before);
    }
    assert_int_equal(c.job->ranks[0].programs.count, PROGRAM_CACHE_SIZE);
    release(&c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bias_and_relu_are_fused_on_the_cpu_and_not_on_the_reference),
        cmocka_unit_test(prediction_holds_two_activations_whatever_the_depth),
        cmocka_unit_test(training_holds_one_activation_per_layer_and_two_gradients),
        cmocka_unit_test(buckets_start_during_the_backward_pass_and_are_awaited_by_the_update),
        cmocka_unit_test(bias_gradients_are_summed_straight_into_their_homes),
        cmocka_unit_test(one_launch_updates_all_the_parameters),
        cmocka_unit_test(samples_are_numbered_once_and_kept_casts_are_made_once),
        cmocka_unit_test(one_device_runs_no_collective),
        cmocka_unit_test(the_cache_is_bounded_and_keeps_what_was_used_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
