/* What the op harness does alike for every back end: runs each seed of each case on the reference,
 * has it compared under the spy, and then looks for ops that no case has launched. */
#ifndef TRIGA_TESTS_HARNESS_H
#define TRIGA_TESTS_HARNESS_H

#include "support/op_cases.h"

/* The spy holds each kernel of a run in half precision to its meaning. The run's gradient is near
 * FP32's except where rounding crosses a kink or makes a tie, so such runs are counted. */
typedef struct half_runs {
    int all, far;
} half_runs;

/* In the half precision and at the level whose turn it is. */
void run_in_half(half_runs *runs, trial *t, const outcome *expected, trial_setup setup,
                 uint64_t turn);

/* On 2 or more devices and in micro-batches, for up to 7 rows, so that some pieces have none. */
void compare_placements(half_runs *runs, trial *t, const outcome *expected, const char *kind,
                        int most_devices);

/* Divided over the grid whose turn it is, or the next that the case has the weights and layers for.
 */
void compare_grids(half_runs *runs, trial *t, const outcome *expected, const char *kind,
                   int most_devices);

typedef struct harness {
    const op_case *cases; /* with op_cases, every op must be launched */
    void (*try_seed)(half_runs *runs, trial *t, const outcome *expected);
    bool checks_slopes; /* of the reference, against finite differences */
    const char *kind;   /* whose kernels are under test; NULL for all that there are */
} harness;

/* The arguments are [CASE [SEED]], where a case may have wildcards, or --list. */
int harness_main(const harness *h, int argc, char **argv);

#endif
