/* The limits that Linux publishes under /proc and in cgroups of version 1 or 2.
 *
 * Every path is taken below `root`: "" for the real ones, or a folder that imitates them. A figure
 * that is missing or unreadable is no limit, so on other systems there are none. */
#ifndef TRIGA_BASE_QUOTA_H
#define TRIGA_BASE_QUOTA_H

#include "base/system.h"

/* The CPU time per second that the tightest enclosing cgroup grants, or infinity. */
double quota_cores(const char *root);

/* Lowers `machine` to what /proc/meminfo, every enclosing cgroup and the resource limits of the
 * process leave. The page cache counts as free. */
memory_status quota_memory(const char *root, memory_status machine);

#endif
