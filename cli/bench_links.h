/* `triga bench allreduce`: times the links between the devices. */
#ifndef TRIGA_CLI_BENCH_LINKS_H
#define TRIGA_CLI_BENCH_LINKS_H

#include "flags.h"

#define LINKS_WORKLOAD "allreduce"

/* Returns the exit status. */
int bench_links(settings *flags);

#endif
