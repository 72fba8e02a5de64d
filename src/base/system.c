/* Cores, memory and time, from Linux's own calls where they exist and from POSIX elsewhere. */
#define _GNU_SOURCE /* for affinity, madvise and dladdr */
#define _DARWIN_C_SOURCE

#include "base/system.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/quota.h"
#include "base/text.h"

static long affinity_count(void) {
#ifdef __linux__
    cpu_set_t mask[8]; /* for the 8,192 CPUs that Linux can have */
    if (sched_getaffinity(0, sizeof mask, mask) == 0) {
        return CPU_COUNT_S(sizeof mask, mask);
    }
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

int system_core_count(void) {
    return (int)fmax(1, fmin((double)affinity_count(), round(quota_cores(""))));
}

memory_status system_memory(void) {
    long pages = sysconf(_SC_PHYS_PAGES);
    uint64_t bytes = pages > 0 ? (uint64_t)pages * (uint64_t)sysconf(_SC_PAGESIZE) : UINT64_MAX;
    return quota_memory("", (memory_status){.total = bytes, .free = bytes});
}

static char cpu_name[128];

/* Most Arm systems give no model name, and then the architecture stands in for it. */
static void read_cpu_name(void) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (file != NULL) {
        char line[256];
        while (cpu_name[0] == '\0' && fgets(line, sizeof line, file) != NULL) {
            const char *value = strstr(line, ": ");
            if (value != NULL && strncmp(line, "model name", strlen("model name")) == 0) {
                value += strspn(value, ": ");
                text_append(cpu_name, sizeof cpu_name, "%.*s", (int)strcspn(value, "\n"), value);
            }
        }
        (void)fclose(file);
    }
    struct utsname system;
    if (cpu_name[0] == '\0' && uname(&system) >= 0) {
        text_append(cpu_name, sizeof cpu_name, "%s", system.machine);
    }
}

const char *system_cpu_name(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpu_name);
    return cpu_name;
}

void system_advise_huge_pages(void *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    const size_t huge_page = (size_t)2 << 20;
    size_t skipped = -(uintptr_t)memory % huge_page;
    if (bytes >= skipped + huge_page) {
        size_t whole_pages = (bytes - skipped) / huge_page * huge_page;
        (void)madvise((char *)memory + skipped, whole_pages, MADV_HUGEPAGE);
    }
#else
    (void)memory;
    (void)bytes;
#endif
}

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* For the program itself, dladdr gives only the name that it was started by. */
void system_own_file(char *path, size_t size) {
    static const char here = 0;
    Dl_info own = {0};
    path[0] = '\0';
    bool known = dladdr(&here, &own) != 0 && own.dli_fname != NULL;
    if (known && strstr(own.dli_fname, ".so") != NULL) {
        text_append(path, size, "%s", own.dli_fname);
        return;
    }
    ssize_t length = readlink("/proc/self/exe", path, size - 1);
    path[length > 0 ? length : 0] = '\0';
}
