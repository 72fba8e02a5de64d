#include "support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "all_ops.h"
#include "base/numbers.h"
#include "graph/definition.h"
#include "support/probe.h"
#include "support/spy.h"

#define DECLARE(name) extern const op name;
ALL_OPS(DECLARE)

#define ADDRESS(name) &(name),
static const op *const all_ops[] = {ALL_OPS(ADDRESS)};

static const harness *chosen;
static int only_seed = -1;

void run_in_half(half_runs *runs, trial *t, const outcome *expected, trial_setup setup,
                 uint64_t turn) {
    setup.precision = turn % 2 == 0 ? TRGA_PRECISION_BF16 : TRGA_PRECISION_FP16;
    setup.level = (trga_level)(TRGA_O1 + turn / 2 % 3);
    runs->all++;
    runs->far += !trial_compare_half(t, expected, &setup);
}

/* In one piece, if the case cannot be cut into the setup's micro-batches. */
static void compare_in_pieces(half_runs *runs, trial *t, const outcome *expected,
                              trial_setup setup) {
    if (!trial_compare(t, expected, &setup)) {
        setup.micro_batches = 1;
        assert_true(trial_compare(t, expected, &setup));
    }
    run_in_half(runs, t, expected, setup, t->rng.seed);
}

void compare_placements(half_runs *runs, trial *t, const outcome *expected, const char *kind,
                        int most_devices) {
    char devices[64] = "";
    text_append(devices, sizeof devices, "%s:0-%d", kind,
                (int)rng_int(&t->rng, 1, most_devices - 1));
    trial_setup setup = {.devices = devices,
                         .threads = 1,
                         .micro_batches = (int)rng_int(&t->rng, 1, 3),
                         .recompute = t->rng.seed % 2 == 1};
    outcome cut_alike;
    if (t->graph->norm_count > 0) { /* whose result depends on the micro-batches, as it should */
        char first[64] = "";
        text_append(first, sizeof first, "%s:0", kind);
        assert_true(
            trial_compare(t, expected, &(trial_setup){.devices = first, .local_batch_norm = true}));
        assert_true(trial_run(
            &cut_alike, t,
            &(trial_setup){.devices = "reference", .micro_batches = setup.micro_batches}));
        expected = &cut_alike;
    }
    compare_in_pieces(runs, t, expected, setup);
}

void compare_grids(half_runs *runs, trial *t, const outcome *expected, const char *kind,
                   int most_devices) {
    static const struct {
        int data, tensor, pipeline;
    } grids[] = {{1, 2, 1}, {1, 1, 2}, {2, 1, 1}, {1, 3, 1},
                 {2, 2, 1}, {1, 2, 2}, {3, 1, 1}, {2, 1, 2}};
    for (uint64_t turn = t->rng.seed; turn < t->rng.seed + COUNT_OF(grids); turn++) {
        int pick = (int)(turn % COUNT_OF(grids));
        int count = grids[pick].data * grids[pick].tensor * grids[pick].pipeline;
        char devices[64] = "";
        text_append(devices, sizeof devices, "%s:0-%d", kind, count - 1);
        trial_setup setup = {.devices = devices,
                             .threads = 1,
                             .micro_batches =
                                 t->graph->norm_count > 0 ? 1 : (int)rng_int(&t->rng, 1, 3),
                             .recompute = rng_one_in(&t->rng, 3),
                             .tensor_parallel = grids[pick].tensor,
                             .pipeline_parallel = grids[pick].pipeline,
                             .zero = grids[pick].data > 1 ? (int)rng_int(&t->rng, 1, 3) : 0};
        if (count <= most_devices && trial_can_divide(t, &setup)) {
            compare_in_pieces(runs, t, expected, setup);
            return;
        }
    }
}

static void run_case(void **state) {
    const op_case *c = *state;
    bool has_slopes = chosen->checks_slopes && !c->not_a_gradient;
    int slopes = 0;
    half_runs runs = {0};
    for (int seed = 0; seed < c->seeds; seed++) {
        if (only_seed >= 0 && seed != only_seed) {
            continue;
        }
        trial t;
        outcome expected;
        trial_begin(&t, c->name, c->build, (uint64_t)seed);
        assert_true(trial_run(&expected, &t, &(trial_setup){.devices = "reference"}));
        slopes += has_slopes ? trial_check_gradients(&t, &expected) : 0;
        chosen->try_seed(&runs, &t, &expected);
        trial_end(&t);
    }
    if (only_seed < 0) { /* these are shares of all the seeds */
        assert_true(!has_slopes || slopes >= c->seeds);
        assert_in_range(runs.far, 0, runs.all / 5);
    }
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
    for (int i = 0; needs_kernel && trga_device_kind(i) != NULL; i++) {
        const char *kind = trga_device_kind(i);
        if ((chosen->kind == NULL || strcmp(kind, chosen->kind) == 0) &&
            !spy_saw(kind, operation) &&
            (operation != &op_packed_product || device_packing(kind, TRGA_F32).panel > 0)) {
            print_error("no case launches %s on %s\n", operation->name, kind);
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

int harness_main(const harness *h, int argc, char **argv) {
    struct CMUnitTest tests[128];
    size_t count = 0;
    for (const op_case *c = h->cases; c->name != NULL; c++) {
        tests[count++] = (struct CMUnitTest){c->name, run_case, NULL, NULL, (void *)c};
    }
    if (h->cases == op_cases && argc <= 2) { /* one seed need not reach every op */
        tests[count++] = (struct CMUnitTest)cmocka_unit_test(every_op_has_cases);
    }
    if (argc > 1 && strcmp(argv[1], "--list") == 0) {
        for (const op_case *c = h->cases; c->name != NULL; c++) {
            puts(c->name);
        }
        return 0;
    }
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    only_seed = argc > 2 ? (int)strtol(argv[2], NULL, 10) : -1;
    chosen = h;
    spy_install();
    return _cmocka_run_group_tests("ops", tests, count, NULL, NULL);
}
