/* The whole loop, and evaluation. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "support/models.h"

typedef struct watch {
    trga_model *model;
    int64_t interrupt_at;
    int starts, validations, logged_count;
    int64_t logged[32];
    uint64_t allocations[32];
} watch;

static void *interrupt(void *model) {
    trga_interrupt(model);
    return NULL;
}

static void observe(trga_event what, const trga_progress *progress, void *user) {
    watch *w = user;
    w->starts += what == TRGA_EVENT_START;
    w->validations += what == TRGA_EVENT_VALIDATION;
    if (what == TRGA_EVENT_STEP && w->logged_count < 32) {
        w->allocations[w->logged_count] = memory_allocation_count();
        w->logged[w->logged_count++] = progress->step;
    }
    if (what == TRGA_EVENT_STEP && progress->step == w->interrupt_at) {
        pthread_t other;
        assert_int_equal(pthread_create(&other, NULL, interrupt, w->model), 0);
        pthread_join(other, NULL);
    }
}

TEST(a_classifier_learns_and_reports_its_progress) {
    pictures training = make_pictures(250, 1);
    pictures validation = make_pictures(100, 2);
    watch w = {.model = make_model(build_classifier, "cpu:0-1", 1)};
    trga_recipe recipe = TRGA_RECIPE_ADAM;
    recipe.lr = 0.01;
    recipe.batch_size = 32;
    trga_progress result = TRGA_INIT(trga_progress);
    assert_ok(trga_fit(&result, w.model, training.dataset, &recipe,
                       TRGA_OPTIONS(trga_fit_options, .epochs = 4, .validation = validation.dataset,
                                    .on_event = observe, .user = &w)));
    assert_true(result.val_accuracy > 0.95);
    assert_int_equal(result.step, 32);
    assert_int_equal(result.epoch, 4);
    assert_int_equal(w.starts, 1);
    assert_int_equal(w.validations, 4);
    assert_int_equal(w.logged_count, 5);
    assert_memory_equal(w.logged, ((int64_t[]){1, 10, 20, 30, 32}), 5 * sizeof(int64_t));
    trga_model_free(w.model);
    free_pictures(&training);
    free_pictures(&validation);
}

TEST(another_thread_can_stop_a_run_whose_steps_allocate_nothing) {
    pictures data = make_pictures(20, 1);
    watch w = {.model = make_model(build_classifier, "cpu:0-1", 1), .interrupt_at = 12};
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 8;
    trga_progress result = TRGA_INIT(trga_progress);
    assert_ok(trga_fit(&result, w.model, data.dataset, &recipe,
                       TRGA_OPTIONS(trga_fit_options, .epochs = 1000000, .log_every = 1,
                                    .on_event = observe, .user = &w)));
    assert_true(result.interrupted);
    assert_int_equal(result.step, 12);
    assert_int_equal(w.allocations[11], w.allocations[2]); /* step 3 is the first short batch */
    assert_ok(trga_fit(&result, w.model, data.dataset, &recipe, NULL));
    assert_false(result.interrupted);
    trga_model_free(w.model);
    free_pictures(&data);
}

static void check_refused(trga_dataset *data, trga_dataset *validation, const char *words) {
    watch w = {.model = make_model(build_classifier, "cpu", 1)};
    assert_fails(trga_fit(NULL, w.model, data, &(trga_recipe)TRGA_RECIPE_SGD,
                          TRGA_OPTIONS(trga_fit_options, .validation = validation,
                                       .on_event = observe, .user = &w)),
                 TRGA_ERROR_INVALID, words);
    assert_int_equal(w.starts, 0);
    trga_model_free(w.model);
}

