/* Device and pinned memory. All of it lies in one region, with a gap after each allocation. */
#ifndef TRIGA_TESTS_CUDA_SIM_MEMORY_H
#define TRIGA_TESTS_CUDA_SIM_MEMORY_H

#include "cuda/sim/machine.h"

#define REGION_BYTES ((size_t)64 << 30)

extern char *region;

typedef struct allocation {
    char *start;
    size_t bytes;
    int owner; /* a device, or PINNED */
    bool is_open;
    bool was_opened;
} allocation;

static inline bool in_region(const void *address) {
    return region != NULL && (uintptr_t)address - (uintptr_t)region < REGION_BYTES;
}

/* The one on whose pages the address lies, or NULL. Valid until the next is made or freed. */
allocation *allocation_near(const void *address);

/* Device memory can be touched only from here until memory_close. It begins as NaN. */
void memory_open(allocation *a);
void memory_open_device(int device);
void memory_close(void);

/* Zeroed address space, which takes memory only where it is touched. */
void *reserve_pages(size_t bytes, int protection);

#endif
