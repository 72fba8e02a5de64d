/* The op harness: every case of support/op_cases.c, on every back end, instruction set and a range
 * of thread counts and placements, against the reference; and its gradients against finite
 * differences. `test_ops CASE` runs one case. */
#include <stdlib.h>
#include <string.h>

#include "all_ops.h"
#include "base/numbers.h"
#include "graph/definition.h"
#include "support/op_cases.h"
#include "support/spy.h"

#define DECLARE(name) extern const op name;
ALL_OPS(DECLARE)

#define ADDRESS(name) &(name),
static const op *const all_ops[] = {ALL_OPS(ADDRESS)};

static const trial_setup on_reference = {.devices = "reference"};

/* The spy holds each kernel of a run in half precision to its meaning. The run's gradient is near
 * FP32's except where rounding crosses a kink or makes a tie, so such runs are counted. */
typedef struct half_runs {
    int all, far;
} half_runs;

static void run_in_half(half_runs *runs, trial *t, const outcome *expected, trial_setup setup,
                        uint64_t turn) {
    setup.precision = turn % 2 == 0 ? TRGA_PRECISION_BF16 : TRGA_PRECISION_FP16;
    setup.level = (trga_level)(TRGA_O1 + turn / 2 % 3);
    runs->all++;
    runs->far += !trial_compare_half(t, expected, &setup);
}

static void compare_kernels(half_runs *runs, trial *t, const outcome *expected, const char *kind) {
    static const int thread_counts[] = {1, 2, 7, 1, 3, 64, 2};
    trga_device_info info = TRGA_INIT(trga_device_info);
    assert_ok(trga_device_describe(&info, kind, 0));
    uint64_t turn = t->rng.seed;
    for (const char *rest = info.features; *rest != '\0'; rest += strspn(rest, " ")) {
        char isa[32] = "";
        text_append(isa, sizeof isa, "%.*s", (int)strcspn(rest, " "), rest);
        rest += strlen(isa);
        assert_int_equal(setenv("TRIGA_ISA", isa, 1), 0);
        char name[64] = "";
        text_append(name, sizeof name, "%s with %s", t->name, isa);
        const char *plain_name = t->name;
        t->name = name;
        trial_setup setup = {.devices = kind,
                             .threads = thread_counts[turn++ % COUNT_OF(thread_counts)],
                             .micro_batches = 1};
        trial_compare(t, expected, &setup);
        run_in_half(runs, t, expected, setup, turn);
        t->name = plain_name;
    }
    assert_int_equal(unsetenv("TRIGA_ISA"), 0);
}

/* Up to 4 ranks for up to 7 rows, so that some ranks and pieces have none. */
static void compare_placements(half_runs *runs, trial *t, const outcome *expected,
                               const char *kind) {
    char devices[64] = "";
    text_append(devices, sizeof devices, "%s:0-%d", kind, (int)rng_int(&t->rng, 1, 3));
    trial_setup setup = {.devices = devices,
                         .threads = 1,
                         .micro_batches = (int)rng_int(&t->rng, 1, 3),
                         .recompute = t->rng.seed % 2 == 1};
    outcome cut_alike;
    if (t->graph->norm_count > 0) { /* whose result depends on the micro-batches, as it should */
        assert_true(
            trial_compare(t, expected, &(trial_setup){.devices = kind, .local_batch_norm = true}));
        assert_true(trial_run(
            &cut_alike, t,
            &(trial_setup){.devices = "reference", .micro_batches = setup.micro_batches}));
        expected = &cut_alike;
    }
    if (!trial_compare(t, expected, &setup)) {
        setup.micro_batches = 1;
        assert_true(trial_compare(t, expected, &setup));
    }
    run_in_half(runs, t, expected, setup, t->rng.seed);
}

static void run_case(void **state) {
    const op_case *c = *state;
    int slopes = 0;
    half_runs runs = {0};
    for (int seed = 0; seed < c->seeds; seed++) {
        trial t;
        outcome expected;
        trial_begin(&t, c->name, c->build, (uint64_t)seed);
        assert_true(trial_run(&expected, &t, &on_reference));
        slopes += c->not_a_gradient ? 0 : trial_check_gradients(&t, &expected);
        for (int kind = 0; trga_device_kind(kind) != NULL; kind++) {
            if (strcmp(trga_device_kind(kind), "reference") != 0) {
                compare_kernels(&runs, &t, &expected, trga_device_kind(kind));
            }
            compare_placements(&runs, &t, &expected, trga_device_kind(kind));
        }
        trial_end(&t);
    }
    assert_true(c->not_a_gradient || slopes >= c->seeds);
    assert_in_range(runs.far, 0, runs.all / 5);
}

static int count_gaps(const op *operation) {
    int gaps = 0;
    if (!trials_used(operation) ||
        (operation->gradient != NULL && !trials_differentiated(operation))) {
        print_error("no case %s %s\n", trials_used(operation) ? "differentiates" : "has",
                    operation->name);
        gaps++;
    }
    bool needs_kernel = operation->reference != NULL && operation->is_view == NULL;
    for (int kind = 0; needs_kernel && trga_device_kind(kind) != NULL; kind++) {
        if (!spy_saw(trga_device_kind(kind), operation)) {
            print_error("no case launches %s on %s\n", operation->name, trga_device_kind(kind));
            gaps++;
        }
    }
    return gaps;
}

TEST(every_op_has_cases) {
    int gaps = 0;
    for (int i = 0; i < COUNT_OF(all_ops); i++) {
        gaps += count_gaps(all_ops[i]);
    }
    assert_int_equal(gaps, 0);
}

int main(int argc, char **argv) {
    struct CMUnitTest tests[128];
    size_t count = 0;
    for (const op_case *c = op_cases; c->name != NULL; c++) {
        tests[count++] = (struct CMUnitTest){c->name, run_case, NULL, NULL, (void *)c};
    }
    tests[count++] = (struct CMUnitTest)cmocka_unit_test(every_op_has_cases);
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    spy_install();
    return _cmocka_run_group_tests("ops", tests, count, NULL, NULL);
}
