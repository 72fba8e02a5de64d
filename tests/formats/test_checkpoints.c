/* Checkpoints and resuming. What a disturbed run should give is what an undisturbed one does. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "formats/safetensors.h"
#include "support/models.h"
#include "support/scratch.h"
#include "train/checkpoint/file.h"
#include "train/checkpoint/shelf.h"

enum { SAMPLES = 22, PIXELS = 2 * 3 * 3, CLASSES = 3 };

/* All that a run is made of. With a batch of 5, an epoch has 5 steps and a short last batch. */
typedef struct setup {
    const char *devices, *frozen;
    uint64_t seed;
    int64_t hidden;
    double dropout, smoothing;
    float class_weights[CLASSES];
    float pixels[2][SAMPLES * PIXELS]; /* to train on, and to validate on */
    trga_recipe recipe;
    trga_fit_options options;
    int64_t interrupt_at;
    trga_model *model;
    trga_progress result;
} setup;

static void observe(trga_event what, const trga_progress *progress, void *user) {
    const setup *s = user;
    if (what != TRGA_EVENT_VALIDATION && progress->step == s->interrupt_at) {
        trga_interrupt(s->model);
    }
}

/* The saved checkpoint is of this run, so nothing in it may change. */
static setup usual(const char *out) {
    setup s = {.devices = "cpu:0-1",
               .seed = 5,
               .hidden = 4,
               .dropout = 0.25,
               .smoothing = 0.1,
               .class_weights = {1, 2, 0.5F},
               .recipe = TRGA_RECIPE_ADAMW,
               .options = {.size = sizeof(trga_fit_options),
                           .out = out,
                           .resume = true,
                           .log_every = 3,
                           .checkpoint_every = 4,
                           .eval_every = 3,
                           .keep_best = true,
                           .best_metric = TRGA_METRIC_LOSS},
               .interrupt_at = -1};
    s.recipe.batch_size = 5;
    s.recipe.steps = 14;
    s.recipe.lr = 0.05;
    s.recipe.schedule = TRGA_SCHEDULE_COSINE;
    s.recipe.warmup_steps = 2;
    for (int i = 0; i < SAMPLES * PIXELS; i++) {
        s.pixels[0][i] = (float)(i * i % 23) / 8 - 1;
        s.pixels[1][i] = (float)(i * i % 29) / 8 - 1;
    }
    return s;
}

static trga_model *model_of(const setup *s) {
    trga_graph *g = NULL;
    assert_ok(trga_graph_create(&g));
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 2, 3, 3));
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_conv2d(x, "conv", 3, 2, TRGA_OPTIONS(trga_conv2d_options, .no_bias = true));
    x = trga_flatten(trga_tanh(trga_batch_norm(x, "norm", NULL)), 1);
    x = trga_dropout(trga_tanh(trga_linear(x, "fc1", s->hidden, NULL)), s->dropout);
    x = trga_linear(x, "fc2", CLASSES, NULL);
    trga_output(x, "logits");
    const float *weights = s->class_weights[0] > 0 ? s->class_weights : NULL;
    trga_loss(trga_cross_entropy(x, label,
                                 TRGA_OPTIONS(trga_cross_entropy_options, .class_weights = weights,
                                              .label_smoothing = s->smoothing)));
    trga_model *model = NULL;
    trga_set_seed(s->seed);
    assert_ok(trga_model_create(&model, g, NULL));
    trga_graph_free(g);
    assert_ok(trga_model_to(model, s->devices, NULL));
    assert_ok(s->frozen != NULL ? trga_model_freeze(model, s->frozen) : TRGA_OK);
    return model;
}

/* With a new model, as a new process has. */
static trga_status run(setup *s) {
    int64_t labels[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        labels[i] = i % CLASSES;
    }
    trga_dataset *data[2];
    for (int i = 0; i < 2; i++) {
        const trga_field fields[] = {
            TRGA_FIELD(.name = "x", .dtype = TRGA_F32, .shape = TRGA_SHAPE(2, 3, 3),
                       .data = s->pixels[i]),
            TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64, .data = labels)};
        assert_ok(trga_dataset_from_arrays(&data[i], fields, 2, SAMPLES));
    }
    s->model = model_of(s);
    s->result = (trga_progress)TRGA_INIT(trga_progress);
    trga_fit_options options = s->options;
    options.validation = data[1];
    options.on_event = observe;
    options.user = s;
    trga_status status = trga_fit(&s->result, s->model, data[0], &s->recipe, &options);
    trga_model_free(s->model);
    trga_dataset_free(data[0]);
    trga_dataset_free(data[1]);
    return status;
}