TEST(data_that_does_not_fit_the_model_is_refused_before_the_start) {
    pictures good = make_pictures(8, 1);
    pictures bad = make_pictures(8, 1);
    bad.labels[5] = 77;
    check_refused(bad.dataset, NULL, "77");
    check_refused(good.dataset, bad.dataset, "77");

    trga_field fields[] = {
        TRGA_FIELD(.name = "a", .dtype = TRGA_F32, .shape = TRGA_SHAPE(64), .data = good.pixels),
        TRGA_FIELD(.name = "b", .is_target = true, .dtype = TRGA_I64, .data = good.labels)};
    trga_dataset *flat = NULL;
    assert_ok(trga_dataset_from_arrays(&flat, fields, 2, 8));
    check_refused(flat, NULL, "each 'a' is [64], but the model's 'x' takes [1, 8, 8]");
    trga_dataset_free(flat);
    fields[1].is_target = false;
    assert_ok(trga_dataset_from_arrays(&flat, fields, 2, 8));
    check_refused(flat, NULL,
                  "no field is named like the model's input 'x'; the fields are 'a', 'b'");
    trga_dataset_free(flat);
    free_pictures(&good);
    free_pictures(&bad);
}

static void build_identity(trga_graph *g) {
    trga_value *logits = trga_input(g, "logits", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 4));
    trga_loss(trga_cross_entropy(logits, trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH)),
                                 NULL));
}

TEST(every_sample_counts_once_in_the_scores) {
    const int64_t labels[7] = {0, 0, 0, 1, TRGA_IGNORE_LABEL, 1, 2};
    const int predicted[7] = {0, 0, 1, 1, 3, 0, 2};
    float logits[7][4] = {{0}};
    for (int i = 0; i < 7; i++) {
        logits[i][predicted[i]] = 1;
    }
    const trga_field fields[] = {
        TRGA_FIELD(.name = "logits", .dtype = TRGA_F32, .shape = TRGA_SHAPE(4), .data = logits),
        TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64, .data = labels)};
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_arrays(&data, fields, 2, 7));
    for (int64_t batch_size = 1; batch_size <= 8; batch_size++) {
        trga_model *model = make_model(build_identity, "cpu:0-2", 1 + (int)batch_size % 2);
        trga_scores scores = TRGA_INIT(trga_scores);
        double recall[4];
        assert_ok(trga_evaluate(
            &scores, model, data,
            TRGA_OPTIONS(trga_evaluate_options, .batch_size = batch_size, .recall = recall)));
        assert_int_equal(scores.samples, 7);
        assert_close(scores.loss, log(exp(1) + 3) - 4.0 / 6, 1e-6);
        assert_close(scores.accuracy, 4.0 / 6, 1e-12);
        assert_close(scores.macro_f1, (2.0 / 3 + 0.5 + 1) / 3, 1e-12);
        assert_close(recall[0], 2.0 / 3, 1e-12);
        assert_true(isnan(recall[3]));
        trga_model_free(model);
    }
    trga_dataset_free(data);
}

typedef struct visits {
    atomic_int inside, overlaps;
    int64_t latest_epoch;
    trga_model *model;
} visits;

static bool read_slowly(void *const *fields, int64_t index, int64_t epoch, void *user) {
    visits *v = user;
    atomic_fetch_add(&v->overlaps, atomic_fetch_add(&v->inside, 1));
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    memset(fields[0], 0, PICTURE_SIZE * sizeof(float));
    *(int64_t *)fields[1] = index % PICTURE_CLASSES;
    v->latest_epoch = epoch > v->latest_epoch ? epoch : v->latest_epoch;
    atomic_fetch_sub(&v->inside, 1);
    return true;
}

TEST(a_callback_is_never_entered_twice_and_a_second_run_has_new_epochs) {
    visits v = {.model = make_model(build_classifier, "cpu", 1)};
    const trga_field fields[] = {
        TRGA_FIELD(.name = "x", .dtype = TRGA_F32, .shape = TRGA_SHAPE(1, 8, 8)),
        TRGA_FIELD(.name = "label", .is_target = true, .dtype = TRGA_I64)};
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_callback(&data, fields, 2, 24, read_slowly, &v));
    for (int run = 1; run <= 2; run++) {
        assert_ok(trga_fit(NULL, v.model, data, &(trga_recipe)TRGA_RECIPE_SGD,
                           TRGA_OPTIONS(trga_fit_options, .epochs = 3, .validation = data)));
        assert_int_equal(v.latest_epoch, 3 * run - 1);
    }
    assert_int_equal(v.overlaps, 0);
    trga_dataset_free(data);
    trga_model_free(v.model);
}

