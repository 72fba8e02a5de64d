/* The thread pool of the cpu back end. */
#include <string.h>
#include <time.h>

#include "backends/cpu/workers.h"
#include "support/random.h"
#include "support/testing.h"

enum { MAX_ITEMS = 5000, MAX_THREADS = 9 };

/* Plain memory, so that ThreadSanitizer sees any lack of order between loops or workers. */
typedef struct tally {
    int visits[MAX_ITEMS];
    int64_t items_of[MAX_THREADS];
    int64_t calls_of[MAX_THREADS];
} tally;

static void count_visits(const void *context, range items, int worker) {
    tally *t = *(tally *const *)context;
    for (int64_t i = items.first; i < items.first + items.count; i++) {
        t->visits[i]++;
    }
    t->items_of[worker] += items.count;
    t->calls_of[worker]++;
}

static tally *run_tally(workers *pool, int64_t count, int64_t grain) {
    static tally storage;
    tally *t = memset(&storage, 0, sizeof storage);
    workers_run(pool, count, grain, count_visits, &t);
    return t;
}

static void check_loop(workers *pool, int threads, int64_t count, int64_t grain) {
    const tally *t = run_tally(pool, count, grain);
    int64_t wrong = 0;
    for (int64_t i = 0; i < MAX_ITEMS; i++) {
        wrong += t->visits[i] != (i < count);
    }
    assert_int_equal(wrong, 0);
    int64_t total = 0;
    for (int worker = 0; worker < threads; worker++) {
        total += t->items_of[worker];
    }
    assert_int_equal(total, count);
}

TEST(every_item_is_visited_once) {
    rng r = {1, 0};
    for (int threads = 1; threads <= MAX_THREADS; threads += threads < 3 ? 1 : 3) {
        workers *pool = NULL;
        assert_ok(workers_create(&pool, threads, threads > 2));
        for (int loop = 0; loop < 300; loop++) {
            int64_t count = rng_int(&r, 0, rng_one_in(&r, 2) ? 12 : MAX_ITEMS);
            check_loop(pool, threads, count, rng_int(&r, 1, rng_one_in(&r, 2) ? 2 : 500));
        }
        workers_free(pool);
    }
}

TEST(a_small_loop_is_one_call_on_the_calling_thread) {
    workers *pool = NULL;
    assert_ok(workers_create(&pool, 4, true));
    const tally *t = run_tally(pool, 199, 100);
    assert_int_equal(t->calls_of[0], 1);
    assert_int_equal(t->items_of[0], 199);
    workers_free(pool);
}

static void sleep_a_millisecond(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void count_slowly(const void *context, range items, int worker) {
    sleep_a_millisecond();
    count_visits(context, items, worker);
}

TEST(threads_that_have_gone_to_sleep_join_the_next_loop) {
    workers *pool = NULL;
    assert_ok(workers_create(&pool, 2, false));
    static tally storage;
    tally *t = &storage;
    for (int attempt = 0; attempt < 1000 && t->items_of[1] == 0; attempt++) {
        sleep_a_millisecond();
        workers_run(pool, 8, 1, count_slowly, &t);
    }
    assert_true(t->items_of[1] > 0);
    workers_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_item_is_visited_once),
        cmocka_unit_test(a_small_loop_is_one_call_on_the_calling_thread),
        cmocka_unit_test(threads_that_have_gone_to_sleep_join_the_next_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