static setup run_until(const char *out, int64_t stop_after) {
    setup s = usual(out);
    s.options.stop_after = stop_after;
    assert_ok(run(&s));
    s.options.stop_after = 0;
    return s;
}

static void assert_same_runs(const char *ours, const char *theirs) {
    assert_string_equal(scratch_read(path_join(ours, "metrics.jsonl").chars, NULL),
                        scratch_read(path_join(theirs, "metrics.jsonl").chars, NULL));
    size_t sizes[2];
    const char *model = scratch_read(path_join(ours, "model.safetensors").chars, &sizes[0]);
    const char *other = scratch_read(path_join(theirs, "model.safetensors").chars, &sizes[1]);
    assert_int_equal(sizes[0], sizes[1]);
    assert_memory_equal(model, other, sizes[0]);
}

static void assert_close_runs(const setup *ours, const setup *theirs) {
    assert_close(ours->result.loss, theirs->result.loss, 1e-4);
    assert_close(ours->result.grad_norm, theirs->result.grad_norm, 1e-4);
    assert_int_equal(ours->result.best_step, theirs->result.best_step);
    trga_model *a = model_of(ours);
    trga_model *b = model_of(theirs);
    assert_ok(trga_model_load(a, ours->options.out));
    assert_ok(trga_model_load(b, theirs->options.out));
    assert_true(weight_distance(a, b) < 1e-4);
    trga_model_free(a);
    trga_model_free(b);
}

#define CHECKPOINT(out, step) shelf_path(out "/checkpoints", step).chars

TEST(a_run_that_is_stopped_at_every_step_ends_as_an_undisturbed_one) {
    setup whole = run_until("whole", 0);
    assert_in_range(whole.result.best_step, 1, 12); /* so the best is not simply the last */
    for (int64_t step = 1; step <= 14; step++) {
        setup s = run_until("run", step);
        assert_int_equal(s.result.resumed_from, step - 1);
        assert_int_equal(s.result.step, step);
        assert_int_equal(s.result.stopped, step < 14);
        assert_int_equal(scratch_count("run/checkpoints"), min_i64(step, 2));
    }
    assert_same_runs("run", "whole");
}

TEST(an_interrupted_run_leaves_its_validation_to_the_resumed_one) {
    run_until("whole", 0);
    const int64_t interrupts[] = {0, 3, 6, 12, 14}; /* the first comes before step 1 */
    setup s = usual("run");
    for (int i = 0; i < COUNT_OF(interrupts); i++) {
        s.interrupt_at = interrupts[i];
        assert_ok(run(&s));
        assert_true(s.result.interrupted);
        assert_int_equal(s.result.step, max_i64(interrupts[i], 1));
    }
    assert_null(strstr(scratch_read("run/metrics.jsonl", NULL), "14, \"epoch\": 3, \"val_loss"));
    run_until("run", 0);
    assert_same_runs("run", "whole");
}

TEST(a_checkpoint_that_is_written_behind_the_steps_has_the_state_of_its_own) {
    setup s = usual("whole");
    s.hidden = 48000; /* with Adam's moments, over the size that is waited for */
    s.recipe.steps = 6;
    s.recipe.lr = 1e-5;
    s.options.eval_every = 1;
    assert_ok(run(&s));
    assert_ok(folder_make("run/checkpoints"));
    assert_int_equal(rename(CHECKPOINT("whole", 4), CHECKPOINT("run", 4)), 0);
    scratch_write_text("run/metrics.jsonl", scratch_read("whole/metrics.jsonl", NULL));
    s.options.out = "run";
    assert_ok(run(&s));
    assert_int_equal(s.result.resumed_from, 4);
    assert_same_runs("run", "whole");

    s.options.out = "full";
    s.options.checkpoint_every = 1;
    scratch_limit_files(100000);
    trga_status status = run(&s);
    scratch_limit_files(-1);
    assert_fails(status, TRGA_ERROR_IO, "step-000000001");
    assert_in_range(s.result.step, 1, 2);
}