static void interrupt_in_validation(trga_event what, const trga_progress *progress, void *model) {
    if (what == TRGA_EVENT_VALIDATION && progress->step == progress->total_steps) {
        trga_interrupt(model);
    }
}

TEST(an_interrupt_during_the_last_validation_does_not_reach_the_next_run) {
    pictures data = make_pictures(8, 1);
    trga_model *model = make_model(build_classifier, "cpu", 1);
    trga_progress result = TRGA_INIT(trga_progress);
    for (int run = 0; run < 2; run++) {
        assert_ok(trga_fit(&result, model, data.dataset, &(trga_recipe)TRGA_RECIPE_SGD,
                           TRGA_OPTIONS(trga_fit_options, .epochs = 3, .validation = data.dataset,
                                        .on_event = interrupt_in_validation, .user = model)));
        assert_int_equal(result.step, 3);
        assert_true(result.interrupted);
    }
    trga_model_free(model);
    free_pictures(&data);
}

/* The label is the second of two tokens, and the loss has two means. */
static void build_next_token(trga_graph *g) {
    trga_value *logits = trga_input(g, "logits", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 2));
    trga_value *next =
        trga_slice(trga_target(g, "tokens", TRGA_I64, TRGA_SHAPE(TRGA_BATCH, 2)), 1, 1, 2, 1);
    trga_value *first = trga_cross_entropy(logits, next, NULL);
    trga_loss(trga_add(first, trga_cross_entropy(logits, next, NULL)));
}

TEST(labels_sliced_from_an_input_are_scored_and_checked) {
    const float logits[4][2] = {{1, 0}, {1, 0}, {1, 0}, {1, 0}};
    int64_t tokens[4][2] = {{9, 0}, {9, 0}, {9, TRGA_IGNORE_LABEL}, {9, 1}};
    const trga_field fields[] = {
        TRGA_FIELD(.name = "logits", .dtype = TRGA_F32, .shape = TRGA_SHAPE(1, 2), .data = logits),
        TRGA_FIELD(.name = "tokens", .dtype = TRGA_I64, .shape = TRGA_SHAPE(2), .data = tokens)};
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_arrays(&data, fields, 2, 4));
    trga_model *model = make_model(build_next_token, "cpu:0-1", 2);
    trga_scores scores = TRGA_INIT(trga_scores);
    assert_ok(
        trga_evaluate(&scores, model, data, TRGA_OPTIONS(trga_evaluate_options, .batch_size = 2)));
    assert_close(scores.accuracy, 2.0 / 3, 1e-12);
    assert_close(scores.loss, 2 * (log(exp(1) + 1) - 2.0 / 3), 1e-6);
    tokens[3][1] = 2;
    assert_fails(trga_evaluate(&scores, model, data, NULL), TRGA_ERROR_INVALID, "a label is 2");
    trga_model_free(model);
    trga_dataset_free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_classifier_learns_and_reports_its_progress),
        cmocka_unit_test(another_thread_can_stop_a_run_whose_steps_allocate_nothing),
        cmocka_unit_test(data_that_does_not_fit_the_model_is_refused_before_the_start),
        cmocka_unit_test(every_sample_counts_once_in_the_scores),
        cmocka_unit_test(a_callback_is_never_entered_twice_and_a_second_run_has_new_epochs),
        cmocka_unit_test(an_interrupt_during_the_last_validation_does_not_reach_the_next_run),
        cmocka_unit_test(labels_sliced_from_an_input_are_scored_and_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
