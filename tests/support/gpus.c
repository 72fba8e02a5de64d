#include "support/gpus.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIMULATION TRIGA_BUILD_FOLDER "/tests/cuda/sim"

bool gpus_are_simulated(void) {
    const char *which = getenv("TRIGA_TEST_GPUS");
    return which == NULL || strcmp(which, "real") != 0;
}

/* The driver, once loaded, is found by its name alone. */
void gpus_install(void) {
    if (gpus_are_simulated()) {
        (void)dlopen(SIMULATION "/libcuda.so.1", RTLD_NOW);
        (void)setenv("TRIGA_MODULE_PATH", SIMULATION, 1);
        (void)unsetenv("CUDA_VISIBLE_DEVICES");
    } else {
        (void)setenv("TRIGA_MODULE_PATH", TRIGA_BUILD_FOLDER, 0);
    }
}

int gpu_count(void) {
    int count = 0;
    assert_ok(trga_device_count(&count, "cuda"));
    return count;
}

void need_gpus(int count) {
    if (gpu_count() < count) {
        skip();
    }
}

sim_counts simulated_counts(void) {
    if (!gpus_are_simulated()) {
        skip();
    }
    sim_counts (*count)(void) = NULL;
    void *symbol = dlsym(dlopen(SIMULATION "/triga-cuda.so", RTLD_NOW), "sim_count");
    assert_non_null(symbol);
    memcpy(&count, &symbol, sizeof count);
    return count();
}

/* ---- The op harness ---- */

static void try_on_gpus(half_runs *runs, trial *t, const outcome *expected) {
    uint64_t seed = t->rng.seed;
    uint64_t several_every = gpus_are_simulated() ? 3 : 24; /* the real NCCL is slow to connect */
    trial_setup one = {.devices = "cuda:0", .micro_batches = 1};
    trial_compare(t, expected, &one);
    run_in_half(runs, t, expected, one, 2 * seed);
    run_in_half(runs, t, expected, one, 2 * seed + 3);
    if (seed % 3 == 0) {
        one.precision = TRGA_PRECISION_TF32;
        runs->all++;
        runs->far += !trial_compare_half(t, expected, &one);
    } else if (seed % several_every == 1 && gpu_count() > 1) {
        compare_placements(runs, t, expected, "cuda", gpu_count() > 2 ? 3 : 2);
    } else if (gpu_count() > 1) {
        compare_grids(runs, t, expected, "cuda", gpu_count());
    }
}

int gpu_harness_main(const op_case *cases, int argc, char **argv) {
    gpus_install();
    return harness_main(&(harness){.cases = cases, .try_seed = try_on_gpus, .kind = "cuda"}, argc,
                        argv);
}

/* ---- Child processes ---- */

void check_exit(void (*function)(void), int status, const char *words, const char *file, int line) {
    FILE *output = tmpfile();
    assert_non_null(output);
    (void)fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) { /* which must never return to the parent's list of tests */
        (void)setenv("CMOCKA_TEST_ABORT", "1", 1);
        (void)dup2(fileno(output), STDERR_FILENO);
        (void)dup2(fileno(output), STDOUT_FILENO);
        function();
        (void)fflush(NULL);
        _exit(0);
    }
    int ending = 0;
    assert_int_equal(waitpid(child, &ending, 0), child);
    char text[4000] = "";
    (void)fseek(output, 0, SEEK_SET);
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    (void)fclose(output);
    if (!WIFEXITED(ending) || WEXITSTATUS(ending) != status) {
        print_error("the child ended with wait status %#x, not exit status %d: %s\n",
                    (unsigned)ending, status, text);
        _fail(file, line);
    }
    check_contains(text, words, file, line);
}