TEST(a_finished_run_gives_its_figures_and_its_model_without_a_step) {
    setup whole = run_until("whole", 0);
    run_until("run", 0);
    assert_int_equal(unlink("run/model.safetensors"), 0);
    setup again = run_until("run", 0);
    assert_int_equal(again.result.resumed_from, 14);
    assert_int_equal(again.result.epoch, 3);
    assert_true(again.result.loss == whole.result.loss && again.result.lr == whole.result.lr);
    assert_true(again.result.val_loss == whole.result.val_loss);
    assert_same_runs("run", "whole");
}

TEST(patience_is_counted_across_checkpoints) {
    setup s = usual("whole");
    s.recipe.steps = 200;
    s.options.patience = 3;
    s.options.eval_every = 1;
    assert_ok(run(&s));
    assert_true(s.result.out_of_patience);
    int64_t end = s.result.step;
    s.options.out = "run";
    for (s.options.stop_after = 1; s.options.stop_after <= end + 1; s.options.stop_after++) {
        assert_ok(run(&s));
    }
    assert_true(s.result.out_of_patience && !s.result.stopped);
    assert_int_equal(s.result.step, end);
    assert_same_runs("run", "whole");
}

TEST(a_run_can_be_made_longer) {
    setup s = usual("whole");
    s.recipe.schedule = TRGA_SCHEDULE_CONSTANT;
    assert_ok(run(&s));
    s.options.out = "run";
    s.recipe.steps = 6;
    assert_ok(run(&s));
    s.recipe.steps = 14;
    assert_ok(run(&s));
    assert_int_equal(s.result.resumed_from, 6);
    assert_same_runs("run", "whole");
}

TEST(any_placement_resumes_on_any_other) {
    setup whole = run_until("whole", 0);
    const char *const placements[] = {"cpu:0-1", "cpu:0-2", "reference", "cpu"};
    setup s = usual("run");
    for (int i = 0; i < COUNT_OF(placements); i++) {
        s.devices = placements[i];
        s.options.stop_after = 2 + 4 * i;
        assert_ok(run(&s));
    }
    assert_close_runs(&s, &whole);
}

TEST(a_checkpoint_of_version_1_resumes) {
    setup whole = run_until("whole", 0);
    size_t size = 0;
    char *saved = scratch_read(TRIGA_TESTS_FOLDER "/formats/checkpoint-1.safetensors", &size);
    scratch_write(CHECKPOINT("run", 7), saved, size);
    setup s = run_until("run", 0);
    assert_int_equal(s.result.resumed_from, 7);
    assert_close_runs(&s, &whole);
}

static void read_stored(float *data, const char *path, const char *name) {
    trga_weights *file = NULL;
    assert_ok(safetensors_open(&file, path));
    int index = 0;
    while (strcmp(trga_weights_tensor(file, index)->name, name) != 0) {
        index++;
    }
    assert_ok(weights_read(file, &file->tensors[index], data, TRGA_F32));
    trga_weights_free(file);
}

/* After one step of SGD at a rate of 1, the velocity is what the weights have lost. */
TEST(weights_and_moments_are_stored_in_pytorchs_layout) {
    setup s = usual("run");
    s.recipe = (trga_recipe){sizeof(trga_recipe), .batch_size = 5, .lr = 1, .momentum = 0.9};
    s.options.stop_after = 1;
    assert_ok(run(&s));
    float weights[3 * 2 * 2 * 2];
    float velocity[COUNT_OF(weights)];
    read_stored(weights, CHECKPOINT("run", 1), "model/conv.weight");
    read_stored(velocity, CHECKPOINT("run", 1), "momentum_buffer/conv.weight");
    trga_model *before = model_of(&s);
    trga_model *after = model_of(&s);
    assert_ok(trga_model_load(after, "run"));
    for (int i = 0; i < COUNT_OF(weights); i++) {
        assert_true(weights[i] == parameter_at(after, "conv.weight", i));
        assert_true(weights[i] == parameter_at(before, "conv.weight", i) - velocity[i]);
    }
    trga_model_free(before);
    trga_model_free(after);
}

#define ASSERT_REFUSED(base, change, words)                                                        \
    do {                                                                                           \
        setup s = base;                                                                            \
        change;                                                                                    \
        assert_fails(run(&s), TRGA_ERROR_INVALID, words);                                          \
    } while (0)

