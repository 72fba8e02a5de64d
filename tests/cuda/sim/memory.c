#define _DEFAULT_SOURCE
#include "cuda/sim/memory.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/sim/work.h"

#ifdef SIM_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#endif

enum { SKEW = 256 }; /* from the start of a page: CUDA promises no better alignment */

char *region;

static allocation *allocations; /* by address */
static size_t count, capacity;
static size_t page_bytes;

void *reserve_pages(size_t bytes, int protection) {
    void *pages = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        sim_violation("the host cannot reserve %zu bytes of address space", bytes);
    }
    return pages;
}

static size_t span_of(size_t bytes) {
    return (SKEW + bytes + page_bytes - 1) / page_bytes * page_bytes;
}

allocation *allocation_near(const void *address) {
    size_t low = 0;
    for (size_t high = count; in_region(address) && low < high;) {
        size_t middle = (low + high) / 2;
        const char *pages = allocations[middle].start - SKEW;
        if ((const char *)address < pages) {
            high = middle;
        } else if ((const char *)address >= pages + span_of(allocations[middle].bytes)) {
            low = middle + 1;
        } else {
            return &allocations[middle];
        }
    }
    return NULL;
}

static void protect(allocation *a, bool open) {
    if (mprotect(a->start - SKEW, span_of(a->bytes), open ? PROT_READ | PROT_WRITE : PROT_NONE)) {
        abort();
    }
    a->is_open = open;
}

void memory_open(allocation *a) {
    if (!a->is_open) {
        protect(a, true);
    }
    if (!a->was_opened && a->owner != PINNED) {
        memset(a->start, 0xFF, a->bytes);
    }
    a->was_opened = true;
}

void memory_open_device(int device) {
    for (allocation *a = allocations; a < allocations + count; a++) {
        if (a->owner != PINNED && (a->owner == device || visible_gpus[device].reaches[a->owner])) {
            memory_open(a);
        }
    }
}

/* ---- Faults ---- */

static struct sigaction earlier_handler;

/* The fault is this thread's own and the process is about to end, so it may call what it likes. */
static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    if (!in_region(info->si_addr)) {
        (void)sigaction(number, &earlier_handler, NULL);
    } else if (running_name() != NULL) {
        sim_violation("%s used %p, which is not its device's memory or was not declared",
                      running_name(), info->si_addr);
    } else {
        sim_violation("the host touched device memory at %p", info->si_addr);
    }
}

/* Again and again, since cmocka puts its own handler in place for each test. */
static void catch_faults(void) {
    struct sigaction was;
    (void)sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO},
                    &was);
    if (was.sa_sigaction != on_fault) {
        earlier_handler = was;
    }
}

void memory_close(void) {
    catch_faults();
    for (size_t i = 0; i < count; i++) {
        if (allocations[i].is_open && allocations[i].owner != PINNED) {
            protect(&allocations[i], false);
        }
    }
}

/* ---- The runtime's functions ---- */

static cudaError_t allocate(void **memory, size_t bytes, int owner) {
    LOCKED;
    *memory = NULL;
    cudaError_t result = start_runtime();
    if (result != cudaSuccess || bytes == 0) {
        return result;
    }
    if (region == NULL) {
        page_bytes = (size_t)sysconf(_SC_PAGESIZE);
        region = reserve_pages(REGION_BYTES, PROT_NONE);
    }
    catch_faults();
    sim_gpu *g = owner != PINNED ? &visible_gpus[owner] : NULL;
    if (bytes > (g != NULL ? g->total_bytes - g->used_bytes : REGION_BYTES)) {
        return failed(cudaErrorMemoryAllocation);
    }
    size_t needed = span_of(bytes) + page_bytes;
    char *start = region + page_bytes + SKEW;
    size_t index = 0;
    for (; index < count && start + needed > allocations[index].start; index++) {
        start = allocations[index].start + span_of(allocations[index].bytes) + page_bytes;
    }
    if (start + needed > region + REGION_BYTES) {
        return failed(cudaErrorMemoryAllocation);
    }
    allocations = with_room(allocations, &capacity, count, sizeof *allocations);
    memmove(allocations + index + 1, allocations + index, (count++ - index) * sizeof *allocations);
    allocations[index] = (allocation){.start = start, .bytes = bytes, .owner = owner};
    ASAN_POISON_MEMORY_REGION(start - SKEW, SKEW);
    ASAN_POISON_MEMORY_REGION(start + bytes, span_of(bytes) - SKEW - bytes);
    if (g != NULL) {
        g->used_bytes += bytes;
    } else {
        memory_open(&allocations[index]);
    }
    counted.allocations++;
    counted.live_objects++;
    *memory = start;
    return cudaSuccess;
}

/* As CUDA's does, it waits for the device, but not for others that may be using the memory. */
static cudaError_t release(void *memory, bool pinned, const char *call) {
    LOCKED;
    sim_forbid_in_capture(call);
    if (memory == NULL) {
        return cudaSuccess;
    }
    allocation *a = allocation_near(memory);
    if (a == NULL || a->start != memory || (a->owner == PINNED) != pinned) {
        sim_violation("%s of %p, which is not such an allocation", call, memory);
    }
    wait_for_device(pinned ? sim_device() : a->owner);
    a = allocation_near(memory);
    size_t span = span_of(a->bytes);
    ASAN_UNPOISON_MEMORY_REGION(a->start - SKEW, SKEW);
    ASAN_UNPOISON_MEMORY_REGION(a->start + a->bytes, span - SKEW - a->bytes);
    if (a->was_opened &&
        mmap(a->start - SKEW, span, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED) {
        abort();
    }
    if (!pinned) {
        visible_gpus[a->owner].used_bytes -= a->bytes;
    }
    memmove(a, a + 1, (size_t)(allocations + --count - a) * sizeof *a);
    counted.live_objects--;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    sim_forbid_in_capture("cudaMalloc");
    return allocate(devPtr, size, sim_device());
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    sim_forbid_in_capture("cudaMallocHost");
    return allocate(ptr, size, PINNED);
}

cudaError_t cudaFree(void *devPtr) {
    return release(devPtr, false, "cudaFree");
}

cudaError_t cudaFreeHost(void *ptr) {
    return release(ptr, true, "cudaFreeHost");
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    LOCKED;
    cudaError_t result = start_runtime();
    const sim_gpu *g = &visible_gpus[sim_device()];
    *total = g->total_bytes;
    *free = g->total_bytes - g->used_bytes;
    return result;
}
