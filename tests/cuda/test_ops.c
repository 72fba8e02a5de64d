/* The op harness on the cuda back end. It fails for an op that has no kernel there.
 * `test_cuda_ops CASE [SEED]` runs one case. */
#include "support/gpus.h"

int main(int argc, char **argv) {
    return gpu_harness_main(op_cases, argc, argv);
}