TEST(a_changed_run_is_refused_by_the_name_of_the_change) {
    run_until("kept", 5);
    setup base = run_until("run", 5);
    ASSERT_REFUSED(base, s.seed = 6, "seed was 5 and is now 6");
    ASSERT_REFUSED(base, s.pixels[0][40] += 1, "run's data.fingerprint has changed");
    ASSERT_REFUSED(base, s.pixels[1][40] += 1, "validation.data.fingerprint has changed");
    ASSERT_REFUSED(base, s.options.no_shuffle = true, "shuffle was true and is now false");
    ASSERT_REFUSED(base, s.hidden = 5, "fc1.weight was trained [4, 12] and is now trained [5, 12]");
    ASSERT_REFUSED(base, s.frozen = "fc1.bias", "fc1.bias was trained [4] and is now frozen [4]");
    ASSERT_REFUSED(base, s.dropout = 0.3, "dropout was [0.25] and is now [0.3]");
    ASSERT_REFUSED(base, s.class_weights[1] = 3, "loss.class_weights was");
    ASSERT_REFUSED(base, s.smoothing = 0.2, "label_smoothing was [0.1] and is now [0.2]");
    ASSERT_REFUSED(base, s.recipe.lr = 0.1, "recipe.lr was 0.05 and is now 0.1");
    ASSERT_REFUSED(base, s.recipe.batch_size = 4, "batch_size was 5 and is now 4");
    ASSERT_REFUSED(base, s.recipe.optimizer = TRGA_ADAM, "optimizer was adamw and is now adam");
    ASSERT_REFUSED(base, s.recipe.steps = 13, "had 14 steps and now has 13");
    ASSERT_REFUSED(base, s.options.patience = 2, "patience was 0 and is now 2");
    assert_same_runs("run", "kept");

    base.options.out = "unweighted";
    base.class_weights[0] = 0;
    assert_ok(run(&base));
    ASSERT_REFUSED(base, s.smoothing = 0, "label_smoothing was [0.1] and is now none");
}

TEST(any_changed_byte_of_a_checkpoint_is_found) {
    run_until("run", 4);
    size_t size = 0;
    char *bytes = scratch_read(CHECKPOINT("run", 4), &size);
    for (size_t at = 0; at < size; at += 7) {
        trga_weights *file = NULL;
        bytes[at] ^= 1;
        scratch_write("damaged", bytes, size);
        bytes[at] ^= 1;
        assert_int_equal(checkpoint_file_open(&file, "damaged"), TRGA_ERROR_INVALID);
    }
}

TEST(a_damaged_checkpoint_is_passed_over_but_the_last_one_is_not_thrown_away) {
    run_until("whole", 0);
    setup s = run_until("run", 10);
    assert_int_equal(truncate(CHECKPOINT("run", 10), 3000), 0);
    assert_ok(run(&s));
    assert_int_equal(s.result.resumed_from, 8);
    assert_contains(scratch_log(), "damaged checkpoint: run/checkpoints/step-000000010");
    assert_same_runs("run", "whole");
    assert_int_equal(scratch_count("run/checkpoints"), 2);

    scratch_write_text(CHECKPOINT("run", 12), "");
    scratch_write_text(CHECKPOINT("run", 14), "");
    assert_fails(run(&s), TRGA_ERROR_INVALID, "every checkpoint in run/checkpoints is damaged");
    assert_ok(shelf_prune("run/checkpoints", 0, 0));
    assert_fails(run(&s), TRGA_ERROR_INVALID, "no checkpoint to resume");
    assert_same_runs("run", "whole");
}

TEST(a_newer_version_is_refused_and_not_taken_for_damage) {
    setup s = run_until("run", 4);
    assert_ok(checkpoint_file_write(CHECKPOINT("run", 8), "{\"version\": 2}", NULL, 0));
    assert_fails(run(&s), TRGA_ERROR_UNSUPPORTED, "upgrade triga");
    assert_ok(checkpoint_file_write(CHECKPOINT("run", 8), "{\"version\": 1}", NULL, 0));
    assert_fails(run(&s), TRGA_ERROR_INVALID, "no valid \"step\"");
}

