/* The timeline and the times by op. */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "formats/json.h"
#include "support/models.h"
#include "support/processes.h"
#include "support/scratch.h"

enum { ROWS = 8, INPUTS = 6, HIDDEN = 10, MICRO_BATCHES = 4 };

#define ODD_NAME "a\"b\\c\xc3\xa9"

typedef struct session {
    trga_model *model;
    trga_trainer *trainer;
    trga_tensor *x;
} session;

static trga_status begin(session *s, const char *devices, int stages) {
    trga_graph *g = NULL;
    TRY(trga_graph_create(&g));
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, INPUTS));
    x = trga_linear(trga_tanh(trga_linear(x, ODD_NAME, HIDDEN, NULL)), "last", 3, NULL);
    trga_output(x, "y");
    trga_loss(trga_mean(trga_square(x), TRGA_ALL_AXES, false));
    trga_status status = trga_model_create(&s->model, g, NULL);
    trga_graph_free(g);
    TRY(status);
    TRY(trga_model_to(s->model, devices,
                      TRGA_OPTIONS(trga_device_options, .threads = 1, .timeout = 60,
                                   .pipeline_parallel = stages, .micro_batches = MICRO_BATCHES)));
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    TRY(trga_trainer_create(&s->trainer, s->model, &recipe));
    return trga_tensor_create(&s->x, trga_model_device(s->model, 0), TRGA_F32,
                              TRGA_SHAPE(ROWS, INPUTS), (float[ROWS * INPUTS]){1, 2, 3});
}

static trga_status take_steps(session *s, int count) {
    for (int i = 0; i < count; i++) {
        TRY(trga_trainer_step(NULL, s->trainer, &s->x, 1));
    }
    return TRGA_OK;
}

static void end(session *s) {
    trga_tensor_free(s->x);
    trga_trainer_free(s->trainer);
    trga_model_free(s->model);
}

/* ---- The timeline ---- */

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text != NULL ? text : "";
}

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

/* The events of a rank and a category in the second step, in a new array. */
static json_t *events_of(const json_t *trace, int rank, const char *category) {
    json_t *chosen = json_array();
    const json_t *all = json_object_get(trace, "traceEvents");
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *event = json_array_get(all, i);
        double step = number_at(json_object_get(event, "args"), "step");
        assert_true(step <= 2);
        if (number_at(event, "pid") == rank + 1 && step == 2 &&
            strcmp(text_at(event, "cat"), category) == 0) {
            json_array_append(chosen, event);
        }
    }
    return chosen;
}

static void assert_in_order(const json_t *events, const char *names) {
    short_text all = {""};
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        text_append(all.chars, sizeof all.chars, "%s;", text_at(event, "name"));
        assert_true(number_at(event, "ts") >= number_at(json_array_get(events, i - 1), "ts"));
    }
    assert_string_equal(all.chars, names);
}

static void assert_before(const json_t *earlier, const json_t *later) {
    assert_true(number_at(earlier, "ts") + number_at(earlier, "dur") <= number_at(later, "ts"));
}

static void check_pipeline_trace(void) {
    json_t *trace = NULL;
    assert_ok(json_read_object(&trace, "trace.json", 1 << 20));
    json_t *first = events_of(trace, 0, "pass");
    json_t *second = events_of(trace, 1, "pass");
    assert_in_order(first, "forward 0;forward 1;backward 0;forward 2;backward 1;forward 3;"
                           "backward 2;backward 3;update;");
    assert_in_order(second, "forward 0;backward 0;forward 1;backward 1;forward 2;backward 2;"
                            "forward 3;backward 3;update;");
    assert_before(json_array_get(first, 0), json_array_get(second, 1));
    assert_before(json_array_get(second, 0), json_array_get(first, 2));

    json_t *exchanges = events_of(trace, 0, "communication");
    json_t *waits = events_of(trace, 0, "wait");
    assert_in_order(exchanges,
                    "send;send;receive;send;receive;send;receive;receive;all_reduce;all_reduce;");
    assert_int_equal(json_array_size(waits), json_array_size(exchanges));
    const json_t *sent = json_object_get(json_array_get(exchanges, 0), "args");
    assert_string_equal(text_at(sent, "group"), "onward");
    assert_int_equal(number_at(sent, "bytes"), sizeof(float[ROWS / MICRO_BATCHES][HIDDEN]));

    json_t *kernels = events_of(trace, 0, "compute");
    const json_t *middle = json_array_get(kernels, json_array_size(kernels) / 2);
    assert_string_equal(text_at(json_object_get(middle, "args"), "layer"), ODD_NAME);
    json_t *const all[] = {first, second, exchanges, waits, kernels, trace};
    for (size_t i = 0; i < sizeof all / sizeof all[0]; i++) {
        json_decref(all[i]);
    }
}

