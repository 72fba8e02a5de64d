#include <signal.h>
#include <time.h>

#include "data/dataset.h"
#include "data/loader.h"
#include "support/testing.h"

/* Sample i of epoch e is x = {i, e} and y = i % 3. */
typedef struct script {
    int64_t fails_at, blocks_at;
    atomic_int reads;
    atomic_bool released, takes_signals;
} script;

static void nap(void) {
    (void)nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static bool read_sample(void *const *fields, int64_t index, int64_t epoch, void *user) {
    script *s = user;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    s->takes_signals = !sigismember(&blocked, SIGINT);
    while (index == s->blocks_at && !s->released) {
        nap();
    }
    ((float *)fields[0])[0] = (float)index;
    ((float *)fields[0])[1] = (float)epoch;
    *(uint8_t *)fields[1] = (uint8_t)(index % 3);
    s->reads++;
    return index != s->fails_at;
}

static trga_dataset *scripted(script *s, int64_t size) {
    const trga_field fields[] = {TRGA_FIELD(.name = "x", .dtype = TRGA_F32, .shape = {1, {2}}),
                                 TRGA_FIELD(.name = "y", .is_target = true, .dtype = TRGA_U8)};
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_callback(&data, fields, 2, size, read_sample, s));
    return data;
}

static loader *start(trga_dataset *data, loader_options options) {
    options.columns =
        (const loader_column[]){{1, TRGA_I64, false}, {0, TRGA_F32, false}, {0, TRGA_F32, false}};
    options.column_count = 3;
    options.timeout = options.timeout > 0 ? options.timeout : 60;
    loader *l = NULL;
    assert_ok(loader_create(&l, data, &options));
    trga_dataset_free(data);
    return l;
}

TEST(each_epoch_delivers_every_sample_once_and_allocates_nothing) {
    script s = {.fails_at = -1, .blocks_at = -1};
    loader *l = start(scripted(&s, 10),
                      (loader_options){.batch_size = 4, .batch_count = 9, .shuffle = true});
    uint64_t allocations = memory_allocation_count();
    int seen[3] = {0};
    int64_t orders[3] = {0};
    const host_batch *batch = NULL;
    for (int b = 0; b < 9; b++) {
        int epoch = b / 3;
        assert_ok(loader_next(&batch, l));
        assert_int_equal(batch->rows, b % 3 == 2 ? 2 : 4);
        assert_int_equal(batch->epoch, epoch);
        for (int64_t row = 0; row < batch->rows; row++) {
            int64_t sample = batch->samples[row];
            const float x[] = {(float)sample, (float)epoch};
            assert_int_equal(((const int64_t *)batch->columns[0])[row], sample % 3);
            assert_memory_equal((const float *)batch->columns[1] + 2 * row, x, sizeof x);
            assert_memory_equal((const float *)batch->columns[2] + 2 * row, x, sizeof x);
            seen[epoch] += 1 << sample;
            orders[epoch] = orders[epoch] * 10 + sample;
        }
    }
    assert_memory_equal(seen, ((int[]){1023, 1023, 1023}), sizeof seen);
    assert_true(orders[0] != orders[1] && orders[1] != orders[2]);
    assert_int_equal(memory_allocation_count(), allocations);
    assert_false(s.takes_signals);
    loader_free(l);
}

TEST(arrays_are_converted_and_keep_their_order_without_shuffling) {
    const trga_field fields[] = {
        TRGA_FIELD(.name = "x", .dtype = TRGA_F64, .data = (const double[]){0.5, 1.5, 2.5}),
        TRGA_FIELD(.name = "y", .dtype = TRGA_I8, .data = (const int8_t[]){-1, 0, 1})};
    trga_dataset *data = NULL;
    const host_batch *batch = NULL;
    assert_ok(trga_dataset_from_arrays(&data, fields, 2, 3));
    loader *l = start(data, (loader_options){.batch_size = INT64_MAX, .batch_count = 1});
    assert_ok(loader_next(&batch, l));
    assert_memory_equal(batch->columns[0], ((int64_t[]){-1, 0, 1}), 3 * sizeof(int64_t));
    assert_memory_equal(batch->columns[1], ((float[]){0.5F, 1.5F, 2.5F}), 3 * sizeof(float));
    loader_free(l);
}

TEST(it_reads_ahead_but_only_so_far) {
    script s = {.fails_at = -1, .blocks_at = -1};
    loader *l = start(scripted(&s, 1000), (loader_options){.batch_size = 5, .batch_count = 200});
    while (s.reads < 15) {
        nap();
    }
    nap();
    loader_free(l);
    assert_int_equal(s.reads, 15);
}

TEST(a_failure_arrives_after_the_good_batches_and_names_the_sample) {
    script s = {.fails_at = 5, .blocks_at = -1};
    const host_batch *batch = NULL;
    trga_dataset *data = scripted(&s, 10);
    assert_ok(dataset_check_labels(data, 1, 1));
    loader *l = start(data, (loader_options){.batch_size = 2, .batch_count = 5});
    assert_ok(loader_next(&batch, l));
    assert_ok(loader_next(&batch, l));
    assert_fails(loader_next(&batch, l), TRGA_ERROR_CALLBACK, "sample 5");
    loader_free(l);
}

TEST(a_stuck_source_misses_the_deadline_and_does_not_hold_the_caller) {
    static script s = {.fails_at = -1, .blocks_at = 0};
    const host_batch *batch = NULL;
    trga_dataset *data = scripted(&s, 10);
    loader *l = start(dataset_retain(data),
                      (loader_options){.batch_size = 2, .batch_count = 5, .timeout = 0.05});
    assert_fails(loader_next(&batch, l), TRGA_ERROR_IO, "batch 1 was not ready after 0.05 seconds");
    loader_free(l);
    s.released = true;
    while (data->references > 1) { /* the thread cleans up once the source returns */
        nap();
    }
    trga_dataset_free(data);
}

TEST(any_threads_from_any_batch_continue_the_same_sequence) {
    script whole = {.fails_at = -1, .blocks_at = -1};
    script rest = {.fails_at = -1, .blocks_at = -1};
    loader_options options = {.batch_size = 4, .batch_count = 30, .shuffle = true};
    loader *one = start(scripted(&whole, 10), options);
    options.first_batch = 4;
    options.batch_count = 26;
    options.threads = 5;
    loader *many = start(scripted(&rest, 10), options);
    for (int b = 0; b < 30; b++) {
        const host_batch *expected = NULL;
        const host_batch *batch = NULL;
        assert_ok(loader_next(&expected, one));
        if (b >= options.first_batch) {
            assert_ok(loader_next(&batch, many));
            assert_int_equal(batch->rows, expected->rows);
            assert_memory_equal(batch->columns[1], expected->columns[1],
                                (size_t)batch->rows * sizeof(float[2]));
        }
    }
    loader_free(one);
    loader_free(many);
    assert_int_equal(rest.reads, 100 - 14);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_delivers_every_sample_once_and_allocates_nothing),
        cmocka_unit_test(arrays_are_converted_and_keep_their_order_without_shuffling),
        cmocka_unit_test(it_reads_ahead_but_only_so_far),
        cmocka_unit_test(a_failure_arrives_after_the_good_batches_and_names_the_sample),
        cmocka_unit_test(a_stuck_source_misses_the_deadline_and_does_not_hold_the_caller),
        cmocka_unit_test(any_threads_from_any_batch_continue_the_same_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