TEST(a_full_disk_ends_the_run_and_loses_no_checkpoint) {
    run_until("whole", 0);
    for (int64_t stop = 0; stop <= 4; stop += 4) { /* with no checkpoint yet, and with one */
        const char *out = stop > 0 ? "later" : "first";
        setup s = stop > 0 ? run_until(out, stop) : usual(out);
        scratch_limit_files(3000); /* which the model fits in */
        trga_status status = run(&s);
        scratch_limit_files(-1);
        assert_fails(status, TRGA_ERROR_IO, "earlier checkpoints are whole");
        assert_int_equal(s.result.step, stop + 4);
        assert_true(path_exists(path_join(out, "model.safetensors").chars));
        assert_ok(run(&s));
        assert_int_equal(s.result.resumed_from, stop);
        assert_same_runs(out, "whole");
    }
}

TEST(no_checkpoint_holds_a_step_that_diverged) {
    setup s = usual("run");
    s.options.no_shuffle = true;
    s.options.checkpoint_every = 1;
    s.options.log_every = s.options.eval_every = 100;
    s.pixels[0][12 * PIXELS] = NAN;
    assert_fails(run(&s), TRGA_ERROR_DIVERGED, "step 3");
    int64_t newest = 0;
    assert_ok(shelf_find(&newest, "run/checkpoints", INT64_MAX));
    assert_int_equal(newest, 2);
}

TEST(metrics_that_were_cut_short_keep_their_whole_lines) {
    setup s = run_until("run", 7);
    scratch_write_text("run/metrics.jsonl", "{\"step\": 1}\n{\"st");
    assert_ok(run(&s));
    assert_contains(scratch_log(), "metrics.jsonl has changed");
    assert_contains(scratch_read("run/metrics.jsonl", NULL), "{\"step\": 1}\n{\"step\": 9,");
}

TEST(overwriting_a_run_removes_its_checkpoints_and_nothing_else) {
    setup s = run_until("run", 0);
    scratch_write_text("run/checkpoints/step-14.safetensors", "mine");
    s.options.resume = false;
    s.options.overwrite = true;
    s.options.stop_after = 2;
    assert_ok(run(&s));
    assert_int_equal(scratch_count("run/checkpoints"), 2);
    assert_int_equal(run_until("run", 0).result.resumed_from, 2);
}

TEST(resuming_leaves_files_that_are_not_a_runs_alone) {
    scratch_write_text("a/model.safetensors", "mine");
    scratch_write_text("b/metrics.jsonl", "mine\n");
    ASSERT_REFUSED(usual("a"), s.options.resume = true, "no checkpoint to resume");
    ASSERT_REFUSED(usual("b"), s.options.resume = true, "no checkpoint to resume");
    assert_int_equal(scratch_count("a") + scratch_count("b"), 2);
    assert_string_equal(scratch_read("b/metrics.jsonl", NULL), "mine\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_run_that_is_stopped_at_every_step_ends_as_an_undisturbed_one),
        SCRATCH_TEST(an_interrupted_run_leaves_its_validation_to_the_resumed_one),
        SCRATCH_TEST(a_checkpoint_that_is_written_behind_the_steps_has_the_state_of_its_own),
        SCRATCH_TEST(a_finished_run_gives_its_figures_and_its_model_without_a_step),
        SCRATCH_TEST(patience_is_counted_across_checkpoints),
        SCRATCH_TEST(a_run_can_be_made_longer),
        SCRATCH_TEST(any_placement_resumes_on_any_other),
        SCRATCH_TEST(a_checkpoint_of_version_1_resumes),
        SCRATCH_TEST(weights_and_moments_are_stored_in_pytorchs_layout),
        SCRATCH_TEST(a_changed_run_is_refused_by_the_name_of_the_change),
        SCRATCH_TEST(any_changed_byte_of_a_checkpoint_is_found),
        SCRATCH_TEST(a_damaged_checkpoint_is_passed_over_but_the_last_one_is_not_thrown_away),
        SCRATCH_TEST(a_newer_version_is_refused_and_not_taken_for_damage),
        SCRATCH_TEST(a_full_disk_ends_the_run_and_loses_no_checkpoint),
        SCRATCH_TEST(no_checkpoint_holds_a_step_that_diverged),
        SCRATCH_TEST(metrics_that_were_cut_short_keep_their_whole_lines),
        SCRATCH_TEST(overwriting_a_run_removes_its_checkpoints_and_nothing_else),
        SCRATCH_TEST(resuming_leaves_files_that_are_not_a_runs_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
