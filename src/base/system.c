/* Cores, memory and time, from Linux's own calls where they exist and from POSIX elsewhere. */
#define _GNU_SOURCE /* for affinity, madvise and dladdr */
#define _DARWIN_C_SOURCE

#include "base/system.h"

#include <dlfcn.h>
#include <ifaddrs.h>
#include <math.h>
#include <net/if.h>
#include <netdb.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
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

int system_core_share(int neighbours, int rivals) {
    return (int)fmin((double)affinity_count() / rivals,
                     fmax(1, round(quota_cores(""))) / neighbours);
}

static bool read_start(void *bytes, size_t size, const char *path) {
    FILE *file = fopen(path, "re");
    bool whole = file != NULL && fread(bytes, 1, size, file) == size;
    if (file != NULL) {
        (void)fclose(file);
    }
    return whole;
}

/* The name tells containers apart, and the boot hosts that were given the same name. */
system_place system_own_place(void) {
    char name[256] = "";
    char boot[36] = "";
    (void)gethostname(name, sizeof name - 1);
    (void)read_start(boot, sizeof boot, "/proc/sys/kernel/random/boot_id");
    system_place place = {.host = mix_bytes(mix_text(0, name), boot, sizeof boot)};
    place.cores = place.host;
#ifdef __linux__
    cpu_set_t mask[8];
    if (sched_getaffinity(0, sizeof mask, mask) == 0) {
        place.cores = mix_bytes(place.host, mask, sizeof mask);
    }
#endif
    return place;
}

trga_status system_random(void *bytes, size_t size) {
    return read_start(bytes, size, "/dev/urandom") ? TRGA_OK : file_failure("/dev/urandom", "read");
}

void system_append_addresses(char *list, size_t size) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0) {
        return;
    }
    for (const struct ifaddrs *a = all; a != NULL; a = a->ifa_next) {
        int family = a->ifa_addr != NULL ? a->ifa_addr->sa_family : AF_UNSPEC;
        socklen_t length =
            family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
        char text[64];
        if ((family == AF_INET || family == AF_INET6) &&
            (a->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING &&
            getnameinfo(a->ifa_addr, length, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0 &&
            strchr(text, '%') == NULL && strlen(list) + strlen(text) + 1 < size) {
            text_append(list, size, " %s", text);
        }
    }
    freeifaddrs(all);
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
