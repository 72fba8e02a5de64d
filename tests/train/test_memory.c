/* Recomputation, and fitting a step into a memory limit. */
#include "base/numbers.h"
#include "base/text.h"
#include "runtime/job.h"
#include "support/models.h"
#include "train/trainer.h"

enum { ROWS = 512, WIDTH = 24, DEPTH = 16 };

static void build_blocks(trga_graph *g, bool normalized) {
    trga_value *x = trga_flatten(trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8)), 1);
    x = trga_linear(x, "in", WIDTH, NULL);
    for (int i = 0; i < DEPTH; i++) {
        short_text names[3] = {{""}, {""}, {""}};
        for (int part = 0; part < COUNT_OF(names); part++) {
            text_append(names[part].chars, sizeof names[part].chars, "%d.%d", i, part);
        }
        trga_value *h = trga_linear(x, names[0].chars, WIDTH, NULL);
        h = normalized ? trga_batch_norm(h, names[1].chars, NULL) : h;
        x = trga_add(x, trga_linear(trga_dropout(trga_gelu(h), 0.1), names[2].chars, WIDTH, NULL));
    }
    trga_loss(trga_cross_entropy(trga_linear(x, "out", PICTURE_CLASSES, NULL),
                                 trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)), NULL));
}

static void build_plain(trga_graph *g) {
    build_blocks(g, false);
}

static void build_normalized(trga_graph *g) {
    build_blocks(g, true);
}

typedef struct run {
    trga_model *model;
    trga_trainer *trainer;
    trga_memory_plan plan;
    char log[1000];
} run;

static void keep_line(trga_log_level level, const char *line, void *user) {
    run *r = user;
    text_append(r->log, sizeof r->log, "%s%s\n", level == TRGA_LOG_WARNING ? "warning: " : "",
                line);
}

static trga_status start(run *r, void (*build)(trga_graph *), const char *devices,
                         const trga_device_options *options) {
    *r = (run){.model = make_model(build, "cpu", 1), .plan = TRGA_INIT(trga_memory_plan)};
    assert_ok(trga_model_to(r->model, devices, options));
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.lr = 0.05;
    trga_set_log(keep_line, r);
    trga_status status = trga_trainer_create(&r->trainer, r->model, &recipe);
    trga_set_log(NULL, NULL);
    assert_ok(trga_model_memory(&r->plan, r->model));
    return status;
}

static double train(run *r) {
    pictures p = make_pictures(ROWS, 1);
    const char *first = trga_model_device(r->model, 0);
    trga_tensor *batch[] = {make_tensor(first, TRGA_F32, TRGA_SHAPE(ROWS, 1, 8, 8), p.pixels),
                            make_tensor(first, TRGA_I64, TRGA_SHAPE(ROWS), p.labels)};
    trga_step_result result = TRGA_INIT(trga_step_result);
    for (int step = 0; step < 3; step++) {
        assert_ok(trga_trainer_step(&result, r->trainer, batch, COUNT_OF(batch)));
    }
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    free_pictures(&p);
    return result.loss;
}

static void finish(run *r) {
    trga_trainer_free(r->trainer);
    trga_model_free(r->model);
}

#define LIMITED(bytes, ...)                                                                        \
    TRGA_OPTIONS(trga_device_options, .threads = 1, .memory_limit = (bytes), __VA_ARGS__)

TEST(recomputation_halves_the_activations_and_changes_no_bit) {
    run kept;
    run remade;
    assert_ok(start(&kept, build_normalized, "cpu:0-1", LIMITED(0, .recompute = false)));
    assert_ok(start(&remade, build_normalized, "cpu:0-1", LIMITED(0, .recompute = true)));
    assert_true(remade.plan.recompute && !kept.plan.recompute);
    assert_true(2 * remade.plan.activations <= kept.plan.activations);
    assert_true(train(&remade) == train(&kept));
    assert_true(weight_distance(kept.model, remade.model) == 0);
    finish(&kept);
    finish(&remade);
}