static trga_status trace_pipeline(const char *devices) {
    session s = {0};
    saved_error first = {0};
    error_save(&first, begin(&s, devices, 2));
    error_save(&first, first.status == TRGA_OK ? trga_model_record(s.model, 2) : TRGA_OK);
    error_save(&first, first.status == TRGA_OK ? take_steps(&s, 3) : TRGA_OK);
    error_save(&first,
               first.status == TRGA_OK ? trga_model_write_trace(s.model, "trace.json") : TRGA_OK);
    end(&s);
    return error_restore(&first);
}

TEST(two_stages_show_one_forward_one_backward) {
    assert_ok(trace_pipeline("cpu:0-1"));
    check_pipeline_trace();
}

TEST(a_trace_that_cannot_be_written_leaves_the_old_one) {
    scratch_write_text("trace.json", "old");
    scratch_limit_files(20000);
    assert_fails(trace_pipeline("cpu:0-1"), TRGA_ERROR_IO, "trace.json");
    scratch_limit_files(-1);
    assert_string_equal(scratch_read("trace.json", NULL), "old");
    assert_int_equal(scratch_count("."), 1);
}

/* ---- By op ---- */

typedef struct totals {
    double flops, last_seconds;
    int64_t ops, updates, exchanges;
} totals;

static bool add_op(const trga_op_time *op, void *user) {
    totals *t = user;
    assert_true(t->ops++ == 0 || op->seconds <= t->last_seconds);
    t->last_seconds = op->seconds;
    t->flops += op->flops;
    t->updates += strcmp(op->name, "sgd") == 0 ? op->calls : 0;
    t->exchanges += op->is_exchange;
    return true;
}

TEST(times_cover_every_rank_and_the_training_steps_after_the_first) {
    session s = {0};
    totals sums = {0};
    assert_ok(begin(&s, "cpu:0-1", 1));
    assert_fails(trga_model_list_times(s.model, add_op, &sums), TRGA_ERROR_INVALID, "no record");
    assert_fails(trga_model_record(s.model, -1), TRGA_ERROR_INVALID, "-1 batches");
    assert_ok(trga_model_record(s.model, 4));
    assert_ok(take_steps(&s, 2));
    trga_tensor *y = NULL;
    assert_ok(trga_model_predict(&y, 1, s.model, &s.x, 1, NULL));
    trga_tensor_free(y);
    assert_ok(take_steps(&s, 1));
    uint64_t allocations = memory_allocation_count();
    assert_ok(take_steps(&s, 3));
    assert_int_equal(memory_allocation_count(), allocations);

    assert_ok(trga_model_list_times(s.model, add_op, &sums));
    assert_int_equal(sums.updates, 3 * 2);
    assert_int_equal(sums.exchanges, 1);
    /* The first layer's input needs no gradient. */
    assert_close(sums.flops, 3 * 2.0 * ROWS * (2 * INPUTS * HIDDEN + 3 * HIDDEN * 3), 0);
    end(&s);
}

TEST(a_record_that_fills_up_is_cut_short_with_a_warning) {
    session s = {0};
    totals sums = {0};
    assert_ok(begin(&s, "reference", 1));
    assert_ok(trga_model_record(s.model, 1000000));
    assert_ok(take_steps(&s, 3000));
    assert_ok(trga_model_list_times(s.model, add_op, &sums));
    assert_contains(scratch_log(), "only a rank's first 131072 events");
    assert_in_range(sums.updates, 1, 2998);
    end(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(two_stages_show_one_forward_one_backward),
        SCRATCH_TEST(a_trace_that_cannot_be_written_leaves_the_old_one),
        cmocka_unit_test(times_cover_every_rank_and_the_training_steps_after_the_first),
        SCRATCH_TEST(a_record_that_fills_up_is_cut_short_with_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
