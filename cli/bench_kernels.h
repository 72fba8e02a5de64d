/* `triga bench kernels`: every kernel of the workloads against the machine's limits, and oneDNN. */
#ifndef TRIGA_CLI_BENCH_KERNELS_H
#define TRIGA_CLI_BENCH_KERNELS_H

#include "flags.h"

#define KERNELS_WORKLOAD "kernels"

extern const flag_group kernel_flags;

/* Returns the exit status. */
int bench_kernels(settings *flags);

#endif
