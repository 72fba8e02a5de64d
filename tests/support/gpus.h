/* For the tests of the cuda back end, whose GPUs are simulated unless TRIGA_TEST_GPUS=real. */
#ifndef TRIGA_TESTS_GPUS_H
#define TRIGA_TESTS_GPUS_H

#include "cuda/sim/control.h"
#include "support/harness.h"

/* Comes before any other use of the library. */
void gpus_install(void);
bool gpus_are_simulated(void);

/* These fail the test if there is no GPU at all. The second skips it if there are too few. */
int gpu_count(void);
void need_gpus(int count);

/* Skips the test on real GPUs, which keep no such counts. */
sim_counts simulated_counts(void);

/* The op harness on one GPU in every precision, and on several. Arguments as for harness_main. */
int gpu_harness_main(const op_case *cases, int argc, char **argv);

/* Runs `function` in a child process, which must exit with this status and have written `words`.
 * Its environment and its simulated machine are its own, if this process has not yet used one. */
#define assert_exits(function, status, words)                                                      \
    check_exit(function, status, words, __FILE__, __LINE__)
#define assert_violation(function, words) assert_exits(function, SIM_VIOLATED, words)

void check_exit(void (*function)(void), int status, const char *words, const char *file, int line);

#endif
