/* The op harness: every case of support/op_cases.c, on every back end of the host, instruction set
 * and a range of thread counts and placements, against the reference; and its gradients against
 * finite differences. `test_ops CASE` runs one case. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "support/harness.h"

static void compare_kernels(half_runs *runs, trial *t, const outcome *expected, const char *kind) {
    static const int thread_counts[] = {1, 2, 7, 1, 3, 64, 2};
    trga_device_info info = TRGA_INIT(trga_device_info);
    assert_ok(trga_device_describe(&info, kind, 0));
    uint64_t turn = t->rng.seed;
    for (const char *rest = info.features; *rest != '\0'; rest += strspn(rest, " ")) {
        char isa[32] = "";
        text_append(isa, sizeof isa, "%.*s", (int)strcspn(rest, " "), rest);
        rest += strlen(isa);
        if (!is_worth_running(isa)) {
            continue;
        }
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

static void try_seed(half_runs *runs, trial *t, const outcome *expected) {
    for (int kind = 0; trga_device_kind(kind) != NULL; kind++) {
        if (strcmp(trga_device_kind(kind), "reference") != 0) {
            compare_kernels(runs, t, expected, trga_device_kind(kind));
        }
        compare_grids(runs, t, expected, trga_device_kind(kind), 4);
        if (!TRIGA_EMULATED || t->rng.seed % 3 == 0) { /* the passes are alike on any processor */
            compare_placements(runs, t, expected, trga_device_kind(kind), 4);
        }
    }
}

int main(int argc, char **argv) {
    (void)setenv("CUDA_VISIBLE_DEVICES", "", 1); /* tests/cuda has those */
    /* Slopes test the reference, which is plain C, so they are not worth an emulator's time. */
    harness all = {.cases = op_cases, .try_seed = try_seed, .checks_slopes = !TRIGA_EMULATED};
    return harness_main(&all, argc, argv);
}