TEST(a_limit_is_met_with_the_fewest_micro_batches_that_fit) {
    run whole;
    run fitted;
    run fewer;
    assert_ok(start(&whole, build_plain, "cpu", LIMITED(0, .micro_batches = 0)));
    assert_int_equal(whole.plan.micro_batches, 1);
    assert_string_equal(whole.log, "");
    uint64_t limit = whole.plan.total - whole.plan.activations * 3 / 4;
    assert_ok(start(&fitted, build_plain, "cpu", LIMITED(limit, .micro_batches = 0)));
    assert_true(fitted.plan.total <= limit && !fitted.plan.recompute);
    assert_contains(fitted.log, "micro-batches\n");
    assert_in_range(trainer_job(fitted.trainer)->ranks[0].programs.count, 1,
                    fitted.plan.micro_batches);
    assert_close(train(&fitted), train(&whole), 1e-5);

    assert_ok(start(&fewer, build_plain, "cpu",
                    LIMITED(limit, .micro_batches = fitted.plan.micro_batches - 1)));
    assert_int_equal(fewer.plan.micro_batches, fitted.plan.micro_batches - 1);
    assert_true(fewer.plan.recompute);
    finish(&whole);
    finish(&fitted);
    finish(&fewer);
}

TEST(batch_norm_keeps_its_batch_while_recomputation_is_enough_and_else_is_warned_of) {
    run whole;
    run r;
    assert_ok(start(&whole, build_normalized, "cpu", LIMITED(0, .micro_batches = 0)));
    assert_ok(
        start(&r, build_normalized, "cpu", LIMITED(whole.plan.total - 1, .micro_batches = 0)));
    assert_true(r.plan.recompute && r.plan.micro_batches == 1);
    uint64_t limit = r.plan.total - 1;
    finish(&r);
    assert_ok(start(&r, build_normalized, "cpu", LIMITED(limit, .micro_batches = 0)));
    assert_contains(r.log, "warning: batch norm will see at most 256 samples at a time, not 512");
    finish(&r);
    finish(&whole);
}

TEST(what_cannot_fit_is_listed_before_anything_is_allocated) {
    run r;
    assert_fails(start(&r, build_plain, "cpu", LIMITED(250 << 10, .micro_batches = 0)),
                 TRGA_ERROR_MEMORY, "may use 250");
    const char *const parts[] = {"parameters", "gradients", "optimizer state", "activations",
                                 "workspace"};
    for (int i = 0; i < COUNT_OF(parts); i++) {
        assert_message(parts[i]);
    }
    assert_int_equal(r.plan.in_use, 0);
    finish(&r);
}

TEST(trimming_frees_the_activations_and_training_goes_on_alike) {
    run runs[2];
    for (int i = 0; i < COUNT_OF(runs); i++) {
        assert_ok(start(&runs[i], build_plain, "cpu", NULL));
        (void)train(&runs[i]);
    }
    trga_memory_plan before = runs[0].plan;
    assert_in_range(before.in_use, before.total, before.total + 1024);
    trga_model_trim(runs[0].model);
    assert_ok(trga_model_memory(&runs[0].plan, runs[0].model));
    assert_int_equal(runs[0].plan.in_use, before.in_use - before.activations - before.workspace);
    assert_true(train(&runs[0]) == train(&runs[1]));
    finish(&runs[0]);
    finish(&runs[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recomputation_halves_the_activations_and_changes_no_bit),
        cmocka_unit_test(a_limit_is_met_with_the_fewest_micro_batches_that_fit),
        cmocka_unit_test(
            batch_norm_keeps_its_batch_while_recomputation_is_enough_and_else_is_warned_of),
        cmocka_unit_test(what_cannot_fit_is_listed_before_anything_is_allocated),
        cmocka_unit_test(trimming_frees_the_activations_and_training_goes_on_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
